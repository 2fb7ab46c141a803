"""Gaussian elimination for models whose states lead only to states numbered nearby."""

from typing import NamedTuple

import numpy as np

from tdlearn.models.outcomes import Rows
from tdlearn.threads import kernel

_PRODUCTS_AN_ENTRY = 400  # Wider bands are cheaper to solve in other ways.
_FEW_PRODUCTS = 10**7
_MOST_BYTES = 2**29


class Band(NamedTuple):
    below: int
    above: int
    work: float
    """What an elimination costs, in entries of a sweep."""


def band(rows: Rows, states: int) -> Band | None:
    """How far from its own number each state's rows reach, or None if that is too far."""
    pairs = len(rows.starts) - 1
    affordable = max(_FEW_PRODUCTS, _PRODUCTS_AN_ENTRY * len(rows.probabilities))
    widest = min(_MOST_BYTES // (8 * states), affordable // (8 * pairs))
    below, above = _reach(rows, states, widest)
    if below + above > widest or pairs * below * above > affordable:
        return None
    return Band(below, above, pairs * (below * above / 4 + 2 * (below + above) + 12))


@kernel
def _reach(rows: Rows, states: int, widest: int) -> tuple[int, int]:
    starts, next_states, _ = rows
    actions, below, above = (len(starts) - 1) // states, 0, 0
    for state in range(states):
        least = most = np.uint32(state)
        for entry in range(
            np.uint64(starts[state * actions]), np.uint64(starts[(state + 1) * actions])
        ):
            least, most = min(least, next_states[entry]), max(most, next_states[entry])
        below = max(below, state - np.int64(least))
        above = max(above, np.int64(most) - state)
        if below + above > widest:
            break
    return below, above


@kernel
def eliminate(
    rows: Rows,
    rewards: np.ndarray,
    discount: float,
    ahead: np.ndarray,
    below: int,
    above: int,
    upward: bool,
) -> np.ndarray:
    """The exact values of a policy, chosen along the way if `rewards` (S, A) offers a choice.

    Each state takes the action that is best given how all the states before it will respond, and
    given the values `ahead` for those after it. So one pass can turn a whole chain around, where
    policy iteration turns a state a round. The diagonal dominates, so no pivoting is needed.
    """
    starts, next_states, probabilities = rows
    count, actions = rewards.shape
    origin, sense = (0, 1) if upward else (count - 1, -1)
    if not upward:
        below, above = above, below
    # Place i is solved as: its value = values[i] - Σ upper[i, j] · the value at place i + 1 + j.
    upper, values = np.zeros((count, above)), np.zeros(count + above)
    row = np.empty(below + 1 + above)
    for place in range(count):
        state, best = origin + sense * place, -np.inf
        for action in range(actions):
            value, pair = rewards[state, action], state * actions + action
            if value == -np.inf:
                continue
            row[:] = 0.0
            row[below] = 1.0
            for entry in range(np.uint64(starts[pair]), np.uint64(starts[pair + 1])):
                column = below + sense * (np.int64(next_states[entry]) - state)
                row[np.uint64(column)] -= discount * probabilities[entry]
            for i in range(max(0, below - place), below):
                factor, earlier = row[np.uint64(i)], np.uint64(place - below + i)
                if factor != 0:
                    value -= factor * values[earlier]
                    for j in range(np.uint64(above)):
                        row[np.uint64(i + 1) + j] -= factor * upper[earlier, j]
            scale, worth = 1 / row[below], value
            if actions > 1:
                for j in range(1, 1 + min(above, count - 1 - place)):
                    worth -= row[below + j] * ahead[state + sense * j]
            if actions == 1 or worth * scale > best:
                best, values[place] = worth * scale, value * scale
                for j in range(np.uint64(above)):
                    upper[place, j] = row[np.uint64(below + 1) + j] * scale
    for place in range(count - 2, -1, -1):
        value = values[place]
        for j in range(above - 1, -1, -1):
            value -= upper[place, np.uint64(j)] * values[np.uint64(place + 1 + j)]
        values[place] = value
    return values[:count][::sense].copy()
