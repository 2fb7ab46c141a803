"""Between an agent's actions and an environment's, and which of them are allowed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tdlearn.arrays import Array
from tdlearn.errors import SpaceError

MASK_KEY = "action_mask"


@dataclass(frozen=True)
class Actions:
    """A Discrete action space. Agents number its actions from 0, wherever the space starts."""

    count: int
    start: int = 0

    @staticmethod
    def of(space: Space[Any]) -> "Actions":
        if not isinstance(space, spaces.Discrete):
            raise SpaceError(f"The action space must be Discrete, but it is {space}.")
        return Actions(int(space.n), int(space.start))

    @property
    def space(self) -> Space[Any]:
        return spaces.Discrete(self.count, start=self.start)

    def to_env(self, actions: Array) -> Array:
        return actions + self.start if self.start else actions

    def from_env(self, actions: Any) -> list[int]:
        """A batch of the environment's actions, checked, as the agent numbers them."""
        values = np.asarray(actions).ravel().tolist()
        try:
            return list(map(self._numbers.index, values))
        except ValueError:
            raise SpaceError(f"Not all of the actions {values} are in {self.space}.") from None

    @cached_property
    def _numbers(self) -> range:
        return range(self.start, self.start + self.count)

    def blank(self, *batch: int) -> np.ndarray:
        return np.zeros(batch, np.int32)

    def read_masks(self, masks: Any, xp: Any = np) -> Array:
        """A batch of masks as booleans, checked against the number of actions."""
        try:
            values = xp.asarray(masks)
        except ValueError as error:
            raise SpaceError(f"Each action mask must have shape ({self.count},).") from error
        if values.shape[1:] != (self.count,):
            raise SpaceError(
                f"An action mask has shape {values.shape[1:]}, but there are {self.count} actions. "
                "Give one true or false for each action, not a list of the allowed ones."
            )
        allowed = values.astype(bool)
        if xp is np and values.dtype != bool and (allowed != values).any():
            raise SpaceError(
                f"An action mask holds {values[allowed != values][0]}. "
                "Use true or 1 for an allowed action, and false or 0 for the others."
            )
        return allowed


def holds_mask(observation_space: Space[Any]) -> bool:
    return isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces
