"""Finding the raw returns and lengths of training episodes."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from tdlearn.checkpoints import Saved
from tdlearn.episodes import NO_EPISODES, Episodes, blank_totals, merged
from tdlearn.spaces.task import Block


class EpisodeCounter:
    """Counts episodes in rewards that arrive a stretch at a time."""

    def __init__(self, num_envs: int) -> None:
        self.unfinished = np.zeros((2, num_envs))

    def count(
        self, rewards: np.ndarray, ended: np.ndarray, terminated: np.ndarray, valid: np.ndarray
    ) -> np.ndarray:
        """A row of the fields of `Episodes` for each block, from (block, time, environment)."""
        blocks, length, num_envs = rewards.shape
        times = blocks * length
        # With one spare step that ends every episode, environments can be laid end to end.
        amounts = np.zeros((2, num_envs, times + 1))
        amounts[0, :, :times] = (rewards * valid).reshape(times, num_envs).T
        amounts[1, :, :times] = valid.reshape(times, num_envs).T
        amounts[:, :, 0] += self.unfinished
        ends = np.ones((num_envs, times + 1), bool)
        ends[:, :times] = ended.reshape(times, num_envs).T

        last_steps = np.flatnonzero(ends)
        sums = np.add.reduceat(amounts.reshape(2, -1), np.r_[0, last_steps[:-1] + 1], axis=1)
        env, time = np.divmod(last_steps, times + 1)
        finished = time < times
        self.unfinished = sums[:, ~finished]
        env, time, (returns, lengths) = env[finished], time[finished], sums[:, finished]
        block, totals = time // length, blank_totals(blocks)
        terminations = terminated.reshape(times, num_envs)[time, env]
        for column, each in enumerate([None, returns, lengths, lengths**2, terminations]):
            totals[:, column] = np.bincount(block, each, blocks)
        np.minimum.at(totals[:, 5], block, returns)
        np.maximum.at(totals[:, 6], block, returns)
        return totals


class BlockEpisodes:
    """Counts them in a learner's blocks, which a checkpoint may cut in two."""

    def __init__(self, num_envs: int) -> None:
        self.real: list[tuple[Any, Any, Any]] = []
        """For each step of this block, its real rewards, endings and terminations, if
        the agent was shown others."""
        self._counter = EpisodeCounter(num_envs)
        self._blocks: list[np.ndarray] = []
        # Steps of this block that an earlier launch has counted, and the episodes that they ended.
        self._counted, self._early = 0, np.array(NO_EPISODES)

    def add(self, block: Block) -> None:
        self._blocks.append(self._outcomes(block))
        self.real, self._counted = [], 0

    def take(self) -> Episodes:
        """The episodes of each block that was added since the last call."""
        totals = _count(self._counter, self._blocks)
        totals[0] = merged(totals[0], self._early)
        self._blocks, self._early = [], np.array(NO_EPISODES)
        return Episodes(*totals.T)

    def saved(self, unfinished_block: Block) -> Saved:
        counter, early = copy.deepcopy(self._counter), self._early
        if len(unfinished_block.reward):
            early = merged(early, _count(counter, [self._outcomes(unfinished_block)])[0])
        return {"early": early, "unfinished": counter.unfinished}

    def load(self, saved: Saved, time: int, episodes_go_on: bool) -> None:
        self._counted, self._early = time, saved["early"]
        if episodes_go_on:
            self._counter.unfinished = saved["unfinished"]

    def _outcomes(self, block: Block) -> np.ndarray:
        """The real rewards, endings, terminations and valid steps, each (time, environment)."""
        outcomes = np.array([block.reward, block.ended, block.terminated, block.valid])
        outcomes[:, : self._counted] = 0
        if self.real:
            outcomes[:3, self._counted :] = np.swapaxes(self.real, 0, 1)
        return outcomes


def _count(counter: EpisodeCounter, outcomes: Sequence[np.ndarray]) -> np.ndarray:
    rewards, ended, terminated, valid = np.stack(outcomes, axis=1)
    return counter.count(rewards, ended > 0, terminated, valid)
