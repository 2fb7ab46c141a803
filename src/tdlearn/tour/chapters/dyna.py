"""Dyna's planning steps

Only the maze's goal pays. After each real step, Dyna-Q also learns from some steps that it
remembers. With none, it is Q-learning, and news of the goal travels back by one cell in each
episode. With 50, it crosses the maze within a few episodes, as in Sutton and Barto's example 8.1.
The shortest path has 14 steps, and exploring with ε = 0.1 adds about two.
"""

import numpy as np

import tdlearn as td
from tdlearn.tour import Chapter

EPISODES = 50


def episode_lengths(maze: td.MDP, planning_steps: int, seed: int) -> list[int]:
    """This owns its loop, in order to count by episodes."""
    agent = td.DynaQ(planning_steps=planning_steps, epsilon=0.1, learning_rate=0.1, discount=0.95)
    env, lengths = maze.to_env(max_episode_steps=100_000), []
    learner = td.Learner(agent, env.observation_space, env.action_space, steps=10_000, seed=seed)
    for _ in range(EPISODES):
        (state, _), began, ended = env.reset(), learner.steps, False
        while not ended:
            action = learner.act(state)
            after, reward, arrived, cut, _ = env.step(action)
            learner.observe(state, action, reward, after, terminated=arrived, truncated=cut)
            state, ended = after, arrived or cut
        lengths.append(learner.steps - began)
    return lengths


def run(seeds: int = 30) -> Chapter:
    maze = td.problems.dyna_maze()
    lengths = {
        count: np.array([episode_lengths(maze, count, seed) for seed in range(seeds)])
        for count in (0, 5, 50)
    }
    # The first episode is a random walk, whatever the planning.
    steps = {count: one[:, 1:].sum(axis=1) for count, one in lengths.items()}
    values = np.full((6, 9), np.nan)
    values[tuple(np.transpose(maze.states))] = td.solve(maze).values
    marks = np.full((6, 9), "")
    marks[2, 0], marks[0, 8] = "S", "G"

    chapter = Chapter(__doc__)
    chapter.grid("The maze, shaded by its optimal values", values, marks)
    named = {f"{count} planning steps": one for count, one in lengths.items()}
    episodes = range(1, EPISODES + 1)
    chapter.curves("Steps in an episode", episodes, named, xlabel="episodes", ylim=(0, 900))
    chapter.exceeds("Steps saved by 5 planning steps, against none", steps[0], steps[5])
    chapter.exceeds("Steps saved by 50, against 5", steps[5], steps[50])
    chapter.equals("Length of the last 10 episodes, with 50", lengths[50][:, -10:].mean(1), 16, 1)
    return chapter
