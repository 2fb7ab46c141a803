"""The runners for tabular agents: a compiled loop over a model, or a Python loop."""

import dataclasses
from typing import Any

import numpy as np

from tdlearn.agents.tabular import TabularAgent
from tdlearn.checkpoints import Saved
from tdlearn.environments.source import Source
from tdlearn.episodes import Episodes, blank_totals
from tdlearn.errors import SettingError
from tdlearn.models.mdp import MDP
from tdlearn.policies.table_policy import TablePolicy
from tdlearn.runners.base import NO_HEAD_START, HeadStart, Stretch, check_kind
from tdlearn.runners.player import Player
from tdlearn.seeds import Stream, entropy
from tdlearn.spaces.binning import choose_cells
from tdlearn.spaces.cells import Cells
from tdlearn.spaces.labels import Labels
from tdlearn.spaces.task import Task
from tdlearn.tabular import loops, saving
from tdlearn.tabular.core import Table
from tdlearn.tabular.counted import CountedModel
from tdlearn.tabular.planning import with_room
from tdlearn.tabular.stepper import BLOCK_STEPS, Stepper

_PROBE_SHARE = 0.05


class _TableRunner:
    block_steps = BLOCK_STEPS
    steps: int
    _rule: Any
    _table: Table

    def __init__(self, agent: TabularAgent, task: Task, cells: Cells, source: Source) -> None:
        self._agent, self._task, self._cells = agent, task, cells
        self._labels: Labels | None = source.model and source.labels
        self._in_costs = bool(source.model and source.model.in_costs)
        self._updates = 0

    @property
    def policy(self) -> TablePolicy:
        policy = self._agent.policy(self._task, self._cells, self._table, self.steps)
        policy.labels, policy.in_costs = self._labels, self._in_costs
        return policy

    def leftover(self) -> Stretch | None:
        return None

    def set_discount(self, discount: float) -> None:
        self._agent = self._agent.with_values({"discount": discount})

    def _first_state(self, seed: int, head_start: HeadStart) -> tuple[Any, Table]:
        agent, policy = self._agent, head_start.policy
        words = entropy(seed, Stream.AGENT)
        rule, table, self.state_bytes = agent.start(
            self._task, self._cells, words, policy and policy.q
        )
        if head_start.log is not None:
            # Schedules have not begun, so the whole log is learned at their first values.
            stepper = Stepper(
                rule, table, self._task, self._cells, lambda steps: agent.settings_at(0 * steps)
            )
            stepper.study(head_start.log)
            rule = stepper.rule
        return rule, table

    def learned_model(self) -> CountedModel | None:
        """The model that the agent has counted so far, if it counts one."""
        tally = getattr(self._rule, "tally", None)
        if tally is None:
            return None
        seen = tally.outcomes[1 : 1 + tally.sizes[0]].copy()
        discount = float(self._agent.settings_at(np.array([self.steps]))[0, 0])
        return CountedModel(seen, self.policy, discount)

    def _stretch(self, steps: np.ndarray, totals: np.ndarray) -> Stretch:
        made = self._agent.updates(self._rule, self.steps)
        # Only the total is counted, so it is spread evenly over the blocks.
        updates = np.diff((made - self._updates) * np.arange(len(steps) + 1) // len(steps))
        self._updates = made
        return Stretch(steps, Episodes(*totals.T), {"updates": updates})


class ModelRunner(_TableRunner):
    """Samples a finite model and learns from it, all inside one Numba loop."""

    name = "numba"

    def __init__(
        self,
        agent: TabularAgent,
        task: Task,
        source: Source,
        mdp: MDP,
        seed: int,
        head_start: HeadStart,
    ) -> None:
        super().__init__(agent, task, _cells(agent, source, head_start, None), source)
        self._rule, self._table = self._first_state(seed, head_start)
        if mdp.masks is not None:
            self._table.allowed[:] = mdp.masks | mdp.terminal[:, None]
        self._world = loops.simulator(mdp, source.limit, entropy(seed, Stream.ENVIRONMENT))
        self.steps = 0

    def advance(self, blocks: int) -> Stretch:
        before = self.steps + BLOCK_STEPS * np.arange(blocks)
        self._rule = with_room(self._rule, blocks * BLOCK_STEPS)
        totals = blank_totals(blocks)
        settings = self._agent.settings_at(before)
        loops.play(
            self._rule, self._table, self._world, settings, BLOCK_STEPS, loops.NO_LIMIT, totals
        )
        self.steps += blocks * BLOCK_STEPS
        return self._stretch(before + BLOCK_STEPS, totals)

    def saved(self) -> Saved:
        world = {name: getattr(self._world, name) for name in ("random", "position", "earned")}
        learned = {"rule": saving.saved(self._rule), "table": saving.saved(self._table)}
        return learned | {"world": world, "counts": [self.steps, self._updates]}

    def load(self, saved: Saved) -> None:
        self._rule = saving.restored(self._rule, saved["rule"])
        self._table = saving.restored(self._table, saved["table"])
        self._world = saving.restored(self._world, self._world._asdict() | saved["world"])
        self.steps, self._updates = saved["counts"]


class LoopRunner(_TableRunner):
    """Steps the user's own environment, and calls the compiled rule after each step."""

    name = "host"

    def __init__(
        self,
        agent: TabularAgent,
        task: Task,
        source: Source,
        steps: int,
        workers: int,
        seed: int,
        head_start: HeadStart,
    ) -> None:
        self._player = player = Player(source, task, workers)
        probe_steps = int(_PROBE_SHARE * steps)
        cells = _cells(agent, source, head_start, lambda: player.at_random(probe_steps, seed))
        super().__init__(agent, task, cells, source)
        self._stepper = Stepper(
            *self._first_state(seed, head_start), task, cells, agent.settings_at
        )
        player.start(self._stepper, seed)
        self._seed, self.steps = seed, 0
        self._rows: list[list[float]] = []

    @property
    def _rule(self) -> Any:
        return self._stepper.rule

    @property
    def _table(self) -> Table:  # type: ignore[override]
        return self._stepper.table

    @property
    def policy(self) -> TablePolicy:
        self._task = dataclasses.replace(self._task, masked=self._stepper.masked)
        return super().policy

    def advance(self, blocks: int) -> Stretch:
        stepper = self._stepper
        for _ in range(blocks):
            self._player.play(stepper, BLOCK_STEPS - stepper.steps % BLOCK_STEPS)
            self._rows.append([stepper.steps, *stepper.take_totals()])
            self.steps = stepper.steps
        return self._taken_rows()

    def set_discount(self, discount: float) -> None:
        super().set_discount(discount)
        self._stepper.follow(self._agent.settings_at)

    def leftover(self) -> Stretch | None:
        return self._taken_rows() if self._rows else None

    def saved(self) -> Saved:
        parts = {"stepper": self._stepper.saved(), "world": self._player.saved()}
        return parts | {"edges": self._cells.edges, "counts": [self.steps, self._updates]}

    def load(self, saved: Saved) -> None:
        # The bins came from play, which another launch need not repeat.
        agent, self._cells = self._agent, Cells(self._cells.space, saved["edges"])
        first = self._first_state(self._seed, NO_HEAD_START)
        self._stepper = Stepper(*first, self._task, self._cells, agent.settings_at)
        self._stepper.load(saved["stepper"])
        self._player.load(self._stepper, saved["world"], self._seed)
        self.steps, self._updates = saved["counts"]

    def _taken_rows(self) -> Stretch:
        columns, self._rows = np.array(self._rows), []
        return self._stretch(columns[:, 0].astype(np.int64), columns[:, 1:])


def _cells(agent: TabularAgent, source: Source, head_start: HeadStart, sample: Any) -> Cells:
    policy = head_start.policy
    if policy is None:
        return choose_cells(source.observation_space, agent.bins, agent.bounds, sample)
    check_kind(agent, policy, TablePolicy)
    cells = Cells(source.observation_space, policy.cells.edges)
    if cells.shape != policy.cells.shape:
        raise SettingError(
            f"start_from has a table of {policy.cells.shape}, but this one is {cells.shape}."
        )
    return cells
