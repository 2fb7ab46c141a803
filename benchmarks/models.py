"""Large finite models of different shapes, as (sparse transitions, rewards, discount)."""

import numpy as np
from scipy import sparse, stats


def from_successors(successors, chances):
    """From arrays (S, A, outcomes), which broadcast."""
    successors, chances = np.broadcast_arrays(successors, chances)
    states, actions, outcomes = successors.shape
    starts = outcomes * np.arange(states * actions + 1, dtype=np.int32)
    entries = chances.flatten(), successors.astype(np.int32).ravel(), starts
    matrix = sparse.csr_matrix(entries, shape=(states * actions, states))
    matrix.sum_duplicates()
    return matrix


def random(states=100_000, actions=8, outcomes=10, discount=0.99, seed=0):
    rng = np.random.default_rng(seed)
    successors = rng.integers(states, size=(states, actions, outcomes), dtype=np.int32)
    chances = rng.dirichlet(np.ones(outcomes), (states, actions))
    return from_successors(successors, chances), rng.random((states, actions)), discount


def grid(side=300, slip=0.2, discount=0.999):
    """Each move costs 1 until the far corner, and may slip sideways."""
    row, column = np.divmod(np.arange(side * side), side)
    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    moved = np.column_stack(
        [np.clip(row + r, 0, side - 1) * side + np.clip(column + c, 0, side - 1) for r, c in moves]
    )
    moved[-1] = side * side - 1
    successors = moved[:, (np.arange(4)[:, None] + [0, 1, -1]) % 4]
    rewards = np.full((side * side, 4), -1.0)
    rewards[-1] = 0
    return from_successors(successors, np.array([1 - slip, slip / 2, slip / 2])), rewards, discount


def queueing(room=50_000, speeds=6, discount=0.999):
    """Jobs arrive in bursts and wait at a cost. Faster service costs more."""
    arrivals = stats.binom.pmf(np.arange(9), 8, 0.4)
    served = [stats.binom.pmf(np.arange(7), 6, p) for p in np.linspace(0.3, 0.8, speeds)]
    chances = np.array([np.convolve(arrivals, pmf[::-1]) for pmf in served])
    waiting = np.arange(room + 1)
    successors = np.clip(waiting[:, None, None] + np.arange(-6, 9), 0, room)
    rewards = -1e-4 * waiting[:, None] - 0.02 * np.arange(speeds) ** 2
    return from_successors(successors, chances), rewards, discount


def stock(capacity=2000, orders=100, most_demand=50, discount=0.99):
    """Order with a fixed cost against binomial demand, and pay to hold what is left."""
    demand, order = np.arange(most_demand + 1), np.arange(orders)
    chances = stats.binom.pmf(demand, most_demand, 0.4)
    shelf = np.minimum(np.arange(capacity + 1)[:, None] + order, capacity)[..., None]
    left = np.maximum(shelf - demand, 0)
    rewards = (5 * (shelf - left) - 0.02 * left) @ chances - 2 * order - 20 * (order > 0)
    return from_successors(left, chances), rewards, discount


def chain(length=300_000, discount=0.99):
    """Swim upstream to a large reward, or drift down to a small one."""
    successors = np.clip(np.arange(length)[:, None, None] + [[-1, 0], [1, -1]], 0, length - 1)
    rewards = np.zeros((length, 2))
    rewards[0, 0], rewards[-1, 1] = 0.01, 1.0
    return from_successors(successors, np.array([[0.9, 0.1], [0.8, 0.2]])), rewards, discount


MODELS = {make.__name__: make for make in (random, grid, queueing, stock, chain)}
