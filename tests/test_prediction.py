import gymnasium as gym
import numpy as np
import pytest
from models import random_model
from toys import END, FOREVER, Toy

import tdlearn as td

METHODS = [("first-visit", 0), ("every-visit", 0), ("td", 0), ("td", 0.7)]
each_method = pytest.mark.parametrize(("method", "trace_decay"), METHODS)


class Script(gym.Env):
    """Plays the given episodes, each a list of (state, reward)."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(1)

    def __init__(self, *episodes):
        self.episodes = iter(episodes)

    def reset(self, *, seed=None, options=None):
        self.left = list(next(self.episodes))
        return self.left[0][0], {}

    def step(self, action):
        _, reward = self.left.pop(0)
        return (self.left or [(2, 0)])[0][0], reward, not self.left, False, {}


def scripted(*episodes, **options):
    return td.estimate_values(
        lambda _: 0, Script(*episodes), episodes=len(episodes), **{"discount": 1} | options
    )


def test_first_and_every_visit():
    thrice = [(0, 1)] * 3
    assert scripted(thrice, method="first-visit").values[0] == 3
    estimate = scripted(thrice, method="every-visit")
    np.testing.assert_array_equal(estimate.values, [2, np.nan, 0])
    assert estimate.visits.tolist() == [3, 0, 0]


def test_the_mean_and_a_constant_step():
    episodes = [[(0, 0), (1, 0)]] + [[(1, 1)]] * 6 + [[(1, 0)]]
    assert scripted(*episodes, method="first-visit").values[:2] == pytest.approx([0, 0.75])
    assert scripted([(0, 8)], [(0, 0)], method="every-visit", step_size=0.5).values[0] == 2


def test_traces_worked_by_hand():
    # The first δ is 1. The second is 4, and reaches state 0 with a trace of γλ = 0.4.
    # The next episode starts with no trace, and has δ = 2 - 2.
    options = {"method": "td", "step_size": 0.5, "discount": 0.8, "trace_decay": 0.5}
    estimate = scripted([(0, 1), (1, 4)], **options)
    assert estimate.values[:2] == pytest.approx([0.5 + 0.5 * 0.4 * 4, 2])
    assert estimate.q_values[:2, 0] == pytest.approx(estimate.values[:2])
    assert scripted([(0, 1), (1, 4)], [(1, 0)], **options).values[:2] == pytest.approx([1.3, 1])


def test_full_traces_with_small_steps_are_every_visit_monte_carlo():
    episode = [(0, 1), (1, -2), (0, 5), (1, 3)]
    traced = scripted(episode, method="td", trace_decay=1, step_size=1e-7)
    sampled = scripted(episode, method="every-visit", step_size=1e-7)
    assert 1e7 * traced.values == pytest.approx(1e7 * sampled.values, rel=1e-5)
    assert 1e7 * traced.values[0] == pytest.approx(7 + 8, rel=1e-5)


@each_method
def test_the_random_walk(method, trace_decay):
    estimate = td.estimate_values(
        np.zeros(7),
        td.problems.random_walk(),
        method=method,
        trace_decay=trace_decay,
        episodes=50_000,
    )
    assert estimate.values == pytest.approx([*np.arange(6) / 6, 0], abs=0.015)


@each_method
@pytest.mark.parametrize("terminals", [0, 2])
def test_estimates_converge_to_the_exact_values(method, trace_decay, terminals):
    mdp = random_model(3, "dense", states=10, terminals=terminals)
    policy = mdp.allowed / np.maximum(mdp.allowed.sum(axis=1, keepdims=True), 1)
    episodes = 200_000 if terminals else 20_000
    estimate = td.estimate_values(
        policy, mdp, method=method, trace_decay=trace_decay, episodes=episodes
    )
    assert estimate.values == pytest.approx(td.policy_values(mdp, policy), abs=0.08)
    q = td.policy_q_values(mdp, policy)
    assert estimate.q_values[mdp.allowed] == pytest.approx(q[mdp.allowed], abs=0.12)


@each_method
def test_a_time_limit_is_not_an_end(method, trace_decay):
    options = {"method": method, "trace_decay": trace_decay, "step_size": 0.1, "discount": 0.9}
    estimate = td.estimate_values(lambda _: 0, FOREVER.on("host"), episodes=400, **options)
    assert estimate.values[0] == pytest.approx(10, abs=1e-3)


def test_blackjack():
    class FromThirteen(gym.Wrapper):
        """A usable ace and a sum of 13, against a dealer who shows 2."""

        def reset(self, *, seed=None, options=None):
            self.env.reset(seed=seed)
            game = self.unwrapped
            game.player, game.dealer[0] = [1, 2], 2
            return (13, 2, 1), {}

    env = FromThirteen(gym.make("Blackjack-v1", sab=True))
    estimate = td.estimate_values(
        lambda s: int(s[0] < 20), env, method="first-visit", episodes=20_000, discount=1
    )
    assert estimate.values[estimate.states.index((13, 2, 1))] == pytest.approx(-0.277204, abs=0.02)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {}, "needs finite observations"),
        (Toy([[END]], [[0]]).on("host"), {"method": "mc"}, "method must be one of"),
        (Toy([[END]], [[0]]).on("host"), {"method": "every-visit", "trace_decay": 1}, "only for"),
    ],
)
def test_bad_input(env, options, message):
    with pytest.raises(td.Error, match=message):
        td.estimate_values(
            lambda _: 0, env, **{"method": "td", "episodes": 1, "discount": 1} | options
        )


def test_a_random_function_is_asked_at_every_step():
    mdp, rng = td.problems.gridworld_4x4(), np.random.default_rng(0)
    estimate = td.estimate_values(
        lambda _: mdp.actions[rng.integers(4)], mdp, method="every-visit", episodes=4000
    )
    assert estimate.values == pytest.approx(td.policy_values(mdp, np.full((16, 4), 0.25)), abs=2)


def test_an_initial_value_holds_for_all_but_terminal_states():
    # The walk's one step ends at 0 or at 1, and moves its value half of the way there from 0.5.
    options = {"method": "td", "episodes": 1, "step_size": 0.5, "initial_value": 0.5}
    values = td.estimate_values([0] * 3, td.problems.random_walk(1), **options).values
    assert values.tolist() in ([0, 0.25, 0], [0, 0.75, 0])
