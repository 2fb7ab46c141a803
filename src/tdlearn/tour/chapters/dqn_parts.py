"""What each part of DQN is for

Replay breaks up the likeness of consecutive steps, and a target network keeps the goal still while
the network moves towards it. On Atari, both raise the score (Mnih et al., 2015). Double DQN lowers
the overestimate that comes of a maximum over noisy values (van Hasselt et al., 2016), and
prioritized replay learns faster on most games (Schaul et al., 2016). CartPole is far smaller, so it
need not agree.

Each variant changes one setting of a plain DQN. All make the same number of updates, but without
replay a batch holds only the four newest steps.
"""

from typing import Any

import tdlearn as td
from tdlearn.tour import Chapter

STEPS, DISCOUNT = 60_000, 0.99
PLAIN: dict[str, Any] = {"hidden": [64, 64], "batch_size": 64, "double": False, "dueling": False}
CHANGES: dict[str, dict[str, Any]] = {
    "Plain": {},
    "No replay": {"replay_size": None},
    "No target network": {"target_every": None},
    "Double": {"double": True},
    "Prioritized": {"prioritized": True},
}


def overestimate(policy: Any) -> float:
    """The value that a policy expects from the start, less the discounted return that it earns."""
    lengths = td.evaluate(policy, "CartPole-v1", episodes=5).lengths
    earned = (1 - DISCOUNT**lengths).mean() / (1 - DISCOUNT)
    return policy.q_values([0.0, 0.0, 0.0, 0.0]).max() - earned


def run(seeds: int = 40) -> Chapter:
    runs = {
        name: td.train_many(
            td.DQN(discount=DISCOUNT, **PLAIN | change),
            "CartPole-v1",
            seeds=seeds,
            steps=STEPS,
            evaluations=0,
            progress=False,
        )
        for name, change in CHANGES.items()
    }
    mean = {name: [run.history.mean_return() for run in some] for name, some in runs.items()}
    over = {name: [overestimate(run.policy) for run in runs[name]] for name in ("Plain", "Double")}

    chapter = Chapter(__doc__)
    chapter.learning_curves("Return while learning", runs)
    chapter.dots("Mean return over the whole run", mean)
    chapter.dots("Overestimate of the start's value", over)
    chapter.exceeds("Gain in return from replay", mean["Plain"], mean["No replay"])
    chapter.exceeds(
        "Gain in return from a target network", mean["Plain"], mean["No target network"]
    )
    chapter.exceeds("Gain in return from Double", mean["Double"], mean["Plain"])
    chapter.exceeds("Fall in the overestimate from Double", over["Plain"], over["Double"])
    chapter.exceeds("Gain in return from priorities", mean["Prioritized"], mean["Plain"])
    return chapter
