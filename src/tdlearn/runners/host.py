"""The host runner: a Python loop between a pool of environments and a `Learner`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdlearn import interrupts
from tdlearn.agents.base import Agent
from tdlearn.checkpoints import Saved
from tdlearn.environments.source import Source
from tdlearn.policies.base import Policy
from tdlearn.runners.base import HeadStart, Stretch
from tdlearn.runners.episodes import BlockEpisodes
from tdlearn.runners.network_learner import NetworkLearner
from tdlearn.seeds import Stream, reset_seeds, resumed_seeds
from tdlearn.spaces.actions import Actions


class HostRunner:
    """Runs an agent on environments that are stepped in Python."""

    name = "host"

    def __init__(
        self,
        agent: Agent,
        source: Source,
        num_envs: int,
        workers: int,
        steps: int,
        seed: int,
        head_start: HeadStart,
    ) -> None:
        pool = self._pool = source.stepped_pool(num_envs, workers)
        self._labels, self._seed = source.model and source.labels, seed
        self._for_pool = _pool_form(Actions(source.action_space))
        self._current = pool.reset(reset_seeds(seed, Stream.ENVIRONMENT, pool.size))
        self._learner = NetworkLearner(
            agent,
            source.observation_space,
            source.action_space,
            steps=steps,
            seed=seed,
            num_envs=pool.size,
            masked=self._current.masks is not None,
            head_start=head_start,
        )
        self._block_length = agent.block_length(pool.size)
        self.block_steps, self.steps = self._block_length * pool.size, 0
        self._episodes = BlockEpisodes(pool.size)
        self._done: list[tuple[int, dict[str, Any]]] = []

    @property
    def state_bytes(self) -> int:
        return self._learner.state_bytes

    @property
    def policy(self) -> Policy:
        policy = self._learner.policy
        if self._labels:
            policy.labels = self._labels
        return policy

    def advance(self, blocks: int) -> Stretch:
        learner = self._learner
        for _ in range(blocks):
            self._finish_block()
            self._episodes.add(learner.block)
            self._done.append((learner.steps, learner.metrics))
            self.steps = learner.steps
        return self._taken_blocks()

    def set_discount(self, discount: float) -> None:
        self._learner.set_discount(discount)

    def leftover(self) -> Stretch | None:
        return self._taken_blocks() if self._done else None

    def saved(self) -> Saved | None:
        if not self._learner.sound:
            return None
        counts = {"steps": self.steps} | self._episodes.saved(self._learner.unfinished_block)
        return counts | {"learner": self._learner.saved(), "world": self._pool.saved()}

    def load(self, saved: Saved) -> None:
        learner, size, world = self._learner, self._pool.size, saved["world"]
        learner.load(saved["learner"])
        self.steps = saved["steps"]
        self._episodes.load(saved, learner.time, episodes_go_on=world is not None)
        if world is None:
            self._current = self._pool.reset(resumed_seeds(self._seed, learner.steps, size))
        else:
            self._current = self._pool.restore(world)
        learner.cut(np.full(size, world is None and learner.steps > 0))

    def _finish_block(self) -> None:
        learner, pool = self._learner, self._pool
        for _ in range(self._block_length - learner.time):
            if interrupts.pending:
                interrupts.check()
            current = self._current
            step = pool.step(self._for_pool(learner.act_batch(current.observations, current.masks)))
            rewards, terminated = step.lesson or (step.rewards, step.terminated)
            learner.observe_batch(
                current.observations,
                None,
                rewards,
                step.reached.observations,
                terminated=terminated,
                truncated=step.truncated,
                next_masks=step.reached.masks,
                valid=step.valid,
            )
            if step.lesson:
                ended = step.terminated | step.truncated
                self._episodes.real.append((step.rewards, ended, step.terminated))
            self._current = step.current

    def _taken_blocks(self) -> Stretch:
        (steps, metrics), self._done = zip(*self._done, strict=True), []
        columns = {name: np.array([row[name] for row in metrics]) for name in metrics[0]}
        return Stretch(np.array(steps), self._episodes.take(), columns)


def _pool_form(actions: Actions) -> Callable[[Any], Sequence[Any]]:
    if not actions.is_discrete:
        return actions.each
    # In the space's own type, which Gymnasium checks in half the time of a Python int.
    dtype = actions.space.dtype
    return lambda batch: batch.astype(dtype, copy=False)
