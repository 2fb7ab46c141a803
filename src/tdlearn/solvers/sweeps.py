"""The Numba kernels that pass over a model. Each covers the states from `first` up to `last`.

`rewards` is (S, A) with -inf where an action is not allowed. A state with none is terminal.
"""

import numpy as np

from tdlearn.models.outcomes import Rows
from tdlearn.threads import kernel

_FEW = 3  # With more contenders, their neighbouring rows are fetched anyway.


@kernel
def expectation(
    starts: np.ndarray, next_states: np.ndarray, chances: np.ndarray, values: np.ndarray, row: int
) -> float:
    """Takes bare arrays, as unpacking `Rows` in a loop makes Numba count references."""
    total = 0.0
    for entry in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
        total += chances[entry] * values[next_states[entry]]
    return total


@kernel
def action_values(
    rows: Rows,
    rewards: np.ndarray,
    discount: float,
    values: np.ndarray,
    q: np.ndarray,
    first: int,
    last: int,
) -> None:
    (starts, next_states, chances), actions = rows, rewards.shape[1]
    for state in range(first, last):
        for action in range(actions):
            future = expectation(
                starts, next_states, chances, values, np.uint64(state * actions + action)
            )
            q[state, action] = rewards[state, action] + discount * future


@kernel
def backup(
    rows: Rows,
    rewards: np.ndarray,
    discount: float,
    values: np.ndarray,
    backed_up: np.ndarray,
    policy: np.ndarray,
    chain: Rows,
    in_chain: np.ndarray,
    beaten_until: np.ndarray,
    drift: float,
    skips: bool,
    keep_within: float,
    first: int,
    last: int,
) -> tuple[float, float, int]:
    """(Tv)(s) = max_a r(s, a) + γ Σ p v(s'). Gives min and max of Tv - v, and the switches made.

    A state keeps its action unless another gains more than `keep_within`. An action that trailed
    by some gap is skipped until values have drifted apart by that much (Hastings' test). The row of
    action `in_chain[state]` is read from `chain`, which fits the cache far better.
    """
    actions = np.uint64(rewards.shape[1])
    starts, next_states, chances = rows
    own_starts, own_states, own_chances = chain
    limit = drift if skips else np.finfo(np.float64).max
    q, contenders = np.empty(actions), np.empty(actions, np.uint64)
    low, high, switches = np.inf, -np.inf, 0
    for state in range(np.uint64(first), np.uint64(last)):
        # Listed without a branch, which would often be mispredicted.
        count = np.uint64(0)
        for action in range(actions):
            contenders[count] = action
            count += np.uint64(beaten_until[state, action] <= limit)
        best, choice, kept = -np.inf, np.uint64(0), -np.inf
        for i in range(count):
            action = contenders[i]
            if count < _FEW and action == in_chain[state]:
                future = expectation(own_starts, own_states, own_chances, values, state)
            else:
                future = expectation(starts, next_states, chances, values, state * actions + action)
            value = q[i] = rewards[state, action] + discount * future
            choice = action if value > best else choice
            kept = value if action == policy[state] else kept
            best = max(best, value)
        for i in range(count):
            beaten_until[state, contenders[i]] = drift + (best - q[i])
        if count == 0:
            best = 0.0
        elif best - kept > keep_within:
            policy[state] = choice
            switches += 1
        backed_up[state] = best
        low, high = min(low, best - values[state]), max(high, best - values[state])
    return low, high, switches


@kernel
def repeat_backup(
    rows: Rows, rewards: np.ndarray, discount: float, values: np.ndarray, times: int
) -> np.ndarray:
    """Tⁿv in one call, for models so small that a call from Python outweighs a backup."""
    values, q = values.copy(), np.empty(rewards.shape)
    for _ in range(times):
        action_values(rows, rewards, discount, values, q, 0, len(values))
        for state in range(len(values)):
            best = -np.inf
            for action in range(rewards.shape[1]):
                best = max(best, q[state, action])
            values[state] = 0.0 if best == -np.inf else best
    return values


@kernel
def first_backup(
    rewards: np.ndarray, backed_up: np.ndarray, policy: np.ndarray, beaten_until: np.ndarray
) -> None:
    """`backup` of values that are all 0, which needs no pass over the transitions."""
    states, actions = rewards.shape
    for state in range(states):
        best, choice = -np.inf, 0
        for action in range(actions):
            if rewards[state, action] > best:
                best, choice = rewards[state, action], action
        policy[state], backed_up[state] = choice, 0.0 if best == -np.inf else best
        for action in range(actions):
            beaten_until[state, action] = backed_up[state] - rewards[state, action]


@kernel
def gauss_seidel(
    rows: Rows,
    rewards: np.ndarray,
    discount: float,
    policy: np.ndarray,
    keep_within: float,
    values: np.ndarray,
    first: int,
    last: int,
) -> float:
    """Raise values in place, in a sweep up and a sweep down. Gives the largest rise in the second.

    They must start below the optimum. A step that stays put is solved for, not iterated.
    """
    starts, next_states, probabilities = rows
    actions, largest = np.uint64(rewards.shape[1]), 0.0
    for upward in (True, False):
        largest = 0.0
        for step in range(last - first):
            state = np.uint64(first + step if upward else last - 1 - step)
            old = values[state]
            best, choice = -np.inf, np.uint64(0)
            for action in range(actions):
                pair = state * actions + action
                future = stays = 0.0
                for entry in range(np.uint64(starts[pair]), np.uint64(starts[pair + np.uint64(1)])):
                    chance, reached = probabilities[entry], next_states[entry]
                    if reached == state:
                        stays += chance
                    else:
                        future += chance * values[reached]
                value = rewards[state, action] + discount * future
                if stays > 0:
                    leaves = 1 - discount * stays
                    value = value / leaves if leaves > 1e-9 else -np.inf
                if value > best:
                    best, choice = value, action
            if best > old + keep_within:
                values[state], policy[state] = best, choice
                largest = max(largest, best - old)
    return largest


@kernel
def follow(
    rows: Rows,
    rewards: np.ndarray,
    discount: float,
    values: np.ndarray,
    stepped: np.ndarray,
    first: int,
    last: int,
) -> tuple[float, float]:
    """One step of a Markov chain, r + γ P v. Gives min and max of the change."""
    starts, next_states, chances = rows
    low, high = np.inf, -np.inf
    for state in range(np.uint64(first), np.uint64(last)):
        value = rewards[state] + discount * expectation(starts, next_states, chances, values, state)
        stepped[state] = value
        low, high = min(low, value - values[state]), max(high, value - values[state])
    return low, high


@kernel
def chain_starts(
    starts: np.ndarray, rewards: np.ndarray, policy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the rows of a policy's chain will start, and its rewards. Terminal rows are empty."""
    states, actions = rewards.shape
    own_starts, own_rewards = np.zeros(states + 1, np.uint32), np.zeros(states)
    for state in range(states):
        reward, pair = rewards[state, policy[state]], state * actions + policy[state]
        own_starts[state + 1] = own_starts[state]
        if reward > -np.inf:
            own_rewards[state] = reward
            own_starts[state + 1] += starts[pair + 1] - starts[pair]
    return own_starts, own_rewards


@kernel
def copy_chain(
    rows: Rows,
    policy: np.ndarray,
    earlier: Rows,
    kept: np.ndarray,
    chain: Rows,
    first: int,
    last: int,
) -> None:
    actions = (len(rows.starts) - 1) // len(policy)
    starts, next_states, probabilities = chain
    for state in range(first, last):
        begin, end = np.uint64(starts[state]), np.uint64(starts[state + 1])
        if kept[state]:
            source = np.uint64(earlier.starts[state]) - begin
            for entry in range(begin, end):
                next_states[entry] = earlier.next_states[source + entry]
                probabilities[entry] = earlier.probabilities[source + entry]
        else:
            source = np.uint64(rows.starts[state * actions + policy[state]]) - begin
            for entry in range(begin, end):
                next_states[entry] = rows.next_states[source + entry]
                probabilities[entry] = rows.probabilities[source + entry]


@kernel
def movement(values: np.ndarray, previous: np.ndarray) -> tuple[float, float]:
    """The span of `values - previous`, and the largest magnitude in either."""
    low, high, size = np.inf, -np.inf, 0.0
    for state in range(len(values)):
        change = values[state] - previous[state]
        low, high = min(low, change), max(high, change)
        size = max(size, max(abs(values[state]), abs(previous[state])))
    return high - low, size


@kernel
def row_sum_error(rows: Rows) -> float:
    """The largest |Σ p - 1| among rows in use, by sums that keep what rounding drops."""
    starts, _, probabilities = rows
    largest = 0.0
    for pair in range(len(starts) - 1):
        total, dropped = -1.0, 0.0
        for chance in probabilities[starts[pair] : starts[pair + 1]]:
            rounded = total + chance
            part = rounded - total
            total, dropped = rounded, dropped + (total - (rounded - part)) + (chance - part)
        if total > -0.5:
            largest = max(largest, abs(total + dropped))
    return largest
