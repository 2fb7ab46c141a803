"""An agent for those who own the loop."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

from gymnasium import Space

from tdlearn import checkpoints, checks
from tdlearn.agents.base import check_agent, is_tabular
from tdlearn.checkpoints import Saved
from tdlearn.errors import FileError
from tdlearn.policies.base import Policy
from tdlearn.spaces.description import describe
from tdlearn.spelling import setting_to_toml


class Transition(NamedTuple):
    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    next_mask: Any


class Learner:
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
        if cls is not Learner:
            return super().__new__(cls)
        if getattr(agent, "memory", None):
            from tdlearn.runners.remembering_learner import RememberingLearner

            return super().__new__(RememberingLearner)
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
        self._given, self._planned = agent, checks.whole(1)("steps", steps)
        self.agent = agent.resolved(self._planned)
        self._seed = checks.whole(0)("seed", seed)
        self._task = self.agent.task(observation_space, action_space)

    @property
    def policy(self) -> Policy:
        """A snapshot of the policy, without exploration."""
        raise NotImplementedError

    def act(self, observation: Any, mask: Any = None) -> Any:
        """An action to take, exploration included."""
        raise NotImplementedError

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
        reward, ending = checks.scalar("reward", reward), (bool(terminated), bool(truncated))
        self.record(Transition(observation, action, reward, next_observation, *ending, next_mask))

    def record(self, step: Transition) -> None:
        raise NotImplementedError

    def saved(self) -> Saved:
        """All that has been learned and counted."""
        raise NotImplementedError

    def load(self, saved: Saved) -> None:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint of everything, at any step. A failed save keeps the last one."""
        about = {"identity": self._identity(self.agent), "planned": self._planned}
        checkpoints.write(Path(path), about | {"learner": self.saved()})

    def restore(self, path: str | os.PathLike[str]) -> Self:
        """Go on from a checkpoint of a learner with the same settings, spaces and seed.

        Schedules keep the length that they had. If the next observation is not the one at which
        the checkpoint was saved, the episode that was cut counts as truncated.
        """
        with checkpoints.reading(Path(path)) as saved:
            if "learner" not in saved:
                raise FileError(f"{path} belongs to a run. Go on with td.train(..., resume=True).")
            agent = self._given.resolved(saved["planned"])
            checkpoints.check_unchanged(Path(path), saved["identity"], self._identity(agent))
            self.agent, self._planned = agent, saved["planned"]
            self.load(saved["learner"])
        return self

    def _identity(self, agent: Any) -> dict[str, Any]:
        return {
            "agent": type(agent).__name__,
            "settings": {name: setting_to_toml(value) for name, value in agent.settings().items()},
            "seed": self._seed,
            "num_envs": self._task.num_envs,
            "observation_space": describe(self._task.observations.space),
            "action_space": describe(self._task.actions.space),
        }
