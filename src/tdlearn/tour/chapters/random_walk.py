"""Monte Carlo against TD on a random walk

A walker starts in the middle of five states, and steps left or right at random. Leaving on the
right pays 1, so the true values are 1/6 to 5/6. Monte Carlo waits for each episode's outcome, and
TD learns from its own next guess. In Sutton and Barto's example 6.2, TD's error falls faster.

With a constant step size, TD never settles, and its outer values overshoot a little on average.
"""

import numpy as np

import tdlearn as td
from tdlearn.tour import Chapter

TRUTH = np.arange(1, 6) / 6
EPISODES = [1, 5, 10, 20, 35, 50, 75, 100]
METHODS = {  # Each with its step size.
    "TD, α = 0.05": ("td", 0.05),
    "TD, α = 0.1": ("td", 0.1),
    "Monte Carlo, α = 0.02": ("every-visit", 0.02),
    "Monte Carlo, α = 0.04": ("every-visit", 0.04),
}


def estimates(walk: td.MDP, method: str, step_size: float, episodes: int, seed: int) -> np.ndarray:
    """With one seed, a longer walk repeats the episodes of a shorter one, and goes on."""
    only_action = np.zeros(7, int)
    estimate = td.estimate_values(
        only_action,
        walk,
        method=method,
        episodes=episodes,
        step_size=step_size,
        initial_value=0.5,
        seed=seed,
    )
    return np.nan_to_num(estimate.values[1:6], nan=0.5)  # NaN marks a state not yet visited.


def run(seeds: int = 100) -> Chapter:
    walk = td.problems.random_walk()
    values = {  # (seed, episodes, state)
        name: np.array(
            [[estimates(walk, *how, n, seed) for n in EPISODES] for seed in range(seeds)]
        )
        for name, how in METHODS.items()
    }
    errors = {name: np.sqrt(((one - TRUTH) ** 2).mean(axis=2)) for name, one in values.items()}
    by_td = values["TD, α = 0.1"]

    chapter = Chapter(__doc__)
    chapter.curves("Root mean square error", EPISODES, errors, xlabel="episodes")
    stages = {"After 10 episodes": by_td[:, 2], "After 100": by_td[:, -1], "Truth": TRUTH[None]}
    chapter.curves("TD's estimates, α = 0.1", range(1, 6), stages, xlabel="state")
    for state in (1, 3, 5):
        chapter.equals(f"TD's value of state {state}", by_td[:, -1, state - 1], state / 6, 0.02)
    by_mc, by_td = errors["Monte Carlo, α = 0.02"], errors["TD, α = 0.05"]
    chapter.exceeds("Monte Carlo's error less TD's, after 35 episodes", by_mc[:, 4], by_td[:, 4])
    chapter.exceeds("The same after 100, at these smaller step sizes", by_mc[:, -1], by_td[:, -1])
    return chapter
