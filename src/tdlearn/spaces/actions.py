"""Between an agent's actions and an environment's.

Agents see any action space as *branches*, each a choice among some options, and *reals*, each from
-1 to 1. A Discrete action is one int32, numbered from 0. Any other is a float32 row: the option
taken in each branch, then the reals. Masks and network outputs list all branches' options in turn.
"""

import json
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tdlearn.arrays import Array, cast, clip, namespace
from tdlearn.errors import SpaceError
from tdlearn.spaces import nesting
from tdlearn.spaces.description import describe

MAX_OPTIONS = 2**24  # Also the largest index that float32 holds exactly.
_ENDLESS = 1e18  # People write the largest float or integer for "no bound".


class Actions:
    """Encodes the actions of one space."""

    def __init__(self, space: Space[Any]) -> None:
        self.space: Any = space
        self._identity = json.dumps(describe(space))
        self.is_discrete = isinstance(space, spaces.Discrete)
        self._is_nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.start = int(getattr(space, "start", 0)) if self.is_discrete else 0
        self.stack = nesting.stacker(space, "action")

        parts = nesting.leaves(space)
        self.sizes = tuple(size for leaf in parts for size in branch_sizes(leaf.space))
        """The number of options in each branch."""
        self.branches, self.count = len(self.sizes), sum(self.sizes)
        boxes = [leaf for leaf in parts if isinstance(leaf.space, spaces.Box)]
        self._ranges = {leaf.path: _Range(leaf.space) for leaf in boxes}
        self.bounded: np.ndarray = np.concatenate(
            [np.ones(0, bool), *(r.bounded for r in self._ranges.values())]
        )
        """For each real, whether both its bounds are finite. If not, it is in raw units."""
        self.reals: int = len(self.bounded)
        if not 0 < self.count + self.reals <= MAX_OPTIONS:
            raise SpaceError(
                f"The action space {space} has {self.count + self.reals:,} options and numbers, "
                f"but it must have from 1 to {MAX_OPTIONS:,}. Split a choice up with MultiDiscrete."
            )
        self._columns, start = {}, 0
        for leaf in [leaf for leaf in parts if leaf.path not in self._ranges] + boxes:
            self._columns[leaf.path] = slice(start, start := start + math.prod(leaf.space.shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Actions) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return Actions, (self.space,)

    # The environment's form

    def to_env(self, actions: Array) -> Any:
        """A batch of the environment's actions, nested like the space and within its bounds."""
        if self.is_discrete:
            return actions + self.start if self.start else actions
        if () in self._ranges and len(self.space.shape) == 1:
            return self._ranges[()].to_env(actions)

        def part(leaf: nesting.Leaf) -> Array:
            columns = actions[:, self._columns[leaf.path]]
            if leaf.path in self._ranges:
                return self._ranges[leaf.path].to_env(columns).reshape(-1, *leaf.space.shape)
            options = cast(columns, leaf.space.dtype).reshape(-1, *leaf.space.shape)
            return options + getattr(leaf.space, "start", 0)

        return nesting.build(self.space, part)

    def each(self, batch: Any) -> Sequence[Any]:
        """A NumPy batch of the environment's actions, one at a time."""
        if self.is_discrete:
            return batch.tolist()
        if self._is_nested:
            return nesting.rows(self.space, batch)
        return batch if batch.ndim > 1 else [batch[index, ...] for index in range(len(batch))]

    def from_env(self, batch: Any) -> Array:
        """A batch or a list of the environment's actions, checked, in the agents' form."""
        if self.is_discrete:
            given = np.asarray(batch).ravel().tolist()
            try:
                return np.array(list(map(self._numbers.index, given)), np.int32)
            except ValueError:
                raise SpaceError(f"Not all of the actions {given} are in {self.space}.") from None
        batch = self.stack(batch) if isinstance(batch, list) else batch
        columns = {}
        try:
            for leaf in nesting.leaves(self.space):
                values = np.asarray(leaf.of(batch), np.float64)
                values = values.reshape(len(values), math.prod(leaf.space.shape))
                if leaf.path in self._ranges:
                    values = self._ranges[leaf.path].from_env(values)
                else:
                    values = values - np.ravel(getattr(leaf.space, "start", 0))
                    if (
                        (values % 1 != 0) | (values < 0) | (values >= branch_sizes(leaf.space))
                    ).any():
                        raise ValueError(f"{leaf.of(batch)} is outside {leaf.space}")
                columns[leaf.path] = values
        except (LookupError, TypeError, ValueError) as error:
            raise nesting.misfit(self.space, error, "action") from error
        return np.concatenate([columns[path] for path in self._columns], 1, dtype=np.float32)

    @cached_property
    def _numbers(self) -> range:
        return range(self.start, self.start + self.count)

    # The agents' form

    def blank(self, *batch: int) -> np.ndarray:
        if self.is_discrete:
            return np.zeros(batch, np.int32)
        return np.zeros((*batch, self.branches + self.reals), np.float32)

    def split(self, action: Array) -> tuple[Array, Array]:
        """The options taken, (..., branches), and the reals, (..., reals)."""
        if self.is_discrete:
            return action[..., None], action[..., None][..., :0]
        return action[..., : self.branches].astype(np.int32), action[..., self.branches :]

    def choose(self, scores: Array, mask: Array | None) -> Array:
        """The action with the best allowed option of each branch, for scores (..., count + reals).

        The scores after the options' are the reals themselves.
        """
        if self.is_discrete:
            return allowed_only(scores, mask).argmax(-1)
        if not self.branches:
            return scores
        options = self.grouped(allowed_only(scores[..., : self.count], mask), -np.inf).argmax(-1)
        parts = [options.astype(np.float32), scores[..., self.count :]]
        return namespace(scores).concatenate(parts, axis=-1) if self.reals else parts[0]

    def features(self, action: Array) -> Array:
        """An action as a network's input: one-hot options, and reals within their bounds."""
        options, reals = self.split(action)
        ends = np.where(self.bounded, 1, np.inf).astype(np.float32)
        one_hot = (self.spread(options) == self._option_of).astype(np.float32)
        return namespace(action).concatenate([one_hot, clip(reals, -ends, ends)], axis=-1)

    def grouped(self, values: Array, padding: Any) -> Array:
        """From (..., count) to (..., branches, options of the widest branch)."""
        widest = max(self.sizes, default=1)
        if self.count == self.branches * widest:
            return values.reshape(*values.shape[:-1], self.branches, widest)
        place, real = self._padded
        return namespace(values).where(real, values[..., place], padding)

    def ungrouped(self, values: Array) -> Array:
        """The reverse of `grouped`."""
        flat = values.reshape(*values.shape[:-2], math.prod(values.shape[-2:]))
        if flat.shape[-1] == self.count:
            return flat
        return flat[..., np.flatnonzero(self._padded[1])]

    def spread(self, values: Array) -> Array:
        """From (..., branches) to what broadcasts against (..., count)."""
        return values if self.branches == 1 else values[..., self._branch_of]

    def can_act(self, mask: Array) -> Array:
        """Whether a mask leaves an option in every branch."""
        return mask.any(-1) if self.is_discrete else self.grouped(mask, False).any(-1).all(-1)

    @cached_property
    def _branch_of(self) -> np.ndarray:
        return np.repeat(np.arange(self.branches), self.sizes)

    @cached_property
    def _option_of(self) -> np.ndarray:
        return np.concatenate([[], *map(np.arange, self.sizes)]).astype(np.int32)

    @cached_property
    def _padded(self) -> tuple[np.ndarray, np.ndarray]:
        sizes, options = np.array(self.sizes)[:, None], np.arange(max(self.sizes))
        return sizes.cumsum(0) - sizes + np.minimum(options, sizes - 1), options < sizes


class _Range:
    """Maps -1 and 1 to the bounds of a Box. Where a bound is missing, 1 stays one raw unit."""

    def __init__(self, box: spaces.Box) -> None:
        self._dtype, self._whole = box.low.dtype, box.low.dtype.kind != "f"
        low, high = (bound.ravel().astype(np.float64) for bound in (box.low, box.high))
        has_low = box.bounded_below.ravel() & (low > -_ENDLESS)
        has_high = box.bounded_above.ravel() & (high < _ENDLESS)
        self.bounded = has_low & has_high
        first = np.where(has_low, low, np.where(has_high, high - 2, -1))
        last = np.where(has_high, high, first + 2)
        # Whole numbers are rounded, so the two ends need half a unit more to be as likely.
        half = (last - first + self._whole) / 2
        self._work = np.float32 if self._dtype == np.float32 else np.float64
        self._centre = ((first + last) / 2).astype(self._work)
        self._half = half.astype(self._work)
        self._low, self._high = low.astype(self._work), high.astype(self._work)

    def to_env(self, reals: Array) -> Array:
        amounts = cast(reals, self._work) * self._half + self._centre
        amounts = namespace(amounts).round(amounts) if self._whole else amounts
        return cast(clip(amounts, self._low, self._high), self._dtype)

    def from_env(self, amounts: np.ndarray) -> np.ndarray:
        if not np.isfinite(amounts).all():
            raise ValueError(f"{amounts} is not finite")
        amounts = amounts.clip(self._low, self._high)
        return (amounts - self._centre) / np.where(self._half > 0, self._half, 1)


def branch_sizes(space: Any) -> list[int]:
    """The number of options in each branch of an innermost space. A Box has no branches."""
    if isinstance(space, spaces.Box):
        return []
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()


def allowed_only(values: Array, mask: Array | None) -> Array:
    """`values`, with minus infinity for the actions that are not allowed."""
    return values if mask is None else namespace(values).where(mask, values, -np.inf)
