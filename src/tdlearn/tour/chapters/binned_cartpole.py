"""Q-learning on CartPole, in bins

A table needs finitely many states, so each of CartPole's four numbers is cut into bins. Coarse bins
lump together states that call for different pushes, and fine ones take longer to fill. Gymnasium
counts a return of 475 as solved, and stops an episode at 500.
"""

import numpy as np

import tdlearn as td
from tdlearn.tour import Chapter

STEPS, DISCOUNT = 800_000, 0.99


def run(seeds: int = 10) -> Chapter:
    runs = {
        f"{bins} bins each": td.train_many(
            td.QLearning(bins=bins, discount=DISCOUNT),
            "CartPole-v1",
            seeds=seeds,
            steps=STEPS,
            evaluations=10,
            eval_episodes=10,
            progress=False,
        )
        for bins in (3, 8)
    }
    scores = {name: np.array([run.score for run in some], float) for name, some in runs.items()}
    rng = np.random.default_rng(0)
    at_random = td.evaluate(lambda _: rng.integers(2), "CartPole-v1").mean

    chapter = Chapter(__doc__)
    chapter.learning_curves("Return while learning", runs)
    chapter.dots("Score of each run's chosen policy", scores)
    for name, sample in scores.items():
        chapter.exceeds(f"Score with {name}, less that of random pushes", sample, at_random)
        chapter.equals(f"Score with {name}", sample, known=500, within=25)
    return chapter
