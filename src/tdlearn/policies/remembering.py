"""A policy that acts on the last few observations and actions."""

from typing import Any, NoReturn

import numpy as np

from tdlearn.errors import SettingError
from tdlearn.policies.base import PLAY, Policy
from tdlearn.spaces import nesting
from tdlearn.spaces.description import describe
from tdlearn.spaces.labels import Labels
from tdlearn.spaces.observations import Observations
from tdlearn.spaces.task import Task
from tdlearn.spaces.window import Window


class MemoryPolicy(Policy):
    """`inner` is a policy for windows. `start` gives what acts in one episode."""

    def __init__(self, inner: Policy, window: Window) -> None:
        super().__init__(Task(Observations(window.observation_space), inner.task.actions))
        self.inner, self.window = inner, window
        for name in ("stochastic", *PLAY):
            setattr(self, name, getattr(inner, name, getattr(self, name)))

    @property
    def origin(self) -> np.ndarray | None:
        return self.inner.origin

    def start(self) -> "Episode":
        return Episode(self)

    def description(self) -> dict[str, Any]:
        memory = {
            "length": self.window.length,
            "observation_space": describe(self.observation_space),
        }
        return self.inner.description() | {"memory": memory}

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self.inner.contents()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise SettingError(
            f"This policy remembers the last {self.window.length} steps, so it must know where an "
            "episode begins. Call episode = policy.start() at each "
            "reset, and then episode.act(...)."
        )

    read = greedy = distribution = _refuse


class Episode:
    """Serves one episode, and assumes that each action that it gives is taken."""

    def __init__(self, policy: MemoryPolicy) -> None:
        self._policy, self._past = policy, policy.window.blank(1)
        self._stack = nesting.stacker(policy.observation_space)

    def act(
        self,
        observation: Any,
        mask: Any = None,
        rng: np.random.Generator | None = None,
        *,
        sample: bool | None = None,
    ) -> Any:
        """The episode's next action. The arguments are those of `Policy.act`."""
        policy, window = self._policy, self._policy.window
        seen = window.seeing(self._past, self._stack([policy.as_observation(observation)]))
        read = policy.inner.read(seen, None if mask is None else [mask])
        actions = policy.inner.choose(*read, policy.generator(rng, sample))
        self._past = window.doing(seen, actions)
        return policy.as_answer(policy.task.actions.each(actions)[0], observation)


def with_memory(policy: Policy, window: Window | None, labels: Labels | None = None) -> Policy:
    """A policy for windows as one for the environment's observations, or for a model's labels."""
    if window is None:
        return policy
    remembering = MemoryPolicy(policy, window)
    remembering.labels = labels
    return remembering
