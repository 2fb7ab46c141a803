import gymnasium as gym
import jax
import numpy as np
import pytest

from tdlearn.environments.twins import TWINS

each_twin = pytest.mark.parametrize("name", TWINS)


def purposeful(name, observation):
    """Pumping energy in reaches the walls, speed limits and goals that random play does not."""
    forwards = observation[-1] > 0
    if name in ("Pendulum-v1", "MountainCarContinuous-v0"):
        return np.float32([2.5 if forwards else -2.5])
    return int(forwards) * (1 if name == "CartPole-v1" else 2)


@each_twin
def test_steps_match_gymnasium(name):
    env, step = gym.make(name).unwrapped, jax.jit(TWINS[name].step)
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    endings = 0
    for time in range(3000):
        action = env.action_space.sample() if time % 600 < 100 else purposeful(name, observation)
        if name == "Pendulum-v1":
            env.state[0] %= 2 * np.pi  # Many turns would use up the digits of a float32.
        ours = step(np.float32(env.state), action, jax.random.key(0))
        observation, reward, terminated, truncated, _ = env.step(action)
        np.testing.assert_allclose(ours[1], observation, rtol=1e-4, atol=1e-4 * observation.std())
        assert ours[2] == pytest.approx(reward, rel=1e-4, abs=1e-5)
        assert ours[3:] == (terminated, truncated)
        if terminated:
            endings += 1
            observation, _ = env.reset()
    assert endings > 0 or name == "Pendulum-v1"


@each_twin
def test_spaces_limits_and_starts_match_gymnasium(name):
    env, twin = gym.make(name), TWINS[name]
    assert (twin.observation_space, twin.action_space) == (env.observation_space, env.action_space)
    assert twin.max_episode_steps == env.spec.max_episode_steps
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(4000)])
    _, ours = jax.vmap(twin.reset)(jax.random.split(jax.random.key(0), 4000))
    levels = np.linspace(0, 1, 9)
    gaps = abs(np.quantile(ours, levels, axis=0) - np.quantile(theirs, levels, axis=0))
    assert (gaps <= 0.06 * np.ptp(theirs, axis=0)).all()
