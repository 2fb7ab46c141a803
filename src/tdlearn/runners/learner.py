"""An agent for those who own the loop."""

import abc
from typing import Any

from gymnasium import Space

from tdlearn import checks
from tdlearn.agents.base import check_agent, is_tabular
from tdlearn.policies.base import Policy


class Learner(abc.ABC):
    """Acts and learns one step at a time.

        action = learner.act(observation)
        next_observation, reward, terminated, truncated, info = env.step(action)
        learner.observe(observation, action, reward, next_observation,
                        terminated=terminated, truncated=truncated)

    `steps` is the planned length of the run, which schedules follow. If there are masks, give one
    from the first step. A network agent also takes `num_envs`, for `act_batch` and `observe_batch`.
    """

    steps: int
    """Transitions observed."""
    updates: int

    def __new__(cls, agent: Any, *_: Any, **__: Any) -> "Learner":
        check_agent(agent)
        if is_tabular(agent):
            from tdlearn.runners.table_learner import TableLearner

            return super().__new__(TableLearner)

        from tdlearn.runners.network_learner import NetworkLearner

        return super().__new__(NetworkLearner)

    def __init__(
        self,
        agent: Any,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        steps: int,
        seed: int = 0,
    ) -> None:
        self.agent = agent.resolved(checks.whole(1)("steps", steps))
        self._seed = checks.whole(0)("seed", seed)
        self._task = self.agent.task(observation_space, action_space)

    @property
    @abc.abstractmethod
    def policy(self) -> Policy:
        """A snapshot of the policy, without exploration."""

    @abc.abstractmethod
    def act(self, observation: Any, mask: Any = None) -> Any:
        """An action to take, exploration included."""

    @abc.abstractmethod
    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        *,
        terminated: bool,
        truncated: bool,
        next_mask: Any = None,
    ) -> None:
        """Record a transition. `next_observation` is where the step led, before any reset."""
