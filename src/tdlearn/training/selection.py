"""Scoring snapshots during a run, and keeping the best."""

import contextlib
import dataclasses
import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tdlearn.checkpoints import Saved
from tdlearn.environments.source import Source
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.policies.loading import restored
from tdlearn.policies.table_policy import TablePolicy
from tdlearn.seeds import Stream, entropy, reset_seeds
from tdlearn.training.choosers import check_fit, chooser
from tdlearn.training.evaluation import DEFAULT_CAP, Arena, default_cap
from tdlearn.training.options import Options
from tdlearn.training.scores import Evaluation

_SELECTION_SHARE = 0.7  # Of the training steps. The final score gets what is left.
_SELECTION_EPISODES, _FINAL_EPISODES = 24, 100
_SAMPLING_SHARE = 0.3  # Of a turn, for a policy that may do better sampled than greedy.
_LEAST_CAP = 1000
_STEPS_WORTH_COMPILING = 100_000  # Scoring a run this long in Python takes as long as compiling.


class Selector:
    """Chooses a run's policy. Unless told how many episodes to play, it keeps to a budget of as
    many steps as training takes, by playing fewer of them or by skipping a turn.
    """

    def __init__(self, source: Source, options: Options, workers: int) -> None:
        steps, episodes = options.steps, options.eval_episodes
        # Where no limit is known, a policy that is stuck must not eat the whole budget.
        cap = DEFAULT_CAP if episodes else min(DEFAULT_CAP, max(steps // 4, _LEAST_CAP))
        self._cap = default_cap(source, cap)
        self._arena = Arena(source, workers, self._cap)
        self._planned, self._seed, self._episodes = steps, options.seed, episodes
        self._source = source
        # A twin may rank snapshots, but only Gymnasium's environment can say that a goal is met.
        self._may_compile = steps >= _STEPS_WORTH_COMPILING and options.stop_at is None
        self._used = self._longest = 0
        self._spent = 0, 0  # The same two, leaving out a turn that was broken off.
        self.best_score = -math.inf
        self.best: Policy | None = None

    def has_time(self, steps: int) -> bool:
        """Is there budget for a turn now, beside the last turn and the final score?"""
        reserve = self._used + 4 * self._longest <= self._planned
        return bool(self._episodes) or (reserve and self._used < _SELECTION_SHARE * steps)

    def consider(self, policy: Policy, steps: int) -> float:
        """Score a snapshot. Every snapshot plays the same episodes, so luck largely cancels."""
        until = _SELECTION_SHARE * steps
        wanted, drawn, cap = self._episodes or _SELECTION_EPISODES, None, math.inf
        if policy.stochastic:
            share = self._used + _SAMPLING_SHARE * (until - self._used)
            drawn = self._play(policy, Stream.SELECTION, self._episodes or wanted // 2, share, True)
            if self._source.limit is None:
                # Where only chance leads out of a loop, greedy play would eat the whole budget.
                cap = max(_LEAST_CAP, 10 * int(drawn.lengths.max()))
        played = self._play(policy, Stream.SELECTION, wanted, until, False, cap)
        if drawn is not None and _clearly_better(drawn, played):
            policy.best_sampled, played = True, drawn
        self._spent = self._used, self._longest
        if played.mean >= self.best_score:
            self.best, self.best_score = policy, played.mean
        return played.mean

    def final_score(self, steps: int) -> Evaluation:
        """Score the best snapshot on episodes that played no part in choosing it."""
        assert self.best is not None
        wanted = self._episodes or _FINAL_EPISODES
        return self._play(self.best, Stream.FINAL_SCORE, wanted, steps, self.best.best_sampled)

    def saved(self) -> Saved:
        best = self.best and self.best.to_data()
        return {"spent": self._spent, "score": np.array(self.best_score), "best": best}

    def load(self, saved: Saved, agent: Any, path: Path) -> None:
        self._used, self._longest = self._spent = tuple(saved["spent"])
        if saved["best"]:
            header, tensors = saved["best"]
            self.best = restored(header, tensors, agent, path)
            self.best_score = float(saved["score"])

    def _play(
        self,
        policy: Policy,
        stream: Stream,
        wanted: int,
        until: float,
        sample: bool,
        cap: float = math.inf,
    ) -> Evaluation:
        """Up to `wanted` episodes, stopping before all evaluation so far takes `until` steps."""
        rng = np.random.default_rng(entropy(self._seed, stream, 4)) if sample else None
        seeds = reset_seeds(self._seed, stream, wanted)
        # A started episode is always finished, or short ones would be over-counted. So play in
        # growing waves, each sized for the case that all its episodes are as long as any so far.
        waves: list[Evaluation] = []
        done, size = 0, self._episodes or 1
        while size > 0:
            waves.append(self._wave(policy, stream, seeds[done : done + size], cap, rng))
            lengths = waves[-1].lengths
            done, self._used = done + size, self._used + int(lengths.sum())
            self._longest = max(self._longest, int(lengths.max()))
            likely = max(int(wave.lengths.max()) for wave in waves) * 3 if sample else math.inf
            size = min(
                wanted - done, 8 * done, int((until - self._used) // min(self._longest, likely))
            )
        return dataclasses.replace(Evaluation.joined(waves), sampled=sample)

    def _wave(
        self, policy: Policy, stream: Stream, seeds: list[int], cap: float, rng: Any
    ) -> Evaluation:
        played = None
        if stream is Stream.SELECTION and not isinstance(policy, TablePolicy) and self._compiled:
            played = self._compiled.play(policy, seeds, int(min(cap, self._cap)), rng)
        return played or self._arena.play(chooser(policy, self._source, rng), seeds, cap)

    @cached_property
    def _compiled(self) -> Any:
        if not (self._may_compile and (env := self._source.jax_env())):
            return None
        from tdlearn.training.compiled_arena import CompiledArena

        return CompiledArena(env, _SELECTION_EPISODES, self._source.limit)


def _clearly_better(drawn: Evaluation, greedy: Evaluation) -> bool:
    """Greedy play is what `act` does by default, so sampling must win by two standard errors."""
    spread = max(one.returns.std(ddof=len(one.returns) > 1) for one in (drawn, greedy))
    error = spread * math.sqrt(1 / len(drawn.returns) + 1 / len(greedy.returns))
    return drawn.mean - greedy.mean > 2 * error


def selector_for(
    source: Source, eval_env: Any, options: Options, stack: contextlib.ExitStack
) -> Selector | None:
    """None if the run evaluates nothing. `stack` closes whatever is made of `eval_env`."""
    if options.evaluations == 0 or (eval_env is None and not source.copyable):
        if options.stop_at is None:
            return None
        fix = "Pass eval_env, or a class or function that makes the environment."
        fix = "Raise evaluations above 0." if options.evaluations == 0 else fix
        raise SettingError(f"stop_at needs scores, but this run evaluates nothing. {fix}")
    judged_on = source
    if eval_env is not None:
        judged_on = stack.enter_context(Source(eval_env, options.max_episode_steps, source.memory))
        check_fit(source.observation_space, source.action_space, judged_on)
        if judged_on.shares_object_with(source):
            raise SettingError(
                "eval_env is the very object that is trained on, so evaluating would break off "
                "training episodes. Pass a second one."
            )
    workers = options.workers if judged_on.fits_workers else 1
    return Selector(judged_on, options, workers)
