"""Choosing the policy that a run ships, and scoring it.

The best of many noisy scores belongs to the luckiest snapshot, which is often one that takes rare
risks. So scores during a run only nominate a snapshot. The last policy, played greedily, is shipped
unless the nominee or sampled play clearly beats it on fresh, paired episodes.
"""

import contextlib
import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from tdlearn.checkpoints import Saved
from tdlearn.environments.source import Source
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.policies.loading import restored
from tdlearn.seeds import Stream
from tdlearn.training.choosers import check_fit, check_labels
from tdlearn.training.intervals import student_interval
from tdlearn.training.options import Options
from tdlearn.training.referee import COMPILED_EPISODES, LEAST_CAP, Entrant, Referee
from tdlearn.training.scores import Evaluation
from tdlearn.training.tails import Tails

# Shares of the training steps.
_TURNS_SHARE, _SAMPLING_CONTEST_SHARE, _CONTESTS_SHARE, _FINAL_SHARE = 0.35, 0.15, 0.35, 0.3
_TURN_EPISODES, _FINAL_EPISODES, _MOST_EPISODES = 16, 100, 100_000
_CHEAP_STEPS = 4000  # Where episodes are short, a score or a contest plays at least this many.
_LEAST_PAIRS, _FIRST_LOOK, _PAIRS_TO_LEAD, _USUAL_PAIRS = 4, 8, 32, 256


class Selector:
    """Unless told how many episodes to play, it takes no more steps than training does."""

    def __init__(self, source: Source, options: Options) -> None:
        self._referee = Referee(source, options)
        self._planned, self._episodes, self._goal = (
            options.steps,
            options.eval_episodes,
            options.stop_at,
        )
        self._spent = [0, 0, 0]  # The referee's counts after the last turn that was not broken off.
        self._nominee: Policy | None = None
        self._nominee_score, self._nominee_steps = -math.inf, 0
        self._cap = math.inf  # On the episodes of a contest, from the last turn.

    def has_time(self, steps: int) -> bool:
        """Whether there is budget for a turn now, beside the last turn and the final score."""
        used, longest = self._referee.used, self._referee.longest
        has_reserve = used + 4 * longest <= self._planned
        return bool(self._episodes) or (has_reserve and used < _TURNS_SHARE * steps)

    def consider(self, policy: Policy, steps: int) -> float:
        """Score a snapshot. Every snapshot plays the same episodes, so luck largely cancels."""
        referee, until = self._referee, _TURNS_SHARE * steps
        drawn, cap = None, math.inf
        if policy.stochastic:
            drawn = self._turn(Entrant(policy, True), (referee.used + until) / 2)
            if not referee.has_time_limit:
                # Where only chance leads out of a loop, greedy play would eat the whole budget.
                cap = max(LEAST_CAP, 10 * int(drawn.lengths.max()))
        played, self._cap = self._turn(Entrant(policy, False, cap), until), cap
        if drawn is not None and _seems_better(drawn, played):
            played = drawn
        if self._goal is not None and played.mean >= self._goal and not self._episodes:
            played = self._confirmed(Entrant(policy, played.sampled, cap), played, steps)
        if played.mean >= self._nominee_score:
            policy.best_sampled = policy.samples = played.sampled
            self._nominee, self._nominee_score, self._nominee_steps = policy, played.mean, steps
        self._spent = [referee.used, referee.played, referee.longest]
        return played.mean

    def has_reached_goal(self, steps: int) -> bool:
        """Whether the snapshot at `steps` has scored at least `stop_at`."""
        is_latest = self._goal is not None and self._nominee_steps == steps
        return is_latest and self._nominee_score >= self._goal  # type: ignore[operator]

    def choose(self, last: Policy, steps: int, tails: Tails) -> Policy:
        """The policy to ship. It and `last` are marked with the way to play them."""
        nominee, used = self._nominee, self._referee.used
        assert nominee is not None
        holder = Entrant(last, False, self._cap)
        if self.has_reached_goal(steps):
            holder = Entrant(last, nominee.best_sampled)
        elif last.stochastic:
            holder = self._winner(
                holder, Entrant(last, True, self._cap), used + _SAMPLING_CONTEST_SHARE * steps
            )
        last.best_sampled = last.samples = holder.sample
        if self._nominee_steps == steps:
            return last
        nominee.samples, nominee.prefers_labels = nominee.best_sampled, last.prefers_labels
        nominee.training_returns = tails.around(self._nominee_steps)
        challenger = Entrant(nominee, nominee.samples, self._cap)
        return self._winner(holder, challenger, used + _CONTESTS_SHARE * steps).policy

    def final_score(self, policy: Policy, steps: int) -> Evaluation:
        """Score the shipped policy on episodes that played no part in choosing it."""
        referee, entrants, stream = (
            self._referee,
            [Entrant(policy, policy.samples)],
            Stream.FINAL_SCORE,
        )
        if self._episodes:
            return referee.play(entrants, stream, 0, lambda _: 0, self._episodes)[0]
        until = referee.used + max(_FINAL_SHARE * steps, steps - referee.played)
        usual = referee.play(entrants, stream, until, lambda one: _usual(one, _FINAL_EPISODES))
        return referee.play(entrants, stream, steps, _wanted_for_rare_outcomes, so_far=usual)[0]

    def saved(self) -> Saved:
        return {
            "spent": self._spent,
            "nominee": self._nominee and self._nominee.to_data(),
            "nominee_score": np.array(self._nominee_score),
            "nominee_steps": self._nominee_steps,
            "cap": np.array(self._cap),
        }

    def load(self, saved: Saved, agent: Any, path: Path) -> None:
        referee = self._referee
        referee.used, referee.played, referee.longest = self._spent = saved["spent"]
        self._nominee_score, self._nominee_steps = (
            float(saved["nominee_score"]),
            saved["nominee_steps"],
        )
        self._cap = float(saved["cap"])
        if saved["nominee"]:
            header, tensors = saved["nominee"]
            self._nominee = restored(header, tensors, agent, path)

    def _turn(self, entrant: Entrant, until: float) -> Evaluation:
        if self._episodes:
            least = wanted = self._episodes
        elif self._referee.is_compiled(entrant.policy):
            least = wanted = COMPILED_EPISODES
        else:
            least, wanted = 1, _TURN_EPISODES
        return self._referee.play([entrant], Stream.SELECTION, until, lambda _: wanted, least)[0]

    def _confirmed(self, entrant: Entrant, played: Evaluation, steps: int) -> Evaluation:
        """A score that reached the goal, after more episodes if a rare outcome could undo it."""

        def wanted(one: Evaluation) -> int:
            is_open = one.interval[0] < self._goal <= one.mean  # type: ignore[operator]
            return max(_TURN_EPISODES, _wanted_for_rare_outcomes(one)) if is_open else 0

        until = (1 - _FINAL_SHARE) * steps
        return self._referee.play([entrant], Stream.SELECTION, until, wanted, so_far=[played])[0]

    def _winner(self, holder: Entrant, challenger: Entrant, until: float) -> Entrant:
        """The challenger if the interval of its paired gain is above 0, or else the holder."""

        def wanted(challenging: Evaluation, holding: Evaluation) -> int:
            pairs = _pairs_wanted(challenging, holding)
            return min(pairs, max(self._episodes, _PAIRS_TO_LEAD)) if self._episodes else pairs

        entrants, until = [challenger, holder], math.inf if self._episodes else until
        results = self._referee.play(entrants, Stream.CONTEST, until, wanted)
        if results[0].mean > results[1].mean:
            # A collapse is worth a few episodes more than the budget has.
            results = self._referee.play(
                entrants, Stream.CONTEST, math.inf, lambda *_: _LEAST_PAIRS, so_far=results
            )
        return challenger if _is_clearly_better(*results) else holder


def _is_clearly_better(first: Evaluation, second: Evaluation) -> bool:
    # Each seed is a fair draw of the environment that decides, however few openings it has.
    first, second = (dataclasses.replace(one, digests=None) for one in (first, second))
    return first.difference(second).interval[0] > 0


def _pairs_wanted(challenging: Evaluation, holding: Evaluation) -> int:
    """How many pairs a contest should play before its next look. 0 once it is settled."""
    gaps = challenging.returns - holding.returns
    if len(gaps) < _FIRST_LOOK:
        return _FIRST_LOOK
    low, high = student_interval(gaps)
    trails = high <= 0 or (gaps.mean() <= 0 and len(gaps) >= _PAIRS_TO_LEAD)
    if trails or _is_clearly_better(challenging, holding):
        return 0
    # Where only an outcome that these episodes have not met stands in its way, look further.
    return min(4 * len(gaps), _MOST_EPISODES if low > 0 else _usual(holding, _USUAL_PAIRS))


def _seems_better(drawn: Evaluation, greedy: Evaluation) -> bool:
    """Whether sampling leads by two standard errors, which is enough for a turn's score."""
    spread = max(one.returns.std(ddof=len(one.returns) > 1) for one in (drawn, greedy))
    error = spread * math.sqrt(1 / len(drawn.returns) + 1 / len(greedy.returns))
    return drawn.mean - greedy.mean > 2 * error


def _usual(played: Evaluation, episodes: int) -> int:
    """`episodes`, or more where they are short."""
    return max(episodes, int(_CHEAP_STEPS / played.lengths.mean()))


def _wanted_for_rare_outcomes(played: Evaluation) -> int:
    """Twice the episodes if fewer than ten returns make up a spread that matters, or else 0."""
    (low, high), (lowest, highest) = played.interval, played.extremes
    if high - low <= max(0.05 * abs(played.mean), (highest - lowest) / 2000) or lowest == highest:
        return 0
    squares = ((np.append(played.returns, played.extremes) - played.mean) / (highest - lowest)) ** 2
    is_rare = squares.sum() ** 2 < 10 * (squares**2).sum()
    return min(2 * len(played.returns), _MOST_EPISODES) if is_rare else 0


def evaluation_source(
    source: Source, eval_env: Any, options: Options, stack: contextlib.ExitStack
) -> Source | None:
    """Where a run is scored, or None if it is not. `stack` closes what is made of `eval_env`."""
    if options.evaluations == 0 or (eval_env is None and not source.copyable):
        if options.stop_at is None:
            return None
        fix = "Pass eval_env, or a class or function that makes the environment."
        fix = "Raise evaluations above 0." if options.evaluations == 0 else fix
        raise SettingError(f"stop_at needs scores, but this run evaluates nothing. {fix}")
    if eval_env is None:
        return source
    judged_on = stack.enter_context(Source(eval_env, options.max_episode_steps, source.memory))
    check_fit(source.observation_space, source.action_space, judged_on)
    if source.memory:
        check_labels(source.labels, judged_on)
    if judged_on.shares_object_with(source):
        raise SettingError(
            "eval_env is the very object that is trained on, so evaluating would break off "
            "training episodes. Pass a second one."
        )
    return judged_on
