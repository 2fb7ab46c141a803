"""ACER and PGQL against A2C

A2C learns from each rollout once, and throws it away. ACER replays old rollouts, and corrects for
the policy having changed since (Wang et al., 2017). PGQL reads action values off its policy, and
applies Q-learning to replayed steps (O'Donoghue et al., 2016). Both papers report that fewer steps
are needed. Here each agent has its own defaults, so the two are also run with their replay off.
"""

import tdlearn as td
from tdlearn.tour import Chapter

STEPS = 80_000
AGENTS = {
    "A2C": td.A2C(),
    "ACER": td.ACER(),
    "PGQL": td.PGQL(),
    "ACER, no replay": td.ACER(replay_size=None),
    "PGQL, no replay": td.PGQL(replay_size=None),
}


def run(seeds: int = 20) -> Chapter:
    runs = {
        name: td.train_many(
            agent, "CartPole-v1", seeds=seeds, steps=STEPS, evaluations=0, progress=False
        )
        for name, agent in AGENTS.items()
    }
    mean = {name: [run.history.mean_return() for run in some] for name, some in runs.items()}

    chapter = Chapter(__doc__)
    chapter.learning_curves("Return while learning", runs)
    chapter.dots("Mean return over the whole run", mean)
    for name in ("ACER", "PGQL"):
        chapter.exceeds(f"{name}'s return less A2C's", mean[name], mean["A2C"])
        chapter.exceeds(f"{name}'s gain from its replay", mean[name], mean[f"{name}, no replay"])
    return chapter
