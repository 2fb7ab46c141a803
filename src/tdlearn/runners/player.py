"""The Python loop between environments and a tabular `Stepper`."""

from typing import Any

import numpy as np

from tdlearn import interrupts
from tdlearn.environments.pool import Copy, Seen
from tdlearn.environments.source import Source
from tdlearn.seeds import Stream, entropy, reset_seeds, resumed_seeds
from tdlearn.spaces.task import Task
from tdlearn.tabular.core import NO_ACTION
from tdlearn.tabular.stepper import Stepper

_FEWEST_PROBES, _MOST_PROBES = 200, 5000


class Player:
    """One plain environment is stepped directly, since batching would cost more than learning."""

    def __init__(self, source: Source, task: Task, workers: int) -> None:
        self._task, self._space = task, source.observation_space
        self._pool = source.stepped_pool(task.num_envs, workers)
        self._one: Copy | None = None

    def at_random(self, steps: int, seed: int) -> list[Any]:
        """Observations from random play, which is not learned from."""
        task, rng = self._task, np.random.default_rng(entropy(seed, Stream.PROBE))
        observations: list[Any] = []
        seen = self._pool.reset(reset_seeds(seed, Stream.PROBE, task.num_envs))
        while len(observations) < min(max(steps, _FEWEST_PROBES), _MOST_PROBES):
            observations += [observation for observation, _ in seen.each(self._space)]
            seen = self._pool.step(task.random_actions(*seen, task.num_envs, rng)).current
        return observations

    def start(self, stepper: Stepper, seed: int) -> None:
        self._place(
            stepper, self._pool.reset(reset_seeds(seed, Stream.ENVIRONMENT, len(stepper.lanes)))
        )

    def saved(self) -> Any:
        return self._pool.saved()

    def load(self, stepper: Stepper, saved: Any, seed: int) -> None:
        if saved is None:
            for lane in stepper.lanes:
                stepper.cut(lane)
            seen = self._pool.reset(resumed_seeds(seed, stepper.steps, len(stepper.lanes)))
        else:
            seen = self._pool.restore(saved)
        self._place(stepper, seen)

    def _place(self, stepper: Stepper, seen: Seen) -> None:
        for lane, shown in zip(stepper.lanes, seen.each(self._space), strict=True):
            stepper.place(lane, *shown)
        self._one = self._pool.only_copy()

    def play(self, stepper: Stepper, steps: int) -> None:
        """Take at least `steps` steps."""
        if self._one is None:
            until = stepper.steps + steps
            while stepper.steps < until:
                interrupts.check()
                self._step_all(stepper)
            return
        lane = stepper.lanes[0]
        step = self._one.step
        advance = stepper.advance
        first = self._task.actions.start
        for _ in range(steps):
            if interrupts.pending:
                interrupts.check()
            observation, mask, reward, terminated, truncated, _, _ = step(
                lane.action + first, False
            )
            if advance(lane, observation, mask, reward, terminated, truncated):
                stepper.place(lane, *self._one.reset())

    def _step_all(self, stepper: Stepper) -> None:
        first = self._task.actions.start
        step = self._pool.step([lane.action + first for lane in stepper.lanes])
        outcomes = zip(
            stepper.lanes,
            step.reached.each(self._space),
            step.current.each(self._space),
            strict=True,
        )
        for i, (lane, reached, current) in enumerate(outcomes):
            filler = step.valid is not None and not step.valid[i]
            flags = bool(step.terminated[i]), bool(step.truncated[i])
            if filler:
                lane.action = NO_ACTION
            if filler or stepper.advance(lane, *reached, float(step.rewards[i]), *flags):
                stepper.place(lane, *current)
