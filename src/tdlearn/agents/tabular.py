"""Agents that learn a table of action values."""

import abc
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from tdlearn.agents.base import Agent
from tdlearn.agents.fit import actions_for
from tdlearn.agents.settings import Real, Settings, setting
from tdlearn.checks import flag, fraction, not_negative, number, optional, scheduled, whole
from tdlearn.errors import SettingError
from tdlearn.memory import free_bytes
from tdlearn.policies.table_policy import TablePolicy
from tdlearn.schedules import Linear
from tdlearn.spaces.binning import check_bins, check_bounds
from tdlearn.spaces.cells import Cells
from tdlearn.spaces.observations import Observations
from tdlearn.spaces.task import Task
from tdlearn.tabular import control, monte_carlo, planning
from tdlearn.tabular.core import Table, blank_table
from tdlearn.tabular.heap import blank_heap

_ADOPTED_VISITS = 10  # With none, an entry's first update would overwrite it.
_BYTES_A_PAIR = 48  # The table, its counts and the snapshots of a run.
# On-policy values include the cost of exploring, so those agents start with less of it.
_ON_POLICY_EPSILON = Linear(0.3, 0.05)


def _epsilon(default: float | Linear) -> Any:
    return setting(default, scheduled(fraction), "the chance of a random action")


@Agent.register
class TabularAgent(Settings, abc.ABC):
    """Acts ε-greedily on a table, which its `rule` updates after every step.

    It counts as a `td.Agent`, though its state is changed in place and not by JAX functions.
    """

    is_tabular: ClassVar[bool] = True
    default_steps: ClassVar[int] = 1_000_000
    default_num_envs: ClassVar[int] = 1
    rule_bytes_a_pair: ClassVar[int] = 0

    discount: Real = setting(
        None, optional(fraction), "γ; none: an MDP's own, or from the episodes"
    )
    learning_rate: Real = setting(
        None, optional(scheduled(fraction)), "α; none: it falls with the visits to each entry"
    )
    epsilon: Real = _epsilon(Linear(1.0, 0.1, fraction=0.5))
    initial_value: float = setting(0.0, number, "what every action is worth at first")
    memory: int | None = setting(
        None, optional(whole(1, 1000)), "see this many of the last observations and actions"
    )
    bins: Any = setting(
        None, optional(check_bins), "bins for each real number: one count, or a list"
    )
    bounds: Any = setting(
        None, optional(check_bounds), "(low, high) of the bins of each real number"
    )

    @abc.abstractmethod
    def rule(self, table: Table, lanes: int) -> Any:
        """The rule's first state, for `lanes` environments. See `tdlearn.tabular`."""

    def task(self, observation_space: Space[Any], action_space: Space[Any]) -> Task:
        return Task(Observations(observation_space), actions_for(self, action_space))

    def start(
        self, task: Task, cells: Cells, seed_words: np.ndarray, first_q: np.ndarray | None = None
    ) -> tuple[Any, Table, int]:
        """The rule, the table, and the bytes that they need."""
        size = check_fits(cells.count, task.actions.count, self.rule_bytes_a_pair)
        table = blank_table(cells.count, task.actions.count, seed_words)
        table.q[:] = self.initial_value
        if first_q is not None:
            np.copyto(table.q, first_q, where=np.isfinite(first_q))
            table.visits[:] = _ADOPTED_VISITS
        return self.rule(table, task.num_envs), table, size

    def settings_at(self, steps: np.ndarray) -> np.ndarray:
        """(discount, epsilon, learning rate) after each number of `steps`."""
        reals, rows = self.reals_at(steps), np.empty((len(steps), 3))
        rows[:, 0], rows[:, 1] = reals["discount"], reals["epsilon"]
        rows[:, 2] = reals.get("learning_rate", -1.0)
        return rows

    def updates(self, rule: Any, steps: int) -> int:
        """How many updates `rule` has made in `steps` steps."""
        return steps

    def policy(self, task: Task, cells: Cells, table: Table, steps: int) -> TablePolicy:
        # Masks that came from an environment are asked for again, since they may differ.
        q = table.q.copy() if task.masked else np.where(table.allowed, table.q, -np.inf)
        epsilon = float(self.settings_at(np.array([steps]))[0, 1])
        return TablePolicy(task, cells, q, q.argmax(axis=1).astype(np.int32), epsilon)


def check_fits(rows: int, actions: int, further_bytes_a_pair: int) -> int:
    size = rows * actions * (_BYTES_A_PAIR + further_bytes_a_pair)
    if size > (free := free_bytes()):
        counted = "its rows are beyond counting"
        if rows < 10**30:
            counted = f"{rows:,} rows of {actions:,} actions need {size / 1e9:,.1f} GB"
        raise SettingError(
            f"The table is too large: {counted}, and {free / 1e9:,.1f} GB of memory is free. "
            "Use fewer bins or a smaller observation, or an agent with a network such as td.DQN."
        )
    return size


class QLearning(TabularAgent):
    """Learns the optimal policy's values, whatever it does to explore."""

    def rule(self, table: Table, lanes: int) -> Any:
        return control.QLearning()


class SARSA(TabularAgent):
    """Learns the values of the exploring policy that it follows."""

    epsilon: Real = _epsilon(_ON_POLICY_EPSILON)

    def rule(self, table: Table, lanes: int) -> Any:
        return control.Sarsa()


class ExpectedSARSA(TabularAgent):
    """SARSA, averaging over the next action."""

    epsilon: Real = _epsilon(_ON_POLICY_EPSILON)

    def rule(self, table: Table, lanes: int) -> Any:
        return control.ExpectedSarsa()


class DoubleQLearning(TabularAgent):
    """Q-learning with two tables, which removes the upward bias of a maximum over noise."""

    rule_bytes_a_pair: ClassVar[int] = 32

    def rule(self, table: Table, lanes: int) -> Any:
        return control.DoubleQLearning(np.stack([table.q] * 2), np.stack([table.visits] * 2))


class MonteCarlo(TabularAgent):
    """Averages the returns of whole episodes."""

    rule_bytes_a_pair: ClassVar[int] = 4

    # Constant, or the returns of rarely taken actions would lag behind the rising values.
    epsilon: Real = _epsilon(0.2)
    first_visit: bool = setting(False, flag, "count only a pair's first visit in each episode")

    def rule(self, table: Table, lanes: int) -> Any:
        return monte_carlo.MonteCarlo(monte_carlo.blank_episodes(table, lanes, self.first_visit))


class DynaQ(TabularAgent):
    """Q-learning that also learns a model, and practises in it. The model is `run.model`."""

    rule_bytes_a_pair: ClassVar[int] = 20

    planning_steps: int = setting(5, whole(0, 100_000), "simulated updates after each real step")

    def rule(self, table: Table, lanes: int) -> Any:
        return planning.DynaQ(planning.blank_tally(table), self.planning_steps)

    def updates(self, rule: Any, steps: int) -> int:
        return steps + int(rule.tally.sizes[2])


class PrioritizedSweeping(TabularAgent):
    """Learns a model, `run.model`, and backs up first where values would change most."""

    rule_bytes_a_pair: ClassVar[int] = 52

    learning_rate: Real = setting(None, optional(scheduled(fraction)), "α; none: 1")
    planning_steps: int = setting(5, whole(1, 100_000), "the most backups after each real step")
    threshold: float = setting(
        1e-9, not_negative, "ignore changes below this share of an entry's own value"
    )

    def rule(self, table: Table, lanes: int) -> Any:
        tally, queue = planning.blank_tally(table), blank_heap(table.q.size)
        caches = table.q.max(axis=1), table.q.flatten()
        return planning.PrioritizedSweeping(
            tally, self.planning_steps, self.threshold, queue, *caches
        )

    def updates(self, rule: Any, steps: int) -> int:
        return int(rule.tally.sizes[2])
