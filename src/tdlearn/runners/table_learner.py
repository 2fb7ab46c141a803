"""The `Learner` of a tabular agent."""

import dataclasses
from typing import Any

from tdlearn.checkpoints import Saved
from tdlearn.episodes import Episodes
from tdlearn.policies.base import Policy
from tdlearn.runners.learner import Learner, Transition
from tdlearn.seeds import Stream, entropy
from tdlearn.spaces.binning import choose_cells
from tdlearn.tabular.stepper import BLOCK_STEPS, Stepper

_NOTHING = object()


class TableLearner(Learner):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        agent, task = self.agent, self._task
        self._cells = choose_cells(task.observations.space, agent.bins, agent.bounds, None)
        rule, table, _ = agent.start(task, self._cells, entropy(self._seed, Stream.AGENT))
        self._stepper = Stepper(rule, table, task, self._cells, agent.settings_at)
        self._lane, self._acted_on = self._stepper.lanes[0], _NOTHING
        self.steps = self.updates = 0
        self._restored = False

    @property
    def policy(self) -> Policy:
        task = dataclasses.replace(self._task, masked=self._stepper.masked)
        return self.agent.policy(task, self._cells, self._stepper.table, self.steps)

    def act(self, observation: Any, mask: Any = None) -> Any:
        self._cut_if_moved(observation)
        self._stepper.place(self._lane, observation, mask)
        self._acted_on = observation
        return self._task.actions.to_env(self._lane.action)

    def record(self, step: Transition) -> None:
        lane, ending = self._lane, (step.terminated, step.truncated)
        if step.observation is not self._acted_on:
            self._cut_if_moved(step.observation)
            lane.state = self._cells.row(step.observation)
        (lane.action,) = self._task.actions.from_env([step.action]).tolist()
        self._stepper.advance(lane, step.next_observation, step.next_mask, step.reward, *ending)
        self._acted_on, self.steps = _NOTHING, self._stepper.steps
        self.updates = self.agent.updates(self._stepper.rule, self.steps)
        if self.horizon and self.steps % BLOCK_STEPS == 0:
            self._note_episodes(Episodes(*self._stepper.take_totals()))

    def set_discount(self, discount: float) -> None:
        super().set_discount(discount)
        self._stepper.follow(self.agent.settings_at)

    def saved(self) -> Saved:
        return self._stepper.saved()

    def load(self, saved: Saved) -> None:
        old = self._stepper
        self._stepper = Stepper(
            old.rule, old.table, self._task, self._cells, self.agent.settings_at
        )
        self._stepper.load(saved)
        self._lane, self._acted_on, self._restored = self._stepper.lanes[0], _NOTHING, True
        self.steps = self._stepper.steps
        self.updates = self.agent.updates(self._stepper.rule, self.steps)

    def _cut_if_moved(self, observation: Any) -> None:
        if self._restored and self._cells.row(observation) != self._lane.state:
            self._stepper.cut(self._lane)
        self._restored = False
