"""What an agent is told about a problem, and what it is given to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tdlearn.arrays import Array
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.masks import MASK_KEY, holds_mask, read_batch, read_each
from tdlearn.spaces.observations import Observation, Observations


class Block(NamedTuple):
    """Consecutive transitions. Every array starts with the axes (time, environment)."""

    observation: Observation
    mask: Array | None
    action: Array
    reward: Array
    next_observation: Observation
    """What the step really led to, never the first observation of the next episode."""
    next_mask: Array | None
    terminated: Array
    """Removes the bootstrap."""
    ended: Array
    """Terminated or truncated. Cuts windows and traces."""
    valid: Array
    """False for the filler step that some vector environments take to reset."""


@dataclass(frozen=True)
class Task:
    """The shape of a problem."""

    observations: Observations
    actions: Actions
    masked: bool = False
    num_envs: int = 1
    new_planes: tuple[int, ...] | None = None
    """How many planes of each picture a step renews: fewer than all in a stack of frames."""

    @cached_property
    def mask_in_observation(self) -> bool:
        return holds_mask(self.observations.space)

    def centred_at(self, origin: np.ndarray | None) -> "Task":
        """The same task, with `origin` subtracted from the numbers in each observation."""
        return replace(self, observations=self.observations.centred_at(origin))

    def masks(self, observations: Any, given: Any = None, xp: Any = np) -> Array | None:
        """The allowed actions for a raw batch: those that pass every mask there is."""
        masks = None if given is None else read_each(self.actions, given)
        if not self.mask_in_observation:
            return masks
        own = read_batch(self.actions, observations[MASK_KEY], xp)
        return own if masks is None else own & masks

    def read(self, observations: Any, xp: Any) -> tuple[Observation, Array | None]:
        """A raw batch in the agents' form, and the masks that it holds."""
        return self.observations.pack(observations, xp), self.masks(observations, xp=xp)

    def random_actions(
        self, observations: Any, masks: Any, count: int, rng: np.random.Generator
    ) -> Sequence[Any]:
        """For a raw batch: uniform among the allowed options, and over the range of each real."""
        actions = self.actions
        scores = rng.uniform(-1, 1, (count, actions.count + actions.reals)).astype(np.float32)
        return actions.each(actions.to_env(actions.choose(scores, self.masks(observations, masks))))

    def blank_block(self, length: int) -> Block:
        """An empty NumPy block of `length` steps for each environment."""
        batch = (length, self.num_envs)

        def mask() -> np.ndarray | None:
            return np.ones((*batch, self.actions.count), bool) if self.masked else None

        return Block(
            observation=self.observations.blank(*batch),
            mask=mask(),
            action=self.actions.blank(*batch),
            reward=np.zeros(batch, np.float32),
            next_observation=self.observations.blank(*batch),
            next_mask=mask(),
            terminated=np.zeros(batch, bool),
            ended=np.zeros(batch, bool),
            valid=np.ones(batch, bool),
        )
