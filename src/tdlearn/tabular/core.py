"""A table of action values, and the small operations that all rules share."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

# Rules allocate nothing, so Numba's costly reference counts can be off.
OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "fastmath": {"nnan", "nsz"}}
compiled: Any = register_jitable(forceinline=True, **OPTIONS)

NO_ACTION = -1


class Table(NamedTuple):
    q: np.ndarray
    visits: np.ndarray
    allowed: np.ndarray
    """The mask that each state showed last."""
    random: np.ndarray
    """The generator's one word of state."""


class Rates(NamedTuple):
    discount: float
    epsilon: float
    learning_rate: float
    """Below 0 for step sizes that fall with the visits to each entry."""
    horizon: float
    """About how many steps a value looks ahead."""


class Step(NamedTuple):
    lane: int
    """Which environment it happened in."""
    state: int
    action: int
    reward: float
    reached: int
    terminated: bool
    ended: bool


def blank_table(states: int, actions: int, seed_words: np.ndarray) -> Table:
    shape = states, actions
    return Table(
        np.zeros(shape), np.zeros(shape), np.ones(shape, bool), seed_words.view(np.uint64).copy()
    )


@compiled
def horizon(discount: float, steps: int, terminations: int) -> float:
    """The discount and the chance of terminating both limit how far a value looks."""
    return 1 / min(1.0, 1 - discount + discount * (terminations + 1) / (steps + 1))


@compiled
def uniform(random: np.ndarray) -> float:
    """SplitMix64 (Steele et al., 2014). NumPy's generators cost 10 µs to pass into Numba."""
    bits = random[0] = random[0] + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@compiled
def draw(random: np.ndarray, cumulative: np.ndarray, first: int, last: int) -> int:
    """An index from `first` up to `last`, given the running sums of their probabilities."""
    last -= 1
    if first == last:
        return first
    target = uniform(random) * cumulative[last]
    while first < last:
        middle = (first + last) // 2
        first, last = (middle + 1, last) if cumulative[middle] <= target else (first, middle)
    return first


@compiled
def best_value(q: np.ndarray, allowed: np.ndarray, state: int) -> float:
    """max Q(s, ·) over the allowed actions. A state that allows none is worth 0."""
    row, best = np.uint64(state), -np.inf
    for action in range(np.uint64(q.shape[1])):
        best = max(best, q[row, action] if allowed[row, action] else -np.inf)
    return best if best > -np.inf else 0.0


@compiled
def at_least(table: Table, q: np.ndarray, state: int, least: float) -> int:
    """One of the allowed actions with a value of at least `least`, all being equally likely."""
    row, actions = np.uint64(state), np.uint64(q.shape[1])
    count, last = 0, NO_ACTION
    for action in range(actions):
        qualifies = table.allowed[row, action] & (q[row, action] >= least)
        count += qualifies
        last = np.int64(action) if qualifies else last
    if count <= 1:
        return last
    skipped, pick = int(uniform(table.random) * count), 0
    for action in range(actions):
        skipped -= table.allowed[row, action] & (q[row, action] >= least)
        pick += skipped >= 0
    return pick


@compiled
def epsilon_greedy(table: Table, rates: Rates, state: int) -> int:
    """Any allowed action with probability ε, and otherwise any of the best."""
    explores = uniform(table.random) < rates.epsilon
    return at_least(
        table, table.q, state, -np.inf if explores else best_value(table.q, table.allowed, state)
    )


@compiled
def chance_of(table: Table, rates: Rates, state: int, action: int) -> float:
    """π(a|s) for the ε-greedy π."""
    best, allowed, tied = best_value(table.q, table.allowed, state), 0, 0
    for other in range(table.q.shape[1]):
        allowed += table.allowed[state, other]
        tied += table.allowed[state, other] & (table.q[state, other] >= best)
    greedy = (1 - rates.epsilon) / max(tied, 1) if table.q[state, action] >= best else 0.0
    return rates.epsilon / max(allowed, 1) + greedy


@compiled
def expected_value(table: Table, rates: Rates, state: int) -> float:
    """Σ π(a|s) Q(s, a) for the ε-greedy π."""
    total, count = 0.0, 0
    for action in range(table.q.shape[1]):
        if table.allowed[state, action]:
            total, count = total + table.q[state, action], count + 1
    best = best_value(table.q, table.allowed, state)
    return best + rates.epsilon * (total / max(count, 1) - best)


@compiled
def step_size(rates: Rates, visits: float, memory: float, weight: float = 1.0) -> float:
    """The user's, or m / (m + n - 1) on the n-th visit. This visit counts `weight` times.

    With m = 1 that is the plain mean. Targets that bootstrap need m near the horizon, so that
    early estimates are forgotten faster than their errors are passed on.
    """
    if rates.learning_rate >= 0:
        return rates.learning_rate
    return memory * weight / (visits + (memory - 1) * weight)


@compiled
def move(
    q: np.ndarray,
    visits: np.ndarray,
    rates: Rates,
    state: int,
    action: int,
    target: float,
    memory: float,
    weight: float = 1.0,
) -> None:
    """Q(s, a) += α (target - Q(s, a))."""
    entry = np.uint64(state), np.uint64(action)
    visits[entry] += weight
    q[entry] += step_size(rates, visits[entry], memory, weight) * (target - q[entry])
