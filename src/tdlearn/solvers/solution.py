"""The answer to a finite model."""

from functools import cached_property
from typing import Any

import numpy as np

from tdlearn import checks
from tdlearn.errors import SettingError
from tdlearn.models.mdp import MDP
from tdlearn.policies.table_policy import TablePolicy
from tdlearn.solvers.bellman import action_values
from tdlearn.solvers.certificate import Answer


class Solution:
    """Optimal values and actions, in costs if the model was given in costs.

    With a horizon, this is the solution for the first step, and `at` gives the others.
    """

    def __init__(self, mdp: MDP, answer: Answer, time: int | None = None) -> None:
        self.mdp, self._answer, self._time = mdp, answer, time
        self.iterations = answer.iterations
        self.error_bound = answer.error_bound
        """No value is further than this from the truth. None only at discount 1."""
        self.horizon = None if time is None else len(answer.policy) - time
        """The number of steps left, if it is finite."""
        self.values = in_model_units(mdp, answer.values if time is None else answer.values[time])

    def __repr__(self) -> str:
        bound = "none" if self.error_bound is None else f"{self.error_bound:.2g}"
        return f"Solution(value from the start {self.start_value:.8g}, error bound {bound})"

    @property
    def start_value(self) -> float:
        return float(self.mdp.start @ self.values)

    @cached_property
    def q_values(self) -> np.ndarray:
        """(S, A). It is 0 in terminal states, and infinitely bad where not allowed."""
        return in_model_units(self.mdp, self._q_rewards)

    @cached_property
    def policy(self) -> TablePolicy:
        """Its `act` takes and returns labels."""
        return TablePolicy.for_model(self.mdp, self._q_rewards, self._actions)

    def at(self, time: int) -> "Solution":
        """The solution after `time` steps. At the horizon itself, only the values (0) remain."""
        if self._time is None:
            raise SettingError(
                "This solution is the same at all times. For one that is not, pass horizon."
            )
        return Solution(
            self.mdp, self._answer, checks.whole(0, len(self._answer.policy))("time", time)
        )

    def to_table(self) -> Any:
        """A pandas data frame of each state's action, value, and margin over the next best action.

        With a horizon, it has a row for each time too.
        """
        import pandas as pd

        if self._time is None:
            return pd.DataFrame(self.columns())
        times = range(self._time, len(self._answer.policy))
        parts = [pd.DataFrame({"time": time} | self.at(time).columns()) for time in times]
        return pd.concat(parts, ignore_index=True)

    def columns(self) -> dict[str, Any]:
        """One time's rows. A terminal state has no action, and a forced action no margin."""
        mdp, states, others = self.mdp, np.arange(len(self.values)), self._q_rewards.copy()
        best = others[states, self._actions]
        others[states, self._actions] = -np.inf
        margin = np.maximum(best - others.max(axis=1), 0.0)
        labels = np.fromiter(mdp.actions, object, len(mdp.actions))
        return {
            "state": mdp.labels.states.column(states),
            "action": np.where(mdp.terminal, None, labels[self._actions]),
            "value": self.values,
            "margin": np.where(mdp.terminal | np.isinf(margin), np.nan, margin),
        }

    @property
    def _actions(self) -> np.ndarray:
        return self._answer.policy if self._time is None else self._answer.policy[self._step()]

    @cached_property
    def _q_rewards(self) -> np.ndarray:
        values = self._answer.values
        return q_values(self.mdp, values if self._time is None else values[self._step() + 1])

    def _step(self) -> int:
        if not self.horizon or self._time is None:
            raise SettingError("At the horizon no step is left, so there is no action to choose.")
        return self._time


def q_values(mdp: MDP, values: np.ndarray) -> np.ndarray:
    q = action_values(mdp.outcomes, mdp.discount, values)
    q[mdp.terminal] = 0.0
    return q


def in_model_units(mdp: MDP, rewards: np.ndarray) -> np.ndarray:
    return 0.0 - rewards if mdp.in_costs else rewards.copy()
