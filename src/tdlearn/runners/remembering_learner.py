"""The `Learner` of an agent with `memory`."""

from typing import Any

import numpy as np
from gymnasium import Space

from tdlearn.checkpoints import Saved
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.policies.remembering import MemoryPolicy
from tdlearn.runners.learner import Learner, Transition
from tdlearn.spaces import nesting
from tdlearn.spaces.window import Window


class RememberingLearner(Learner):
    """Keeps the window of one environment, for a learner that sees windows."""

    def __init__(
        self, agent: Any, observation_space: Space[Any], action_space: Space[Any], **keywords: Any
    ) -> None:
        if keywords.get("num_envs", 1) != 1:
            raise SettingError(
                "A Learner with memory serves one environment. Use td.train for more."
            )
        steps, seed = keywords["steps"], keywords.get("seed", 0)
        super().__init__(agent, observation_space, action_space, steps=steps, seed=seed)
        self._window = Window(observation_space, action_space, agent.memory)
        plain = agent.with_values({"memory": None})
        self._inner = Learner(plain, self._window.space, action_space, **keywords)
        self.horizon = self._inner.horizon
        self._past = self._window.blank(1)
        self._seen: Any = None
        self._reached: Any = None
        self._left_at: np.ndarray | None = None
        self.steps = self.updates = 0

    @property
    def policy(self) -> Policy:
        return MemoryPolicy(self._inner.policy, self._window)

    def act(self, observation: Any, mask: Any = None) -> Any:
        self._seen = self._seeing(observation)
        return self._inner.act(self._seen[1], mask)

    def record(self, step: Transition) -> None:
        window, (batch, seen) = self._window, self._seen or self._seeing(step.observation)
        past = window.doing(batch, self._task.actions.stack([step.action]))
        after = window.seeing(past, self._task.observations.stack([step.next_observation]))
        reached = nesting.row(window.space, after, 0)
        self._inner.record(step._replace(observation=seen, next_observation=reached))
        self._past = window.blank(1) if step.terminated or step.truncated else past
        self._seen = None
        self._reached = after
        if self.horizon:
            self.agent = self.agent.with_values({"discount": self.horizon.discount})
        self.steps, self.updates = self._inner.steps, self._inner.updates

    def saved(self) -> Saved:
        leaves = nesting.leaves(self._window.past_space)
        reached = self._left_at
        if self._reached is not None:
            reached = self._flat(self._reached) if self._past["known"][0] else None
        return {
            "inner": self._inner.saved(),
            "past": [leaf.of(self._past) for leaf in leaves],
            "reached": reached,
        }

    def load(self, saved: Saved) -> None:
        self._inner.agent = self.agent.with_values({"memory": None})
        self._inner.horizon = self.horizon
        self._inner.load(saved["inner"])
        leaves = iter(saved["past"])
        self._past = nesting.build(self._window.past_space, lambda _: next(leaves))
        self._seen = self._reached = None
        self._left_at = saved["reached"]
        self.steps, self.updates = self._inner.steps, self._inner.updates

    def _seeing(self, observation: Any) -> tuple[Any, Any]:
        """The window as a batch, and alone."""
        batch = self._task.observations.stack([observation])
        seen = self._window.seeing(self._past, batch)
        if self._left_at is not None and not np.array_equal(self._left_at, self._flat(seen)):
            seen = self._window.seeing(self._window.blank(1), batch)  # Restored, and then reset.
        self._left_at = None
        return seen, nesting.row(self._window.space, seen, 0)

    def _flat(self, seen: Any) -> np.ndarray:
        return np.concatenate(
            [leaf.of(seen) for leaf in nesting.leaves(self._window.past_space)], axis=None
        )
