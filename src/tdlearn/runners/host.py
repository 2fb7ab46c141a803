"""The host runner: a Python loop between a pool of environments and a `Learner`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdlearn import interrupts
from tdlearn.agents.base import Agent
from tdlearn.checkpoints import Saved
from tdlearn.environments.source import Source
from tdlearn.policies.base import Policy
from tdlearn.runners.base import EpisodeCounter, HeadStart, Stretch
from tdlearn.runners.network_learner import NetworkLearner
from tdlearn.seeds import Stream, reset_seeds, resumed_seeds
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.task import Block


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
        self._labels, self._seed = source.model and source.model.labels, seed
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
        self._episodes = EpisodeCounter(pool.size)
        self._real: list[tuple[Any, Any]] = []  # Where the block has other rewards and endings.
        self._done: list[tuple[int, dict[str, Any], np.ndarray]] = []
        # Steps of this block that an earlier launch has counted, and the episodes that they ended.
        self._counted, self._early = 0, np.zeros(3)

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
            self._done.append((learner.steps, learner.metrics, self._outcomes(learner.block)))
            self.steps, self._real, self._counted = learner.steps, [], 0
        return self._taken_blocks()

    def leftover(self) -> Stretch | None:
        return self._taken_blocks() if self._done else None

    def saved(self) -> Saved | None:
        if not self._learner.sound:
            return None
        episodes, early = copy.deepcopy(self._episodes), self._early
        if self._learner.time:
            early = early + np.ravel(
                episodes.count(*_columns([self._outcomes(self._learner.unfinished_block)]))
            )
        counts = {"steps": self.steps, "early": early, "unfinished": episodes.unfinished}
        return counts | {"learner": self._learner.saved(), "world": self._pool.saved()}

    def load(self, saved: Saved) -> None:
        learner, size = self._learner, self._pool.size
        learner.load(saved["learner"])
        self.steps, self._counted, self._early = saved["steps"], learner.time, saved["early"]
        if saved["world"] is None:
            self._current = self._pool.reset(resumed_seeds(self._seed, learner.steps, size))
        else:
            self._current = self._pool.restore(saved["world"])
            self._episodes.unfinished = saved["unfinished"]
        learner.cut(np.full(size, saved["world"] is None and learner.steps > 0))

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
                self._real.append((step.rewards, step.terminated | step.truncated))
            self._current = step.current

    def _outcomes(self, block: Block) -> np.ndarray:
        """The real rewards, the endings, and which steps count: (3, time, environment)."""
        outcomes = np.array([block.reward, block.ended, block.valid])
        outcomes[:, : self._counted] = 0
        if self._real:
            outcomes[:2, self._counted :] = np.swapaxes(self._real, 0, 1)
        return outcomes

    def _taken_blocks(self) -> Stretch:
        (steps, metrics, outcomes), self._done = zip(*self._done, strict=True), []
        episodes = np.array(self._episodes.count(*_columns(outcomes)), float)
        episodes[:, 0] += self._early
        self._early = np.zeros(3)
        columns = {name: np.array([row[name] for row in metrics]) for name in metrics[0]}
        return Stretch(np.array(steps), episodes[0], episodes[1], episodes[2], columns)


def _columns(outcomes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rewards, ended, valid = np.stack(outcomes, axis=1)
    return rewards, ended > 0, valid


def _pool_form(actions: Actions) -> Callable[[Any], Sequence[Any]]:
    if not actions.is_discrete:
        return actions.each
    # In the space's own type, which Gymnasium checks in half the time of a Python int.
    dtype = actions.space.dtype
    return lambda batch: batch.astype(dtype, copy=False)
