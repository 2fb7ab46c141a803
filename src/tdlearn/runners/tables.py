"""The runners for tabular agents: a compiled loop over a model, or a Python loop."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tdlearn.agents.tabular import TabularAgent
from tdlearn.environments.source import Source
from tdlearn.models import estimating
from tdlearn.models.mdp import MDP
from tdlearn.policies.table_policy import TablePolicy
from tdlearn.runners.base import Stretch
from tdlearn.runners.player import Player
from tdlearn.seeds import Stream, entropy
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.binning import choose_cells
from tdlearn.spaces.cells import Cells
from tdlearn.spaces.labels import Labels
from tdlearn.spaces.task import Task
from tdlearn.tabular import loops
from tdlearn.tabular.core import Table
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
        self._labels: Labels | None = source.model and source.model.labels
        self._in_costs = bool(source.model and source.model.in_costs)
        self._updates = 0

    @property
    def policy(self) -> TablePolicy:
        policy = self._agent.policy(self._task, self._cells, self._table, self.steps)
        policy.labels, policy.in_costs = self._labels, self._in_costs
        return policy

    def learned_model(self) -> Callable[[], MDP] | None:
        """Builds the model that the agent has counted so far, if it counts one."""
        tally = getattr(self._rule, "tally", None)
        if tally is None:
            return None
        seen = tally.outcomes[1 : 1 + tally.sizes[0]].copy()
        discount = float(self._agent.settings_at(np.array([self.steps]))[0, 0])
        names = self._cells, self._task.actions, self._labels
        return functools.partial(_counted_model, seen, *names, self._in_costs, discount)

    def _stretch(self, steps: np.ndarray, totals: np.ndarray) -> Stretch:
        made = self._agent.updates(self._rule, self.steps)
        # Only the total is counted, so it is spread evenly over the blocks.
        updates = np.diff((made - self._updates) * np.arange(len(steps) + 1) // len(steps))
        self._updates = made
        episodes, returns, lengths = totals.T
        return Stretch(steps, episodes, returns, lengths, {"updates": updates})


def _counted_model(
    seen: np.ndarray,
    cells: Cells,
    actions: Actions,
    labels: Labels | None,
    in_costs: bool,
    discount: float,
) -> MDP:
    numbers = range(actions.start, actions.start + actions.count)
    names = [part.labels for part in labels] if labels else [cells.labels(), numbers]
    state, action = np.divmod(seen["pair"], actions.count)
    rewards = -seen["reward"] if in_costs else seen["reward"]
    counts = estimating.Counts(
        state, action, seen["reached"], rewards, seen["terminated"], seen["count"]
    )
    draft = estimating.draft(names[0], names[1], counts.without_loose(cells.count))
    draft.in_costs = in_costs
    return MDP.from_draft(draft, discount)


class ModelRunner(_TableRunner):
    """Samples a finite model and learns from it, all inside one Numba loop."""

    name = "numba"

    def __init__(
        self, agent: TabularAgent, task: Task, source: Source, mdp: MDP, seed: int
    ) -> None:
        cells = choose_cells(source.observation_space, agent.bins, agent.bounds, None)
        super().__init__(agent, task, cells, source)
        self._rule, self._table, self.state_bytes = agent.start(
            task, cells, entropy(seed, Stream.AGENT)
        )
        if mdp.masks is not None:
            self._table.allowed[:] = mdp.masks | mdp.terminal[:, None]
        self._world = loops.simulator(mdp, source.limit, entropy(seed, Stream.ENVIRONMENT))
        self.steps = 0

    def advance(self, blocks: int) -> Stretch:
        before = self.steps + BLOCK_STEPS * np.arange(blocks)
        self._rule, totals = with_room(self._rule, blocks * BLOCK_STEPS), np.zeros((blocks, 3))
        settings = self._agent.settings_at(before)
        loops.play(
            self._rule, self._table, self._world, settings, BLOCK_STEPS, loops.NO_LIMIT, totals
        )
        self.steps += blocks * BLOCK_STEPS
        return self._stretch(before + BLOCK_STEPS, totals)


class LoopRunner(_TableRunner):
    """Steps the user's own environment, and calls the compiled rule after each step."""

    name = "host"

    def __init__(
        self, agent: TabularAgent, task: Task, source: Source, steps: int, workers: int, seed: int
    ) -> None:
        self._player = player = Player(source, task, workers)
        probe_steps = int(_PROBE_SHARE * steps)
        space = source.observation_space
        cells = choose_cells(
            space, agent.bins, agent.bounds, lambda: player.at_random(probe_steps, seed)
        )
        super().__init__(agent, task, cells, source)
        rule, self._table, self.state_bytes = agent.start(task, cells, entropy(seed, Stream.AGENT))
        self._stepper = Stepper(rule, self._table, task, cells, agent.settings_at)
        player.start(self._stepper, seed)

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self._stepper.steps

    @property
    def _rule(self) -> Any:
        return self._stepper.rule

    @property
    def policy(self) -> TablePolicy:
        self._task = dataclasses.replace(self._task, masked=self._stepper.masked)
        return super().policy

    def advance(self, blocks: int) -> Stretch:
        stepper, rows = self._stepper, []
        for _ in range(blocks):
            stepper.totals = [0, 0.0, 0]
            self._player.play(stepper, BLOCK_STEPS - stepper.steps % BLOCK_STEPS)
            rows.append([stepper.steps, *stepper.totals])
        columns = np.array(rows)
        return self._stretch(columns[:, 0].astype(np.int64), columns[:, 1:])
