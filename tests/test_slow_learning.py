"""The documented scores. Run with -s to see them. No default was tuned on these seeds."""

import gymnasium as gym
import numpy as np
import pytest

import tdlearn as td

pytestmark = pytest.mark.slow
FIRST_SEED = 100


def cartpole_in_raw_units():
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: 1000 * reward)
    scale, shift = np.float32([300, 100, 800, 200]), np.float32([500, -200, 300, 900])
    space = gym.spaces.Box(-np.inf, np.inf, (4,))
    return gym.wrappers.TransformObservation(env, lambda x: scale * x + shift, space)


# Name: agent, environment, steps, the score to reach, on how many seeds, out of how many.
GOALS = {
    "dqn-cartpole-compiled": (td.DQN, "CartPole-v1", 100_000, 475, 9, 10),
    "dqn-cartpole-host": (td.DQN, td.env("CartPole-v1"), 100_000, 475, 9, 10),
    "dqn-cartpole-raw-units": (td.DQN, cartpole_in_raw_units, 100_000, 475_000, 4, 5),
    "dqn-acrobot": (td.DQN, "Acrobot-v1", 150_000, -100, 4, 5),
    "dqn-lunar-lander": (td.DQN, "LunarLander-v3", 400_000, 200, 4, 5),
    "q-learning-cartpole": (td.QLearning, "CartPole-v1", 2_000_000, 475, 4, 5),
    "q-learning-taxi": (td.QLearning, "Taxi-v4", 2_000_000, 7.5, 5, 5),
}


@pytest.mark.parametrize("name", GOALS)
def test_on_defaults(name):
    agent, env, steps, goal, needed, seeds = GOALS[name]
    scores = []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        run = td.train(agent(), env, steps=steps, seed=seed, progress=False)
        scores.append(
            td.evaluate(run.policy, env, episodes=1000 if "taxi" in name else 100, seed=seed).mean
        )
    print(f"\n{name}: {np.round(scores, 1).tolist()}")
    assert sum(score >= goal for score in scores) >= needed
