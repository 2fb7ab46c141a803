"""Feeding a rule one step at a time, from Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tdlearn.checkpoints import Saved
from tdlearn.episodes import NO_EPISODES, add_episode
from tdlearn.errors import LARGEST_REWARD, NO_ALLOWED_ACTION, SpaceError, bad_reward, fault_at
from tdlearn.spaces import nesting
from tdlearn.spaces.cells import Cells
from tdlearn.spaces.log import Log
from tdlearn.spaces.masks import MASK_KEY
from tdlearn.spaces.task import Task
from tdlearn.tabular import loops, saving
from tdlearn.tabular.core import NO_ACTION, Rates, Table, horizon
from tdlearn.tabular.planning import with_room

BLOCK_STEPS = 100
"""Schedules move on once in this many steps."""
_BLOCKS_AHEAD = 100


class Lane:
    """Where one environment stands."""

    __slots__ = ("action", "age", "earned", "number", "state", "taken")

    def __init__(self, number: int) -> None:
        self.number, self.state, self.action = number, 0, NO_ACTION
        self.age, self.earned, self.taken = 0, 0.0, 0


class Stepper:
    """`settings_at(steps)` gives rows of (discount, epsilon, learning rate)."""

    def __init__(
        self,
        rule: Any,
        table: Table,
        task: Task,
        cells: Cells,
        settings_at: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.rule, self.table, self._task = rule, table, task
        self.lanes = [Lane(number) for number in range(task.num_envs)]
        self.masked = task.mask_in_observation
        self.steps = self._terminations = 0
        self._totals = list(NO_EPISODES)
        self._find, self._settings_at = cells.finder(), settings_at
        self._seen_masks: dict[int, bytes] = {}
        self._coming: list[list[float]] = []
        self._start_block()
        state = self.rule, table, self._rates
        self._first_action = loops.direct(loops.first_action, *state, 0)
        self._one_step = loops.direct(loops.one_step, *state, 0, 0, 0, 0.0, 0, False, False)

    def place(self, lane: Lane, observation: Any, mask: Any) -> None:
        """Put a lane at an observation, keeping any action that was already chosen for it."""
        state = self._see(lane, observation, mask, 0, terminated=False)
        if (
            lane.action == NO_ACTION
            or lane.state != state
            or not self.table.allowed[state, lane.action]
        ):
            lane.state = state
            lane.action = self._first_action(self.rule, self.table, self._rates, state)
        if lane.action == NO_ACTION:
            raise fault_at(lane.number, lane.taken, NO_ALLOWED_ACTION)

    def advance(
        self,
        lane: Lane,
        observation: Any,
        mask: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
    ) -> bool:
        """Learn from the lane's action, and choose its next. Returns whether the episode ended."""
        if not -LARGEST_REWARD <= reward <= LARGEST_REWARD:
            raise fault_at(lane.number, lane.taken + 1, bad_reward(reward))
        reached, ended = self._see(lane, observation, mask, 1, terminated), terminated or truncated
        lane.action = self._one_step(
            self.rule,
            self.table,
            self._rates,
            lane.number,
            lane.state,
            lane.action,
            reward,
            reached,
            terminated,
            ended,
        )
        lane.state = reached
        lane.age += 1
        lane.taken += 1
        lane.earned += reward
        self.steps += 1
        if ended:
            add_episode(self._totals, lane.earned, lane.age, terminated)
            self._terminations += terminated
            lane.age, lane.earned = 0, 0.0
        if self.steps % BLOCK_STEPS == 0:
            self._start_block()
        if lane.action == NO_ACTION and not ended:
            raise fault_at(lane.number, lane.taken, NO_ALLOWED_ACTION)
        return ended

    def take_totals(self) -> list[float]:
        """The fields of `Episodes`, for those that have ended since the last call."""
        totals, self._totals = self._totals, list(NO_EPISODES)
        return totals

    def follow(self, settings_at: Callable[[np.ndarray], np.ndarray]) -> None:
        """Take other settings, from the next block that begins."""
        self._settings_at, self._coming = settings_at, []

    def cut(self, lane: Lane) -> None:
        """Take the lane's episode for truncated where it stands."""
        if hasattr(self.rule, "cut"):
            self.rule.cut(self.table, self._rates, lane.number, lane.state)
        lane.action, lane.age, lane.earned = NO_ACTION, 0, 0.0

    def study(self, log: Log) -> None:
        """Learn from logged transitions, in order."""
        lane, actions = self.lanes[0], self._task.actions.from_env(log.actions).tolist()
        for row, (action, reward) in enumerate(zip(actions, log.rewards.tolist(), strict=True)):
            lane.state = self._find(nesting.row(log.space, log.observations, row))
            lane.action = action
            after = nesting.row(log.space, log.next_observations, row)
            mask = None if log.next_masks is None else log.next_masks[row]
            self.advance(lane, after, mask, reward, bool(log.terminated[row]), bool(log.ended[row]))

    def saved(self) -> Saved:
        return {
            "rule": saving.saved(self.rule),
            "table": saving.saved(self.table),
            "lanes": [[getattr(lane, name) for name in Lane.__slots__] for lane in self.lanes],
            "counts": [self.steps, self._terminations, self.masked, np.array(self._totals)],
            "rates": list(self._rates),
        }

    def load(self, saved: Saved) -> None:
        self.rule = saving.restored(self.rule, saved["rule"])
        self.table = saving.restored(self.table, saved["table"])
        for lane, values in zip(self.lanes, saved["lanes"], strict=True):
            for name, value in zip(Lane.__slots__, values, strict=True):
                setattr(lane, name, value)
        self.steps, self._terminations, self.masked, totals = saved["counts"]
        self._totals = totals.tolist()
        self._rates, self._coming, self._seen_masks = Rates(*saved["rates"]), [], {}

    def _start_block(self) -> None:
        if not self._coming:
            steps = self.steps + BLOCK_STEPS * np.arange(_BLOCKS_AHEAD)
            self._coming = self._settings_at(steps)[::-1].tolist()
        discount, epsilon, learning_rate = self._coming.pop()
        ahead = horizon(discount, self.steps, self._terminations)
        self._rates = Rates(discount, epsilon, learning_rate, float(ahead))
        self.rule = with_room(self.rule, BLOCK_STEPS)

    def _see(self, lane: Lane, observation: Any, mask: Any, ahead: int, terminated: bool) -> int:
        try:
            state = self._find(observation)
            if (self.masked or mask is not None) and not terminated:
                # Checking a mask takes longer than learning, and a state's seldom changes.
                plain = type(mask) is np.ndarray and not self._task.mask_in_observation
                key = mask.tobytes() if plain else self._mask_key(observation, mask)
                if self._seen_masks.get(state) != key:
                    self._note_mask(state, observation, mask)
                    self._seen_masks[state] = key
        except SpaceError as error:
            raise fault_at(lane.number, lane.taken + ahead, str(error)) from None
        return state

    def _mask_key(self, observation: Any, mask: Any) -> bytes:
        own = observation.get(MASK_KEY) if self._task.mask_in_observation else None
        if mask is None and own is None:
            raise SpaceError("there is no action mask, though there was before")
        return b"".join(np.asarray(one).tobytes() for one in (own, mask) if one is not None)

    def _note_mask(self, state: int, observation: Any, mask: Any) -> None:
        task, self.masked = self._task, True
        batch = {MASK_KEY: [observation[MASK_KEY]]} if task.mask_in_observation else None
        masks: Any = task.masks(batch, None if mask is None else [mask])
        self.table.allowed[state] = masks[0]
