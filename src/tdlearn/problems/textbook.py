"""Problems from Sutton and Barto, Reinforcement Learning: An Introduction (2018)."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tdlearn import checks
from tdlearn.models.draft import from_outcomes
from tdlearn.models.mdp import MDP


def poisson(mean: float, most: int) -> np.ndarray:
    """The chances of 0, 1, ... up to `most`, which also takes all that lies above it."""
    chances = math.exp(-mean) * np.cumprod(np.r_[1.0, mean / np.arange(1, most + 1)])
    chances[-1] = max(0.0, 1 - chances[:-1].sum())
    return chances


def car_rental(max_cars: int = 20, max_move: int = 5) -> MDP:
    """Jack moves cars overnight between two sites, at 2 each, and rents them at 10 (example 4.2).

    A state is the cars at each site, and an action the cars moved from the first to the second.
    An outcome's reward is the mean takings of the days that end in its next state.
    """
    size = checks.whole(1, 40)("max_cars", max_cars) + 1
    moves = np.arange(-checks.whole(0)("max_move", max_move), max_move + 1)
    states = list(itertools.product(range(size), repeat=2))
    first, second = np.array(states).T[:, :, None]
    allowed = (moves <= first) & (-moves <= second)
    (chance_1, rent_1), (chance_2, rent_2) = (
        [table[np.clip(cars, 0, size - 1)] for table in _rental_day(size, asked, returned)]
        for cars, asked, returned in ((first - moves, 3, 3), (second + moves, 4, 2))
    )
    transitions = chance_1[..., :, None] * chance_2[..., None, :]
    rewards = 10 * (rent_1[..., :, None] + rent_2[..., None, :]) - 2 * abs(moves)[:, None, None]
    shape = (*allowed.shape, len(states))
    transitions, rewards = transitions.reshape(shape), rewards.reshape(shape)
    return MDP(transitions, rewards, 0.9, allowed=allowed, states=states, actions=moves)


def _rental_day(size: int, asked: float, returned: float) -> tuple[np.ndarray, np.ndarray]:
    """By cars in the morning and in the evening: the chance, and the mean number rented."""
    chances, rentals = np.zeros((2, size, size))
    for cars in range(size):
        for rented, chance in enumerate(poisson(asked, cars)):
            left = cars - rented
            evening = chance * poisson(returned, size - 1 - left)
            chances[cars, left:] += evening
            rentals[cars, left:] += rented * evening
    return chances, rentals / np.maximum(chances, 1e-300)


def gambler(win: float = 0.4, goal: int = 100) -> MDP:
    """Stake on coin flips until broke or at the goal, which pays 1 (example 4.3)."""
    win, goal = checks.fraction("win", win), checks.whole(2, 10_000)("goal", goal)
    rows = [
        (capital, stake - 1, capital + gain, chance, capital + gain == goal)
        for capital in range(1, goal)
        for stake in range(1, min(capital, goal - capital) + 1)
        for gain, chance in ((stake, win), (-stake, 1 - win))
    ]
    stakes = list(range(1, goal // 2 + 1))
    draft = from_outcomes(range(goal + 1), stakes, np.transpose(rows), [0, goal])  # type: ignore[arg-type]
    return MDP.from_draft(draft, discount=1.0)


def random_walk(states: int = 5) -> MDP:
    """Step left or right at random from the middle; leaving on the right pays 1 (example 6.2).

    There is one action. State i of 1 to `states` is worth i / (states + 1).
    """
    last = checks.whole(1)("states", states) + 1
    rows = [(i, 0, j, 0.5, j == last) for i in range(1, last) for j in (i - 1, i + 1)]
    draft = from_outcomes(range(last + 1), ["walk"], np.transpose(rows), [0, last], last // 2)  # type: ignore[arg-type]
    return MDP.from_draft(draft, discount=1.0)


def maximization_bias(bets: int = 10) -> MDP:
    """Right ends with 0; left leads to bets that each lose 0.1 on average (example 6.7).

    Their noise has mean 0 and variance 1, on the 15 Gauss-Hermite points of a normal law.
    """
    points, weights = np.polynomial.hermite_e.hermegauss(15)
    options = {
        "A": ["left", "right"],
        "B": [f"bet {i}" for i in range(checks.whole(1)("bets", bets))],
    }

    def outcomes(state: str, action: str) -> Iterator[tuple[float, str, float]]:
        if state == "A":
            yield 1.0, "B" if action == "left" else "end", 0.0
        else:
            yield from zip(weights / weights.sum(), itertools.repeat("end"), points - 0.1)

    return MDP.from_function(outcomes, start_state="A", actions=options.get, discount=1.0)
