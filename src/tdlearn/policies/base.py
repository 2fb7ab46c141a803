"""What every policy can do."""

import abc
import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space, spaces

from tdlearn.arrays import Array
from tdlearn.errors import SettingError, SpaceError
from tdlearn.policies import file
from tdlearn.spaces.description import describe
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Task


class Policy(abc.ABC):
    """Turns raw observations into actions that the environment accepts."""

    kind: ClassVar[str]
    """Names the class in a policy file."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.observation_space} -> {self.action_space})"

    @property
    def observation_space(self) -> Space[Any]:
        return self.task.observations.space

    @property
    def action_space(self) -> Space[Any]:
        return self.task.actions.space

    def act(
        self, observation: Any, mask: Any = None, rng: np.random.Generator | None = None
    ) -> Any:
        """The best allowed action, or one drawn from `probabilities` if given `rng`."""
        return self._act(*self._read_one(observation, mask), rng).item()

    def act_batch(
        self, observations: Any, masks: Any = None, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Like `act`, for a list of observations or a batch as vector environments give it."""
        space = self.observation_space
        rows_of_tuples = isinstance(space, spaces.Tuple) and isinstance(observations, np.ndarray)
        if isinstance(observations, list) or rows_of_tuples:
            observations = self.task.observations.stack(observations)
        return self._act(*self._read(observations, masks), rng)

    def probabilities(self, observation: Any, mask: Any = None) -> np.ndarray:
        """The chance of each action when sampling."""
        return self.distribution(*self._read_one(observation, mask))[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `td.load` reads."""
        settings, tensors = self.contents()
        header = {
            "kind": self.kind,
            "observation_space": describe(self.observation_space),
            "action_space": describe(self.action_space),
            "channels": self.task.observations.channels,
            "masked": self.task.masked,
        }
        file.write(Path(path), header | settings, tensors)

    @abc.abstractmethod
    def greedy(self, observation: Observation, mask: Array | None) -> np.ndarray:
        """The best allowed action for each of a batch, numbered from 0."""

    @abc.abstractmethod
    def distribution(self, observation: Observation, mask: Array | None) -> np.ndarray:
        """Action probabilities for each of a batch."""

    @abc.abstractmethod
    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The JSON settings and the arrays that `save` writes."""

    def _act(
        self, observation: Observation, mask: Array | None, rng: np.random.Generator | None
    ) -> np.ndarray:
        if rng is None:
            return self.task.actions.to_env(self.greedy(observation, mask))
        if not isinstance(rng, np.random.Generator):
            raise SettingError(f"rng must be like np.random.default_rng(0), but it is {rng!r}.")
        cumulative = self.distribution(observation, mask).cumsum(axis=1)
        drawn = rng.random((len(cumulative), 1)) * cumulative[:, -1:]
        return self.task.actions.to_env((cumulative > drawn).argmax(axis=1))

    def _read_one(self, observation: Any, mask: Any) -> tuple[Observation, Array | None]:
        masks = None if mask is None else [mask]
        return self._read(self.task.observations.stack([observation]), masks)

    def _read(self, observations: Any, given_masks: Any) -> tuple[Observation, Array | None]:
        observation = self.task.observations.pack(observations)
        if fault := self.task.observations.fault(observation):
            raise SpaceError(f"Cannot act: {fault[1]}.")
        masks = self.task.masks(observations, given_masks)
        if masks is None:
            if self.task.masked:
                raise SpaceError(
                    "This policy was trained with action masks, so it needs one to act. Pass "
                    'mask=info["action_mask"] or mask=env.action_masks().'
                )
        elif len(masks) != len(observation.vector):
            raise SpaceError(f"Got {len(masks)} masks for {len(observation.vector)} observations.")
        elif not masks.any(axis=1).all():
            raise SpaceError("Cannot act: the action mask allows no action.")
        return observation, masks
