"""The documented scores. Run with -s to see them. No default was tuned on these seeds."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest

import tdlearn as td
from tdlearn.agents import AGENTS
from tdlearn.training import config

pytestmark = pytest.mark.slow
FIRST_SEED = 100
EXAMPLES = Path(__file__).parent.parent / "examples"
MUNCHAUSEN = f"{EXAMPLES}/munchausen.py:MunchausenDQN"
INFUSION = f"{EXAMPLES}/trades/infusion.py:Infusion"


def in_raw_units(name):
    """Observations shifted and scaled by hundreds, rewards × 1,000, and torques in thousands."""
    env = gym.wrappers.TransformReward(gym.make(name), lambda reward: 1000 * reward)
    (size,) = env.observation_space.shape
    scale, shift = np.float32([300, 100, 800, 200])[:size], np.float32([500, -200, 300, 900])[:size]
    space = gym.spaces.Box(-np.inf, np.inf, (size,))
    env = gym.wrappers.TransformObservation(env, lambda x: scale * x + shift, space)
    if isinstance(env.action_space, gym.spaces.Box):
        return gym.wrappers.RescaleAction(env, np.float32(1000), np.float32(5000))
    return env


def cartpole_without_velocities():
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], space)


class Goal(NamedTuple):
    agent: td.Agent
    env: object
    steps: int
    score: float
    needed: int = 4
    seeds: int = 5
    episodes: int = 100


RAW_CARTPOLE = partial(in_raw_units, "CartPole-v1")
RAW_PENDULUM = partial(in_raw_units, "Pendulum-v1")
GOALS = {
    "dqn-cartpole-compiled": Goal(td.DQN(), "CartPole-v1", 100_000, 475, 9, 10),
    "dqn-cartpole-host": Goal(td.DQN(), td.env("CartPole-v1"), 100_000, 475, 9, 10),
    "dqn-cartpole-raw-units": Goal(td.DQN(), RAW_CARTPOLE, 100_000, 475_000),
    "dqn-acrobot": Goal(td.DQN(), "Acrobot-v1", 150_000, -100),
    "dqn-lunar-lander": Goal(td.DQN(), "LunarLander-v3", 400_000, 200),
    "prioritized-cartpole": Goal(td.DQN(prioritized=True), "CartPole-v1", 100_000, 475, 2, 3),
    "noisy-cartpole": Goal(td.DQN(noisy=True), "CartPole-v1", 100_000, 475, 2, 3),
    "categorical-cartpole": Goal(
        td.DQN(value_distribution="categorical"), "CartPole-v1", 100_000, 475, 2, 3
    ),
    "quantile-cartpole": Goal(
        td.DQN(value_distribution="quantile"), "CartPole-v1", 100_000, 475, 2, 3
    ),
    "pqn-cartpole": Goal(td.PQN(), "CartPole-v1", 500_000, 475),
    "reinforce-cartpole": Goal(td.REINFORCE(), "CartPole-v1", 500_000, 475),
    "reinforce-no-baseline": Goal(td.REINFORCE(baseline=False), "CartPole-v1", 500_000, 400),
    "a2c-cartpole": Goal(td.A2C(), "CartPole-v1", 500_000, 475),
    "acer-cartpole": Goal(td.ACER(), "CartPole-v1", 200_000, 475),
    "acer-pendulum": Goal(td.ACER(), "Pendulum-v1", 300_000, -200),
    "pgql-cartpole": Goal(td.PGQL(), "CartPole-v1", 300_000, 475),
    "ppo-cartpole": Goal(td.PPO(), "CartPole-v1", 98_304, 475),
    "ppo-pendulum": Goal(td.PPO(), "Pendulum-v1", 299_008, -200),
    "ppo-pendulum-raw-units": Goal(td.PPO(), RAW_PENDULUM, 299_008, -200_000),
    "ppo-hidden-velocities": Goal(td.PPO(memory=2), cartpole_without_velocities, 299_008, 475),
    "ppo-lunar-lander": Goal(td.PPO(), "LunarLander-v3", 999_424, 200),
    "ddpg-pendulum": Goal(td.DDPG(), "Pendulum-v1", 20_000, -200, 5),
    "td3-pendulum": Goal(td.TD3(), "Pendulum-v1", 20_000, -200, 5),
    "sac-pendulum": Goal(td.SAC(), "Pendulum-v1", 20_000, -200, 5),
    "sac-pendulum-raw-units": Goal(td.SAC(), RAW_PENDULUM, 20_000, -200_000, 3, 3),
    "sac-lunar-lander": Goal(td.SAC(), "LunarLanderContinuous-v3", 150_000, 200, 2, 3),
    "td3-infusion": Goal(td.TD3(), INFUSION, 100_000, -7, 2, 2),
    "pets-pendulum": Goal(td.PETS(), "Pendulum-v1", 2000, -250, episodes=20),
    "q-learning-cartpole": Goal(td.QLearning(), "CartPole-v1", 2_000_000, 475),
    "q-learning-taxi": Goal(td.QLearning(), "Taxi-v4", 2_000_000, 7.5, 5, episodes=1000),
    "munchausen-cartpole": Goal(config.find_agent(MUNCHAUSEN)(), "CartPole-v1", 100_000, 475),
}
GOALS |= {
    f"{name}-taxi": Goal(config.find_agent(name)(), "Taxi-v4", 2_000_000, 7, episodes=1000)
    for name, (module, *_) in AGENTS.items()
    if module == "tabular" and name != "q-learning"
}


def check(name, goal, **options):
    scores, seconds = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + goal.seeds):
        run = td.train(goal.agent, goal.env, steps=goal.steps, seed=seed, progress=False, **options)
        scores.append(td.evaluate(run.policy, goal.env, episodes=goal.episodes, seed=seed).mean)
        seconds.append(run.seconds)
    print(f"\n{name}: {np.round(scores, 1).tolist()}, in up to {max(seconds):.0f} s each")
    assert sum(score >= goal.score for score in scores) >= goal.needed


@pytest.mark.parametrize("name", GOALS)
def test_on_defaults(name):
    check(name, GOALS[name])


def test_rainbow_solves_mountain_car():
    given = config.train_arguments(config.read(EXAMPLES / "rainbow-mountain-car.toml"))
    check(
        "rainbow-mountain-car",
        Goal(given["agent"], given["env"], given["steps"], -120, 2, 3),
        num_envs=given["num_envs"],
    )


@pytest.mark.parametrize(("agent", "steps"), [(td.ACER, 200_000), (td.PGQL, 300_000)])
def test_replay_saves_steps(agent, steps):
    """Counts steps until the mean training return, over a twentieth of the run, reaches 400."""

    def needed(seed, **settings):
        history = td.train(
            agent(**settings), "CartPole-v1", steps=steps, seed=seed, evaluations=0, progress=False
        ).history
        episodes = np.diff(history["episodes"], prepend=0)
        sums = (
            np.convolve(x, np.ones(10))[: len(x)]
            for x in (np.nan_to_num(history["episode_return"]) * episodes, episodes)
        )
        reached = np.flatnonzero(next(sums) > 400 * np.maximum(next(sums), 1))
        return history["step"][reached[0]] if len(reached) else np.inf

    seeds = range(FIRST_SEED, FIRST_SEED + 10)
    on, off = (
        [needed(seed, **settings) for seed in seeds] for settings in ({}, {"replay_size": None})
    )
    print(
        f"\n{agent.__name__}: with replay {np.median(on)} of {np.sort(on)}, "
        f"without {np.median(off)} of {np.sort(off)}"
    )
    assert np.median(on) < np.median(off)


class Cliffwalk(td.JaxEnv):
    """At each of eight steps one action ends the episode. Only the end of the path pays."""

    observation_space, action_space = gym.spaces.Discrete(8), gym.spaces.Discrete(2)

    def reset(self, key):
        return 0, 0

    def step(self, state, action, key):
        right, after = action == state % 2, jnp.minimum(state + 1, 7)
        return after, after, right & (state == 7), ~right | (state == 7), False


def test_prioritized_replay_needs_fewer_updates_where_reward_is_rare():
    """Counts updates, on random steps, until the path's values are all within 10%."""
    truth = 0.9 ** np.arange(7, -1, -1)

    def learned(run):
        return np.allclose([run.policy.q_values(s)[s % 2] for s in range(8)], truth, rtol=0.1)

    def needed(seed, prioritized):
        agent = td.DQN(
            prioritized=prioritized,
            epsilon=1,
            discount=0.9,
            warmup=4000,
            batch_size=16,
            hidden=[64],
            target_every=96,
        )
        return td.train(
            agent,
            Cliffwalk(),
            steps=100_000,
            seed=seed,
            evaluations=0,
            progress=False,
            callback=learned,
        ).updates

    on, off = (
        [needed(seed, flag) for seed in range(FIRST_SEED, FIRST_SEED + 10)]
        for flag in (True, False)
    )
    print(
        f"\nprioritized {np.median(on)} of {sorted(on)}, uniform {np.median(off)} of {sorted(off)}"
    )
    assert np.median(on) < np.median(off)
