"""Playing a run's evaluation episodes, within a budget of steps."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tdlearn.environments.source import Source
from tdlearn.policies.base import Policy
from tdlearn.policies.table_policy import TablePolicy
from tdlearn.seeds import Stream, reset_seeds
from tdlearn.training.choosers import chooser
from tdlearn.training.evaluation import DEFAULT_CAP, Arena, default_cap
from tdlearn.training.options import Options
from tdlearn.training.scores import Evaluation

LEAST_CAP = 1000
COMPILED_EPISODES = 24
_COMPILED_STEPS_FOR_ONE = 8  # A compiled step costs less than this share of one in Python.
_STEPS_WORTH_COMPILING = 100_000  # Scoring a run this long in Python takes as long as compiling.


class Entrant(NamedTuple):
    """A policy, and how it is played."""

    policy: Policy
    sample: bool
    cap: float = math.inf
    """Cuts its episodes shorter than the run's own cap does."""


class Referee:
    """Plays episodes on the evaluation environment, and counts the steps that they take."""

    def __init__(self, source: Source, options: Options) -> None:
        # Where no limit is known, a policy that is stuck must not eat the whole budget.
        cap = min(DEFAULT_CAP, max(options.steps // 4, LEAST_CAP))
        self._cap = default_cap(source, DEFAULT_CAP if options.eval_episodes else cap)
        self._arena = Arena(source, options.workers if source.fits_workers else 1, self._cap)
        self._source, self._seed = source, options.seed
        # A twin may rank snapshots, but only Gymnasium's environment can say that a goal is met.
        self._may_compile = options.steps >= _STEPS_WORTH_COMPILING and options.stop_at is None
        self.has_time_limit = source.limit is not None
        self.used = 0
        """The cost of all episodes so far, in steps that are taken in Python."""
        self.played = 0
        """The steps that they really took."""
        self.longest = 0
        """The cost of the longest of them."""

    def play(
        self,
        entrants: Sequence[Entrant],
        stream: Stream,
        until: float,
        wanted: Callable[..., int],
        least: int = 1,
        so_far: Sequence[Evaluation] = (),
    ) -> list[Evaluation]:
        """Play the same episodes with each entrant, and give an evaluation of each.

        Args:
            entrants: Who plays.
            stream: Decides the episodes.
            until: No episode starts that could take `used` past this, except the first `least`.
            wanted: Given the evaluations so far, how many episodes they should have in all.
            least: The episodes of the first wave.
            so_far: Evaluations on the first episodes of `stream`, to go on from.
        """
        results = list(so_far) or self._wave(entrants, stream, 0, least)
        # A started episode is always finished, or short ones would be over-counted. So play in
        # growing waves, each sized for the case that all its episodes are as long as any so far.
        while True:
            done = len(results[0].returns)
            # The longest episodes are those of a greedy policy that is stuck in a loop.
            cost = sum(
                min(self.longest, 3 * int(one.lengths.max())) if one.sampled else self.longest
                for one in results
            )
            size = int(min(wanted(*results) - done, 8 * done, (until - self.used) / cost))
            if size < 1:
                return results
            more = self._wave(entrants, stream, done, size)
            results = [Evaluation.joined(list(pair)) for pair in zip(results, more, strict=True)]

    def is_compiled(self, policy: Policy) -> bool:
        """Whether all but the policy's final score are played in compiled calls."""
        return not isinstance(policy, TablePolicy) and self._compiled is not None

    def _wave(
        self, entrants: Sequence[Entrant], stream: Stream, first: int, count: int
    ) -> list[Evaluation]:
        seeds = reset_seeds(self._seed, stream, first + count)[first:]
        return [self._episodes(one, seeds, stream is not Stream.FINAL_SCORE) for one in entrants]

    def _episodes(self, entrant: Entrant, seeds: list[int], may_compile: bool) -> Evaluation:
        (policy, sample, cap), played = entrant, None
        if may_compile and self.is_compiled(policy):
            played = self._compiled.play(policy, seeds, int(min(cap, self._cap)), sample)
        steps_for_one = 1 if played is None else _COMPILED_STEPS_FOR_ONE
        played = played or self._arena.play(chooser(policy, self._source, sample), seeds, cap)
        self.played += int(played.lengths.sum())
        self.used += -(-int(played.lengths.sum()) // steps_for_one)
        self.longest = max(self.longest, -(-int(played.lengths.max()) // steps_for_one))
        return dataclasses.replace(played, sampled=sample, training_returns=policy.training_returns)

    @cached_property
    def _compiled(self) -> Any:
        if not (self._may_compile and (env := self._source.jax_env())):
            return None
        from tdlearn.training.compiled_arena import CompiledArena

        return CompiledArena(env, COMPILED_EPISODES, self._source.limit)
