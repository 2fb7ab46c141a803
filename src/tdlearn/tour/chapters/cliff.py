"""Q-learning against SARSA on the cliff

The shortest path runs along a cliff, and a fall costs 100. Q-learning learns the values of the
optimal policy, so it walks the edge, where exploring pushes it off now and then. SARSA learns the
values of the exploring policy that it really follows, so it keeps its distance and earns more while
it learns. This is Sutton and Barto's example 6.6, with ε = 0.1 and α = 0.5.
"""

import numpy as np

import tdlearn as td
from tdlearn.tour import Chapter

EPSILON, STEPS, EPISODES = 0.1, 25_000, np.arange(0, 501, 20)
MOVES = {"up": (-1, 0, "↑"), "right": (0, 1, "→"), "down": (1, 0, "↓"), "left": (0, -1, "←")}


def returns_by_episode(run: td.Run) -> np.ndarray:
    """The mean return from each of EPISODES to the next. A history has rows by steps."""
    episodes = run.history["episodes"]
    totals = np.nancumsum(run.history["episode_return"] * np.diff(episodes, prepend=0))
    return np.diff(np.interp(EPISODES, np.append(0, episodes), np.append(0, totals))) / 20


def draw_path(chapter: Chapter, title: str, policy: td.Policy) -> None:
    shades, texts, (row, column) = np.zeros((4, 12)), np.full((4, 12), ""), (3, 0)
    shades[3, 1:11] = np.nan
    while shades[row, column] == 0 and (row, column) != (3, 11):
        down, right, texts[row, column] = MOVES[policy.act((row, column))]
        shades[row, column] = 1
        row, column = min(max(row + down, 0), 3), min(max(column + right, 0), 11)
    chapter.grid(title, shades, texts)


def run(seeds: int = 100) -> Chapter:
    cliff = td.problems.cliff_walking()
    start = cliff.states.index((3, 0))
    runs = {
        name: [
            td.train(agent, cliff, steps=STEPS, seed=seed, evaluations=0, progress=False)
            for seed in range(seeds)
        ]
        for name, agent in {
            "Q-learning": td.QLearning(epsilon=EPSILON, learning_rate=0.5),
            "SARSA": td.SARSA(epsilon=EPSILON, learning_rate=0.5),
        }.items()
    }
    curves = {name: np.array(list(map(returns_by_episode, some))) for name, some in runs.items()}
    late = {name: curve[:, -10:].mean(axis=1) for name, curve in curves.items()}
    greedy = [td.policy_values(cliff, run.policy)[start] for run in runs["Q-learning"]]
    # The model says exactly what optimal moves earn when a tenth of all moves are random.
    solution = td.solve(cliff)
    is_best = np.isclose(solution.q_values, solution.values[:, None])
    on_the_edge = (1 - EPSILON) * is_best / is_best.sum(axis=1, keepdims=True) + EPSILON / 4
    exact = td.policy_values(cliff, on_the_edge)[start]

    chapter = Chapter(__doc__)
    chapter.curves("Return while learning", EPISODES[1:], curves, xlabel="episodes", ylim=(-100, 0))
    for name, some in runs.items():
        draw_path(chapter, f"{name}'s greedy path, first seed", some[0].policy)
    chapter.equals("Return of Q-learning's greedy policy", greedy, known=-13)
    chapter.equals("Its return in episodes 300 to 500", late["Q-learning"], exact, within=1)
    chapter.exceeds("SARSA's return there, less Q-learning's", late["SARSA"], late["Q-learning"])
    return chapter
