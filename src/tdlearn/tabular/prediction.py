"""Estimating the values of a given policy, for states and for actions at once."""

from typing import NamedTuple

import numpy as np

from tdlearn.tabular.core import NO_ACTION, Rates, Step, Table, compiled, step_size
from tdlearn.tabular.monte_carlo import Episodes, average_returns, record

_FADED = 1e-9


class Followed(NamedTuple):
    """The policy being followed, and the values of its states. The table holds those of actions."""

    cumulative: np.ndarray
    """(S, A) running sums of its probabilities, if the loop is to choose the actions."""
    values: np.ndarray
    visits: np.ndarray
    """Both (S, 1)."""


class MonteCarloPrediction(NamedTuple):
    followed: Followed
    episodes: Episodes

    def learn(self, table: Table, rates: Rates, step: Step) -> int:
        if record(self.episodes, step, 1.0):
            _, values, visits = self.followed
            tail = 0.0 if step.terminated else values[step.reached, 0]
            average_returns(values, visits, rates, self.episodes, step.lane, tail, 1.0)
            average_returns(table.q, table.visits, rates, self.episodes, step.lane, tail, 1.0)
            self.episodes.lengths[step.lane] = 0
        return NO_ACTION


class Traces(NamedTuple):
    """Accumulating eligibility traces, with a list of those that are not 0."""

    weights: np.ndarray
    active: np.ndarray
    count: np.ndarray


def blank_traces(shape: tuple[int, ...]) -> Traces:
    return Traces(
        np.zeros(shape), np.zeros((shape[0] * shape[1], 2), np.int64), np.zeros(1, np.int64)
    )


@compiled
def spread(
    q: np.ndarray,
    visits: np.ndarray,
    rates: Rates,
    traces: Traces,
    entry: tuple[int, int],
    error: float,
    earlier_error: float,
    trace_decay: float,
    ended: bool,
) -> None:
    """z ← γλz, z(entry) += 1, Q += α δ z. Earlier visits are moved by `earlier_error`."""
    weights, active, count = traces
    visits[entry] += 1
    memory = 1 + (rates.horizon - 1) * (1 - trace_decay)
    q[entry] += step_size(rates, visits[entry], memory) * (error - earlier_error)
    if weights[entry] == 0:
        active[count[0], 0], active[count[0], 1] = entry
        count[0] += 1
    weights[entry] += 1
    kept = 0
    for i in range(count[0]):
        other = active[i, 0], active[i, 1]
        q[other] += step_size(rates, visits[other], memory) * earlier_error * weights[other]
        weights[other] *= rates.discount * trace_decay
        if ended or weights[other] < _FADED:
            weights[other] = 0.0
        else:
            active[kept, 0], active[kept, 1] = other
            kept += 1
    count[0] = kept


class TemporalDifference(NamedTuple):
    """TD(λ), with δ = r + γ (1 - d) V(s') - V(s) (Sutton, 1988).

    Q(s, a) moves towards the same λ-return as V(s) does.
    """

    followed: Followed
    trace_decay: float
    state_traces: Traces
    pair_traces: Traces

    def learn(self, table: Table, rates: Rates, step: Step) -> int:
        _, values, visits = self.followed
        target = step.reward + (
            0.0 if step.terminated else rates.discount * values[step.reached, 0]
        )
        state, pair = (step.state, 0), (step.state, step.action)
        error, decay, ended = target - values[state], self.trace_decay, step.ended
        own_error = target - table.q[pair]
        spread(table.q, table.visits, rates, self.pair_traces, pair, own_error, error, decay, ended)
        spread(values, visits, rates, self.state_traces, state, error, error, decay, ended)
        return NO_ACTION
