"""A model's Bellman operators, on all cores, with the size of their rounding errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tdlearn import threads
from tdlearn.errors import ModelError
from tdlearn.models.outcomes import Outcomes, Rows
from tdlearn.solvers import banded, sweeps

UNIT_ROUNDOFF = 2.0**-53
_FETCH_WORK = 120  # Fetching a row out of turn takes as long as this many entries read in order.
_SAMPLED = 97


@dataclass
class Chain:
    """The Markov chain that a policy makes of a model. A terminal state has an empty row."""

    rows: Rows
    rewards: np.ndarray

    @cached_property
    def band(self) -> banded.Band | None:
        return banded.band(self.rows, len(self.rewards))


class Backup(NamedTuple):
    values: np.ndarray
    """Tv."""
    low: float
    """The least entry of Tv - v."""
    high: float
    switches: int


class Bellman:
    """Holds the current greedy `policy`, and what is known of actions that cannot win."""

    def __init__(self, outcomes: Outcomes, discount: float) -> None:
        self.outcomes, self.discount = outcomes, discount
        self.rows, self.rewards = outcomes.rows, outcomes.mean_rewards
        self.states, actions = len(self.rewards), self.rewards.shape[1]
        self.entries = len(self.rows.probabilities) + self.rewards.size
        self.policy = np.empty(self.states, np.uint32)
        self._parts = threads.split(self.rows.starts[::actions])
        self.model = self.rows, self.rewards, discount
        self._beaten_until, best = np.empty(self.rewards.shape), np.empty(self.states)
        sweeps.first_backup(self.rewards, best, self.policy, self._beaten_until)
        self.of_zero = Backup(best, best.min(), best.max(), self.states)
        self._previous, self._drift = np.zeros(self.states), 0.0
        # The latest chain that was asked for, and its actions. At first, no action matches.
        self._chain = Chain(self.rows, best)
        self._in_chain = np.full(self.states, actions, np.uint32)
        self.backups = 1

    @cached_property
    def band(self) -> banded.Band | None:
        """Of the whole model."""
        return banded.band(self.rows, self.states)

    def arithmetic_error(self, size: float) -> float:
        """Bounds the rounding in one backup among values up to `size`.

        A sum of k products errs by at most k units of roundoff. So does a mean reward, and a
        reward that can be the best is at most twice `size`.
        """
        outcomes = self.outcomes
        in_means = 0 if outcomes.entry_rewards is None else 2 * size + outcomes.cancellation
        return (outcomes.longest_row + 4) * UNIT_ROUNDOFF * (size + in_means)

    def rounding(self, size: float) -> float:
        """Like `arithmetic_error`, allowing too for rows that do not sum to exactly 1."""
        return self.arithmetic_error(size) + (self.outcomes.longest_row + 4) * UNIT_ROUNDOFF * size

    @cached_property
    def row_sum_error(self) -> float:
        """How far from 1 the rows really sum. Finding out takes a pass over the model."""
        return sweeps.row_sum_error(self.rows)

    def backup(self, values: np.ndarray, keep_within: float = 0.0) -> Backup:
        """Apply T, and make `policy` greedy for `values`, which must not be changed afterwards."""
        moved, size = sweeps.movement(values, self._previous)
        if not size < 1e300:
            raise ModelError("The values overflow float64. State the rewards in larger units.")
        margin = 4 * (self.rounding(size + moved) + UNIT_ROUNDOFF * self._drift)
        self._previous, self._drift = values, self._drift + moved + margin
        result = np.empty(self.states)
        rivals = (self._beaten_until[::_SAMPLED] <= self._drift).sum(axis=1).mean() - 1
        skips = bool(rivals * _FETCH_WORK < self.entries / self.states)
        known = self._chain.rows, self._in_chain, self._beaten_until, self._drift, skips
        arguments = values, result, self.policy, *known, keep_within
        self.backups += 1
        lows, highs, switches = zip(
            *threads.each(sweeps.backup, self._parts, *self.model, *arguments), strict=True
        )
        return Backup(result, min(lows), max(highs), sum(switches))

    def gauss_seidel(self, values: np.ndarray, keep_within: float, alone: bool = False) -> float:
        """Two sweeps that raise `values` in place. Gives the largest rise in the second."""
        parts = [(0, self.states)] if alone else self._parts
        # Each thread has its own copy, so that the result does not depend on their timing.
        copies = [values, *(values.copy() for _ in parts[1:])]
        jobs = [(copy, *part) for copy, part in zip(copies, parts, strict=True)]
        rises = threads.each(sweeps.gauss_seidel, jobs, *self.model, self.policy, keep_within)
        for copy, first, last in jobs[1:]:
            values[first:last] = copy[first:last]
        return max(rises)

    def chain(self) -> Chain:
        """The chain of the current policy."""
        if not (kept := self._in_chain == self.policy).all():
            self._chain = chain_of(self.outcomes, self.policy, self._chain, kept)
            self._in_chain = self.policy.copy()
        return self._chain


def chain_of(
    outcomes: Outcomes, policy: np.ndarray, earlier: Chain | None = None, kept: Any = None
) -> Chain:
    """The rows of `kept` states come from an `earlier` chain, where they lie close together."""
    starts, rewards = sweeps.chain_starts(outcomes.rows.starts, outcomes.mean_rewards, policy)
    rows = Rows(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1]))
    reused = (rows, np.zeros(len(policy), bool)) if earlier is None else (earlier.rows, kept)
    threads.each(sweeps.copy_chain, threads.split(starts), outcomes.rows, policy, *reused, rows)
    return Chain(rows, rewards)


def action_values(outcomes: Outcomes, discount: float, values: np.ndarray) -> np.ndarray:
    """r + γ P v for every pair, with -inf for those that are not allowed."""
    rows, q = outcomes.rows, np.empty(outcomes.mean_rewards.shape)
    parts = threads.split(rows.starts[:: outcomes.mean_rewards.shape[1]])
    threads.each(sweeps.action_values, parts, rows, outcomes.mean_rewards, discount, values, q)
    return q
