"""The base class for environments that are written in JAX. Importing it does not import JAX."""

import abc
from typing import Any

from gymnasium import Space

from tdlearn.arrays import Array


class JaxEnv(abc.ABC):
    """An environment made of two pure functions, which training compiles along with the agent.

    Write them for one environment; tdlearn batches them and resets finished episodes. The state is
    any pytree of arrays. For masks, give the observation an "action_mask" key.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    max_episode_steps: int | None = None
    """If set, episodes are truncated after this many steps, so `step` need not count them."""

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[Any, Any]:
        """Start an episode: (state, observation)."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Any, Any, Any]:
        """Take a step: (state, observation, reward, terminated, truncated)."""
