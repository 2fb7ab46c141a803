"""The last few observations and actions, as one observation."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tdlearn.arrays import Array, cast
from tdlearn.errors import SpaceError
from tdlearn.spaces import nesting
from tdlearn.spaces.masks import MASK_KEY, holds_mask
from tdlearn.spaces.observations import is_image


class Window:
    """A batch of windows is a Dict of "observations" and "actions", oldest first, and "known".

    "known" counts the actions taken, up to `length`. Until there are enough, the episode's first
    observation and a fixed action fill the gaps. A mask in the observation is only the current one.
    """

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], length: int
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.length = length
        self._masked = holds_mask(observation_space)
        seen: Any = observation_space
        if self._masked:
            seen = spaces.Dict([(key, part) for key, part in seen.items() if key != MASK_KEY])
        remembered = [
            ("observations", _repeated(seen, length)),
            ("actions", _repeated(action_space, length)),
            ("known", spaces.Discrete(length + 1)),
        ]
        self.past_space = spaces.Dict(remembered)
        mask = [(MASK_KEY, observation_space[MASK_KEY])] if self._masked else []  # type: ignore[index]
        self.space = spaces.Dict(remembered + mask)

    def blank(self, count: int) -> Any:
        """The past of episodes that have not begun: all zeros."""
        return nesting.build(
            self.past_space, lambda leaf: np.zeros((count, *leaf.space.shape), leaf.space.dtype)
        )

    def seeing(self, past: Any, observations: Any, xp: Any = np) -> Any:
        """The window, once a batch of observations is added to the past."""
        begun = xp.asarray(past["known"]) > 0

        def where_begun(values: Array, first: Array) -> Array:
            return xp.where(begun.reshape(-1, *[1] * (len(values.shape) - 1)), values, first)

        def seen(leaf: nesting.Leaf) -> Array:
            newest = _newest(leaf, observations, xp)
            return where_begun(_shifted(leaf.of(past["observations"]), newest, xp), newest)

        def done(leaf: nesting.Leaf) -> Array:
            return where_begun(xp.asarray(leaf.of(past["actions"])), _stand_in(leaf.space))

        try:
            window = {"observations": nesting.build(self.space["observations"], seen)}
            window |= {MASK_KEY: observations[MASK_KEY]} if self._masked else {}
        except (LookupError, TypeError, ValueError) as error:
            raise nesting.misfit(self.observation_space, error) from error
        return window | {
            "actions": nesting.build(self.space["actions"], done),
            "known": past["known"],
        }

    def doing(self, window: Any, actions: Any, xp: Any = np) -> Any:
        """The past, once a batch of the environment's actions is added to the window."""

        def done(leaf: nesting.Leaf) -> Array:
            return _shifted(leaf.of(window["actions"]), _newest(leaf, actions, xp), xp)

        return {
            "observations": window["observations"],
            "actions": nesting.build(self.space["actions"], done),
            "known": xp.minimum(window["known"] + 1, self.length),
        }


def _newest(leaf: nesting.Leaf, batch: Any, xp: Any) -> Array:
    values = xp.asarray(leaf.of(batch))
    # A wrong value must reach the checks that follow, so no fraction is rounded away here.
    if values.dtype.kind != "f" or leaf.space.dtype.kind == "f":
        values = cast(values, leaf.space.dtype)
    return values.reshape(values.shape[0], 1, *leaf.space.shape[1:])


def _shifted(older: Array, newest: Array, xp: Any) -> Array:
    return xp.concatenate([xp.asarray(older)[:, 1:].astype(newest.dtype), newest], axis=1)


def _stand_in(space: Any) -> np.ndarray:
    if isinstance(space, spaces.Box):
        value = np.clip(0, space.low, space.high)
    else:
        value = getattr(space, "start", np.zeros(space.shape))
    return value.astype(space.dtype)[None]


def _repeated(space: Any, length: int) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _repeated(part, length)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_repeated(part, length) for part in space])
    if (
        not hasattr(space, "shape")
        or space.shape is None
        or (is_image(space, True) and len(space.shape) > 3)
    ):
        raise SpaceError(f"memory cannot repeat {space}. Leave memory out, or use a plainer space.")
    shape = (length, *space.shape)
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(shape)
    if not isinstance(space, spaces.Box):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return spaces.MultiDiscrete(
            np.broadcast_to(counts, shape), start=np.broadcast_to(space.start, shape)
        )
    # Pictures must stay pictures, and a row of bytes must not turn into one.
    picture, dtype = is_image(space, False), space.low.dtype
    shape = (length, 1, *space.shape) if picture and len(space.shape) == 2 else shape
    dtype = np.dtype(np.int16) if dtype == np.uint8 and not picture else dtype
    low, high = (np.broadcast_to(bound, shape).astype(dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, shape, dtype.type)
