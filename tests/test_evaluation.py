import dataclasses
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from toys import CHAIN, END, RUNNERS, VECTOR_FORMS, Counter, Toy, small_dqn, train, vector

import tdlearn as td
from tdlearn.environments.source import Source
from tdlearn.environments.twins import TWINS
from tdlearn.training.choosers import chooser
from tdlearn.training.compiled_arena import CompiledArena
from tdlearn.training.evaluation import Arena


def lean(observation):
    return int(observation[2] > 0)


@pytest.mark.parametrize(("mode", "wrapped"), VECTOR_FORMS)
def test_short_episodes_are_not_over_counted(mode, wrapped):
    env = vector([partial(Counter, 1), partial(Counter, 100)], mode, wrapped)
    result = td.evaluate(lambda _: 0, env, episodes=10)
    assert (result.mean, len(result.returns)) == (50.5, 10)
    assert [info["count"] for info in result.final_infos] == [1, 100] * 5


@pytest.mark.parametrize("runner", RUNNERS)
def test_endless_episodes_are_cut_short(runner):
    env = Toy([[0]], [[1.0]]).on(runner)
    result = td.evaluate(lambda _: 0, env, episodes=3, max_episode_steps=50)
    assert (result.lengths.tolist(), result.cut_short.all()) == ([50] * 3, True)
    assert "3 cut short" in str(result)


def test_there_is_a_default_cap_which_a_time_limit_is_not():
    assert td.evaluate(lambda _: 0, partial(Counter, -1), episodes=1).lengths == [50_000]
    assert not td.evaluate(lambda _: 0, "MountainCar-v0", episodes=1).cut_short.any()


def test_an_episode_is_the_same_for_every_policy_and_form_of_environment():
    result = td.evaluate(lean, "CartPole-v1", episodes=20, seed=5)
    env, played = gym.make("CartPole-v1"), []
    for seed in result.seeds.tolist():
        (observation, _), total, over = env.reset(seed=seed), 0, False
        while not over:
            observation, reward, over, *_ = env.step(lean(observation))
            total += reward
        played.append(total)
    assert result.returns.tolist() == played
    for form in (env, gym.make_vec("CartPole-v1", 3, "sync")):
        assert td.evaluate(lean, form, episodes=10, seed=5).returns.tolist() == played[:10]
    assert not set(result.seeds) & set(td.evaluate(lean, env, episodes=20, seed=6).seeds)


def test_intervals_worked_by_hand():
    # 1, 2, 3 has a standard error of 1/√3, and Student's t with 2 degrees of freedom is 4.3027.
    base = td.evaluate(lambda _: 0, Counter, episodes=3)
    a = dataclasses.replace(base, returns=np.array([1.0, 2, 3]))
    b = dataclasses.replace(base, returns=np.array([0.0, 1, 2]))
    assert a.interval == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-4)
    assert a.difference(b) == (1, (1, 1))
    with pytest.raises(td.SettingError, match="different episodes"):
        a.difference(td.evaluate(lambda _: 0, Counter, episodes=3, seed=1))


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_function_gets_the_mask_if_it_asks(runner):
    toy = Toy([[END] * 3], [[0, 0, 7.0]], masks=[[0, 0, 1]])
    assert td.evaluate(lambda _, mask: mask.argmax(), toy.on(runner), episodes=3).mean == 7


def test_a_function_can_take_continuous_actions():
    assert td.evaluate(lambda _: np.zeros(1), "Pendulum-v1", episodes=2).mean < -500


def test_sampling_follows_the_probabilities_and_repeats():
    policy = train(small_dqn(epsilon=0.5), CHAIN.on("compiled"), 4000).policy
    assert policy.probabilities(0).tolist() == [0.25, 0.75]
    sampled = partial(td.evaluate, policy, CHAIN.on("host"), episodes=2000, sample=True)
    assert sampled().mean == sampled().mean == pytest.approx(1 + 9 * 0.75**3, abs=0.3)
    assert td.evaluate(policy, CHAIN.on("compiled")).mean == 10
    with pytest.raises(td.SpaceError, match="observation space is Discrete"):
        td.evaluate(policy, "CartPole-v1")


def test_a_wrapper_may_outlast_the_declared_time_limit():
    class Hesitant(gym.Wrapper):
        """Passes on only every second action."""

        acts = True

        def step(self, action):
            self.acts = not self.acts
            return self.env.step(action) if self.acts else (np.zeros(2), 0, False, False, {})

    assert td.evaluate(lambda _: 0, Hesitant(gym.make("MountainCar-v0")), episodes=1).mean == -200


@pytest.mark.parametrize("cap", [1000, 12])
def test_compiled_scoring_plays_the_same_episodes(cap):
    env, seeds = TWINS["CartPole-v1"], list(range(30))
    policy = train(small_dqn(), td.env("CartPole-v1"), 1000).policy
    with Source(env, max_episode_steps=60) as source:
        slow = Arena(source, 1, cap).play(chooser(policy, source), seeds)
    quick = CompiledArena(env, 24, limit=60).play(policy, seeds, cap, False)
    assert len(set(slow.returns)) > 1 or cap == 12
    for name in ("returns", "lengths", "cut_short", "seeds"):
        np.testing.assert_array_equal(getattr(quick, name), getattr(slow, name))


def test_compiled_scoring_samples_within_masks_and_leaves_faults_to_be_explained():
    def playing(rewards):
        return CompiledArena(Toy([[0] * 3], [rewards], masks=[[1, 0, 1]]).on("compiled"), 24, 500)

    toy = Toy([[0] * 3], [[0.0, 0, 0]], masks=[[1, 0, 1]])
    policy = train(td.A2C(hidden=[4], learning_rate=0), toy.on("host"), 1).policy
    chance = policy.probabilities(toy.observe(0))[2]
    played = playing([0.0, 1000, 1]).play(policy, range(24), 10**6, True)
    assert played.mean / 500 == pytest.approx(chance, abs=0.02)
    assert played.returns.std() > 0
    assert playing([np.nan] * 3).play(policy, range(2), 10**6, False) is None
