"""Solving a model whose discount is below 1.

A method is a generator. It is sent the certificate of its last values, and yields better ones.
It ends when it can do no better.
"""

import math
from collections.abc import Callable, Generator
from typing import TypeAlias

import numpy as np

from tdlearn import threads
from tdlearn.models.outcomes import Outcomes
from tdlearn.solvers import banded, sweeps
from tdlearn.solvers.bellman import Bellman
from tdlearn.solvers.certificate import Answer, Certificate
from tdlearn.solvers.linear import Evaluator

Steps: TypeAlias = Generator[np.ndarray, Certificate, Certificate]
Report: TypeAlias = Callable[[int, float | None], None]

_CALL_WORK = 5000  # A call from Python, in entries of a sweep.
_SMALL_BATCH = 10**6  # Entries to sweep in one call, on a small model.
_QUICK_SWEEPS, _QUICK_ROUNDS = 300, 12
_ROUNDS_BEFORE_SWEEPS = 6
_NOISY_ROUNDS = 12  # Once only rounding is left, evaluate exactly, and then accept the result.


def solve(
    outcomes: Outcomes,
    terminal: np.ndarray,
    discount: float,
    method: str,
    tolerance: float | None,
    report: Report,
) -> Answer:
    bellman = Bellman(outcomes, discount)
    proof = Certificate(bellman, bellman.of_zero, tolerance)
    steps, sent, noisy_rounds = METHODS[method](bellman, proof), None, 0
    while not (proof.met or proof.hopeless) and noisy_rounds < _NOISY_ROUNDS:
        try:
            values = steps.send(sent)  # type: ignore[arg-type]
        except StopIteration:
            break
        if terminal.any():
            values[terminal] = 0.0
        else:
            # The bounds do not mind a constant, and smaller numbers round less.
            values = values - (values.max() + values.min()) / 2
        sent = proof = Certificate(bellman, bellman.backup(values, proof.tie), tolerance)
        noisy_rounds += proof.span <= proof.noise
        if noisy_rounds == _NOISY_ROUNDS // 2 and proof.span <= proof.noise:
            steps, sent = policy_iteration(bellman, proof), None
        report(bellman.backups, proof.bound)
    values = proof.backup.values + proof.shift
    values[terminal] = 0.0
    return Answer(values, bellman.policy, bellman.backups, float(proof.bound))


def value_iteration(bellman: Bellman, proof: Certificate) -> Steps:
    """v ← Tv."""

    def improved(proof: Certificate) -> np.ndarray:
        unchecked = min(bellman.backups // 8, _SMALL_BATCH // bellman.entries)
        if unchecked == 0:
            return proof.backup.values
        bellman.backups += unchecked
        return sweeps.repeat_backup(*bellman.model, proof.backup.values, unchecked)

    return (yield from _until_stalled(bellman, proof, improved))


def modified_policy_iteration(bellman: Bellman, proof: Certificate) -> Steps:
    """v ← (T_π)^m v for the greedy π, with m growing as π settles."""

    def improved(proof: Certificate) -> np.ndarray:
        values, unfinished = _follow(bellman, proof, lambda done, _: done >= 50)
        if not unfinished:
            return values
        chain = bellman.chain()
        more = min(
            50 * bellman.backups,
            10 * _SMALL_BATCH // (len(chain.rows.probabilities) + bellman.states),
        )
        return sweeps.repeat_backup(
            chain.rows, chain.rewards[:, None].copy(), bellman.discount, values, more
        )

    return (yield from _until_stalled(bellman, proof, improved))


def policy_iteration(bellman: Bellman, proof: Certificate) -> Steps:
    """Evaluate π exactly, then switch where another action gains by more than rounding."""
    evaluator, seen = Evaluator(bellman.discount), set()
    while (policy := hash(bellman.policy.tobytes())) not in seen:
        seen.add(policy)
        proof = yield evaluator.values(bellman.chain(), proof.backup.values + proof.shift)
    return proof


def auto(bellman: Bellman, proof: Certificate) -> Steps:
    """Modified policy iteration for as long as the chains mix fast, and else `_slow_mixing`.

    Choices rest on counts of work, never on clocks, so a model always gets the same answer.
    """

    def too_slow(_: int, sweeps_left: float) -> bool:
        chain = bellman.chain()
        sweep = len(chain.rows.probabilities) + bellman.states + _CALL_WORK
        return sweeps_left > min(_QUICK_SWEEPS, chain.band.work / sweep if chain.band else math.inf)

    for _ in range(_QUICK_ROUNDS):
        values, slow = _follow(bellman, proof, too_slow)
        if slow:
            break
        proof = yield values
    return (yield from _slow_mixing(bellman, proof))


def _slow_mixing(bellman: Bellman, proof: Certificate) -> Steps:
    """Gauss-Seidel sweeps carry news across the model, and exact evaluation settles what they
    leave. Each gets about as much work as the other, so the pair is never far behind the better.
    """
    evaluator = Evaluator(bellman.discount)
    seen: set[int] = set()
    terminal = np.diff(bellman.chain().rows.starts) == 0

    def lower(proof: Certificate) -> np.ndarray:
        return np.where(terminal, 0.0, proof.lower_values())

    values = lower(proof)
    while True:
        work = evaluator.forecast(bellman.chain())
        if (
            len(seen) >= bellman.rewards.shape[1]
            and bellman.band
            and bellman.band.work <= len(seen) * work * 2
        ):
            # The policy is changing a few states at a time.
            for upward in (False, True):
                proof = yield banded.eliminate(*bellman.model, values, *bellman.band[:2], upward)
                values = lower(proof)
        else:
            pairs_of_sweeps = int(work / (2 * bellman.entries + _CALL_WORK))
            for _ in range(max(pairs_of_sweeps, len(seen) >= _ROUNDS_BEFORE_SWEEPS)):
                if bellman.gauss_seidel(values, proof.tie) <= proof.wanted_span / 2:
                    proof = yield values
                    values = lower(proof)
        if (policy := hash(bellman.policy.tobytes())) in seen:
            return (yield from policy_iteration(bellman, proof))
        if (exact := evaluator.as_forecast(bellman.chain(), values)) is not None:
            seen.add(policy)
            proof = yield exact
            values = lower(proof)


def _follow(
    bellman: Bellman, proof: Certificate, gives_up: Callable[[int, float], bool]
) -> tuple[np.ndarray, bool]:
    """Step the greedy policy's chain for as long as that is useful: (values, whether it gave up).

    `gives_up` is told the sweeps done, and a forecast of those that the tolerance would still take.
    """
    chain = bellman.chain()
    unsettled = min(0.1, proof.backup.switches / bellman.states)
    enough = max(0.5 * proof.wanted_span, unsettled * proof.span)
    values, spare = proof.backup.values.copy(), np.empty(bellman.states)
    parts, spans = threads.split(chain.rows.starts), [proof.span]
    while spans[-1] > enough:
        if len(spans) % 4 == 1 and len(spans) > 4:
            rate = max(math.log(spans[-5] / spans[-1]) / 4, 1e-300)
            if gives_up(len(spans), math.log(spans[-1] / (0.5 * proof.wanted_span)) / rate):
                return values, True
        changes = threads.each(
            sweeps.follow, parts, chain.rows, chain.rewards, bellman.discount, values, spare
        )
        spans.append(max(high for _, high in changes) - min(low for low, _ in changes))
        values, spare = spare, values
    return values, False


def _until_stalled(
    bellman: Bellman, proof: Certificate, improved: Callable[[Certificate], np.ndarray]
) -> Steps:
    """In a periodic model, rounding errors can circle for ever. Exact evaluation ends that."""
    best, idle_rounds = math.inf, 0
    while idle_rounds < _NOISY_ROUNDS:
        # A backup shrinks the span by a share 1 - γ, which rounding can undo only when it is small.
        stuck = proof.span >= best and proof.span * (1 - bellman.discount) <= proof.noise
        best, idle_rounds = min(best, proof.span), idle_rounds + 1 if stuck else 0
        proof = yield improved(proof)
    return (yield from policy_iteration(bellman, proof))


METHODS = {
    "auto": auto,
    "value_iteration": value_iteration,
    "policy_iteration": policy_iteration,
    "modified_policy_iteration": modified_policy_iteration,
}
