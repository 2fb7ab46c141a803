"""Environments that are stepped together from Python, and the plainest kind: a list of copies."""

import abc
import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tdlearn import checks
from tdlearn.environments.model_env import ModelEnv
from tdlearn.errors import EnvError
from tdlearn.spaces import nesting
from tdlearn.spaces.masks import MASK_KEY

_PLAIN = {float, int, np.float64, np.float32}


class Seen(NamedTuple):
    """A batch of raw observations and their masks."""

    observations: Any
    masks: Sequence[Any] | None
    """None if no environment gave one. Otherwise an entry is None where one did not."""

    def row(self, space: gym.Space[Any], index: int) -> tuple[Any, Any]:
        """One observation and its mask."""
        mask = None if self.masks is None else self.masks[index]
        return nesting.row(space, self.observations, index), mask

    def each(self, space: gym.Space[Any]) -> list[tuple[Any, Any]]:
        """Every observation, with its mask."""
        masks = itertools.repeat(None) if self.masks is None else self.masks
        return list(zip(nesting.rows(space, self.observations), masks, strict=False))

    def rows(self, space: gym.Space[Any], which: Sequence[int]) -> "Seen":
        def pick(leaf: nesting.Leaf) -> Any:
            values = leaf.of(self.observations)
            return [values[i] for i in which] if isinstance(values, list) else values[list(which)]

        masks = None if self.masks is None else [self.masks[i] for i in which]
        return Seen(nesting.build(space, pick), masks)


class Step(NamedTuple):
    """What came of one action in each environment."""

    reached: Seen
    """Where each step really led."""
    rewards: Any
    """A sequence or an array, like `terminated`, `truncated` and `valid`."""
    terminated: Any
    truncated: Any
    current: Seen
    """What to act on next. It differs from `reached` where an episode has been restarted."""
    infos: Sequence[dict[str, Any]]
    """Filled in at least where an episode ended, when playing single episodes."""
    valid: Any = None
    """False where the call only reset an environment. None means all true."""
    lesson: tuple[Any, Any] | None = None
    """The rewards and terminations to learn from, where they are not the real ones."""


class Pool(abc.ABC):
    """`size` environments."""

    size: int

    @abc.abstractmethod
    def reset(self, seeds: Sequence[int]) -> Seen:
        """Start an episode in each of the first `len(seeds)` environments."""

    @abc.abstractmethod
    def step(self, actions: Any, playing: Sequence[int] | None = None) -> Step:
        """Step every environment, and restart episodes that end.

        To play single episodes, list in `playing` those that are still going. `actions` and the
        result then cover only these.
        """

    def only_copy(self) -> "Copy | None":
        """The one environment, if the pool has just one and it lives in this process."""
        return None

    def saved(self) -> Any:
        """Where the environments stand, for a checkpoint, or None if that cannot be known."""
        return None

    def restore(self, saved: Any) -> Seen:
        """Go back to what `saved` gave, after a reset."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Close the environments that the pool made."""


class Copy:
    """One Gymnasium environment, with its masks and its time limit."""

    def __init__(self, env: gym.Env[Any, Any], limit: int | None) -> None:
        self.env, self._limit, self._age = env, limit, 0
        has_masks = env.has_wrapper_attr("action_masks")
        self._action_masks = env.get_wrapper_attr("action_masks") if has_masks else None

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        """(observation, mask)."""
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError(f"reset() must return (observation, info), but it returned {result!r}.")
        self._age = 0
        return result[0], self._mask(result[1])

    def step(self, action: Any, restart: bool = True) -> tuple[Any, ...]:
        """(observation, mask, reward, terminated, truncated, info, start of the next episode)."""
        result = self.env.step(action)
        try:
            observation, reward, terminated, truncated, info = result
            reward = float(reward) if type(reward) in _PLAIN else checks.scalar("reward", reward)
            mask = info.get(MASK_KEY)
        except (AttributeError, TypeError, ValueError) as error:
            raise EnvError(
                "step() must return (observation, reward, terminated, truncated, info), with one "
                f"number for the reward and a dict for info, but it returned {result!r}."
            ) from error
        if mask is None and self._action_masks and not terminated:
            mask = self._action_masks()
        self._age += 1
        truncated = truncated or self._age == self._limit
        if restart and (terminated or truncated):
            # The reset may overwrite the environment's arrays in place.
            observation, mask = copy.deepcopy((observation, mask))
            return observation, mask, reward, bool(terminated), bool(truncated), info, self.reset()
        return observation, mask, reward, bool(terminated), bool(truncated), info, None

    def saved(self) -> Any:
        return self.env.saved() if type(self.env) is ModelEnv else None

    def restore(self, saved: Any) -> tuple[Any, Any]:
        assert isinstance(self.env, ModelEnv)
        observation, info = self.env.restore(saved)
        self._age = saved["age"]
        return observation, self._mask(info)

    def _mask(self, info: dict[str, Any]) -> Any:
        mask = info.get(MASK_KEY)
        return self._action_masks() if mask is None and self._action_masks else mask


class Copies(Pool):
    """Separate Gymnasium environments, stepped in turn. Each is made when it is first reset."""

    def __init__(
        self,
        make: Callable[[], gym.Env[Any, Any]],
        size: int,
        observation_space: gym.Space[Any],
        limit: int | None,
    ) -> None:
        self.size = size
        self._make, self._limit = make, limit
        self._stack = nesting.stacker(observation_space)
        self._copies: list[Copy] = []

    def reset(self, seeds: Sequence[int]) -> Seen:
        return self._seen(*zip(*self.reset_each(seeds), strict=True))

    def step(self, actions: Any, playing: Sequence[int] | None = None) -> Step:
        results = self.step_each(actions, playing)
        observations, masks, rewards, terminated, truncated, infos, starts = zip(*results)  # noqa: B905
        current = reached = self._seen(observations, masks)
        if any(starts):
            pairs = [result[-1] or result[:2] for result in results]
            current = self._seen(*zip(*pairs, strict=True))
        return Step(reached, rewards, terminated, truncated, current, infos)

    def only_copy(self) -> Copy | None:
        return self._copies[0] if self.size == len(self._copies) == 1 else None

    def saved(self) -> Any:
        each = self.save_each([None] * self.size)
        return each if all(each) else None

    def restore(self, saved: Any) -> Seen:
        return self._seen(*zip(*self.restore_each(saved), strict=True))

    def save_each(self, _: Sequence[None]) -> list[Any]:
        return [one.saved() for one in self._copies]

    def restore_each(self, saved: Sequence[Any]) -> list[tuple[Any, Any]]:
        return list(map(Copy.restore, self._copies, saved))

    def reset_each(self, seeds: Sequence[int]) -> list[tuple[Any, Any]]:
        while len(self._copies) < len(seeds):
            self._copies.append(Copy(self._make(), self._limit))
        return [one.reset(seed) for one, seed in zip(self._copies, seeds, strict=False)]

    def step_each(self, actions: Any, playing: Sequence[int] | None) -> list[tuple[Any, ...]]:
        if playing is None:
            return list(map(Copy.step, self._copies, actions))
        return [self._copies[i].step(a, False) for i, a in zip(playing, actions, strict=True)]

    def _seen(self, observations: Sequence[Any], masks: Sequence[Any]) -> Seen:
        for mask in masks:
            if mask is not None:
                return Seen(self._stack(observations), masks)
        return Seen(self._stack(observations), None)
