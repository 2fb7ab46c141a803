"""An agent for those who own the loop."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple, Self

from gymnasium import Space

from tdlearn import checkpoints, checks, migrations
from tdlearn.agents.base import check_agent
from tdlearn.checkpoints import Saved
from tdlearn.episodes import Episodes
from tdlearn.errors import FileError, SettingError
from tdlearn.horizon import Horizon
from tdlearn.identity import data_fingerprint
from tdlearn.policies.base import Policy
from tdlearn.spaces.description import describe
from tdlearn.spelling import is_spelled, setting_from_toml, setting_to_toml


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

    agent: Any
    """With its schedules in absolute steps, and its discount as it now stands."""
    steps: int
    """Transitions observed."""
    updates: int

    def __new__(cls, agent: Any, *_: Any, **keywords: Any) -> "Learner":
        check_agent(agent)
        if cls is not Learner:
            return super().__new__(cls)
        if agent.is_tabular and keywords.get("num_envs", 1) != 1:
            raise SettingError(
                "A Learner with a table serves one environment. Use td.train for more."
            )
        if getattr(agent, "memory", None):
            from tdlearn.runners.remembering_learner import RememberingLearner

            return super().__new__(RememberingLearner)
        if agent.is_tabular:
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
        num_envs: int = 1,
    ) -> None:
        self._given, self._planned = agent, checks.whole(1)("steps", steps)
        self._plan(agent, self._planned)
        self._is_older = False
        self._seed = checks.whole(0)("seed", seed)
        self._task = dataclasses.replace(
            self.agent.task(observation_space, action_space),
            num_envs=checks.whole(1)("num_envs", num_envs),
        )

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

    def set_discount(self, discount: float) -> None:
        """Learn with another discount from the next block on."""
        self.agent = self.agent.with_values({"discount": discount})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint of everything, at any step. A failed save keeps the last one."""
        contents = {
            "identity": self._identity(self._given, self._planned),
            "planned": self._planned,
            "started_before_0_4": self._is_older,
            "horizon": self.horizon and self.horizon.saved(),
            "learner": self.saved(),
        }
        checkpoints.write(Path(path), contents)

    def restore(self, path: str | os.PathLike[str]) -> Self:
        """Go on from a checkpoint of a learner with the same settings, spaces and seed.

        Schedules keep the length that they had. If the next observation is not the one at which
        the checkpoint was saved, the episode that was cut counts as truncated.
        """
        with checkpoints.reading(Path(path)) as saved:
            if "learner" not in saved:
                raise FileError(f"{path} belongs to a run. Go on with td.train(..., resume=True).")
            then, planned = saved["identity"], saved["planned"]
            recorded = migrations.run_settings(then["settings"], self._given.settings())
            kept = migrations.changed_defaults(saved["started_before_0_4"])
            given = self._given.with_defaults(
                {name: setting_from_toml(name, recorded[name]) for name in kept if name in recorded}
            )
            checkpoints.check_unchanged(Path(path), then, self._identity(given, planned))
            self._plan(given, planned)
            self._is_older = saved["started_before_0_4"]
            if self.horizon:
                self.horizon.load(saved["horizon"])
                self.agent = self.agent.with_values({"discount": self.horizon.discount})
            self.load(saved["learner"])
        return self

    def _plan(self, agent: Any, steps: int) -> None:
        self._given, self._planned, self.agent = agent, steps, agent.resolved(steps)
        self.horizon: Horizon | None = None
        if agent.derives_discount:
            self.horizon = Horizon(steps, self.agent.discount, agent.longest_open_horizon)

    def _note_episodes(self, episodes: Episodes) -> None:
        if self.horizon and self.horizon.add(episodes, self.steps):
            self.set_discount(self.horizon.discount)

    def _identity(self, given: Any, steps: int) -> dict[str, Any]:
        settings = given.resolved(steps).settings()
        settings |= {"discount": None} if given.derives_discount else {}
        return {
            "agent": type(given).__name__,
            "settings": {name: setting_to_toml(value) for name, value in settings.items()},
            "objects": {k: data_fingerprint(v) for k, v in settings.items() if not is_spelled(v)},
            "seed": self._seed,
            "num_envs": self._task.num_envs,
            "observation_space": describe(self._task.observations.space),
            "action_space": describe(self._task.actions.space),
        }
