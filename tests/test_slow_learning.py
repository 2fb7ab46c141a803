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


# Name: environment, steps, the score to reach, on how many seeds, out of how many.
DQN_GOALS = {
    "cartpole-compiled": ("CartPole-v1", 100_000, 475, 9, 10),
    "cartpole-host": (td.env("CartPole-v1"), 100_000, 475, 9, 10),
    "cartpole-raw-units": (cartpole_in_raw_units, 100_000, 475_000, 4, 5),
    "acrobot": ("Acrobot-v1", 150_000, -100, 4, 5),
    "lunar-lander": ("LunarLander-v3", 400_000, 200, 4, 5),
}


@pytest.mark.parametrize("name", DQN_GOALS)
def test_dqn_on_its_defaults(name):
    env, steps, goal, needed, seeds = DQN_GOALS[name]
    scores = []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        run = td.train(td.DQN(), env, steps=steps, seed=seed, progress=False)
        scores.append(td.evaluate(run.policy, env, episodes=100, seed=seed).mean)
    print(f"\n{name}: {np.round(scores, 1).tolist()}")
    assert sum(score >= goal for score in scores) >= needed
