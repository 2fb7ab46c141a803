"""REINFORCE with and without a baseline

REINFORCE makes each action likelier in proportion to the return that followed it. On CartPole every
return is positive, so every action is encouraged, and only the differences teach anything. Taking a
learned value of the state away from the return leaves the mean of the gradient as it is, and lowers
its variance. So learning should be faster, as in Sutton and Barto's section 13.4.
"""

import tdlearn as td
from tdlearn.tour import Chapter

STEPS, DISCOUNT = 200_000, 0.99


def run(seeds: int = 30) -> Chapter:
    agents = {
        "With a baseline": td.REINFORCE(discount=DISCOUNT),
        "Without": td.REINFORCE(discount=DISCOUNT, baseline=False),
    }
    runs = {
        name: td.train_many(
            agent, "CartPole-v1", seeds=seeds, steps=STEPS, evaluations=0, progress=False
        )
        for name, agent in agents.items()
    }
    mean = {name: [run.history.mean_return() for run in some] for name, some in runs.items()}

    chapter = Chapter(__doc__)
    chapter.learning_curves("Return while learning", runs)
    chapter.dots("Mean return over the whole run", mean)
    chapter.exceeds("Gain in return from the baseline", mean["With a baseline"], mean["Without"])
    return chapter
