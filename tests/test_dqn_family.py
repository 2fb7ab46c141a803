"""DQN's further parts, the papers' presets, and PQN."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from toys import Table, train

import tdlearn as td
from tdlearn import rules
from tdlearn.agents import return_distributions
from tdlearn.agents.return_distributions import Extremes
from tdlearn.networks.architectures import first_weights
from tdlearn.policies.layers import Layers
from tdlearn.replay import Sample
from tdlearn.spaces.observations import Observation

ATARI = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6)
SEEN = Observation(jnp.zeros((1, 1)), ())


def q_function(agent, actions, *tables, states=1):
    agent = agent.resolved(1)
    agent = agent.with_values(
        {k: float(np.ravel(v)[0]) for k, v in agent.reals_at(np.zeros(1)).items()}
    )
    task = agent.task(spaces.Discrete(states), actions)
    blank = jax.jit(lambda: agent.actor(agent.start(task, jax.random.key(0))))()
    return agent, *(
        dataclasses.replace(
            blank, weights={"values": jnp.reshape(jnp.array(t, float), (states, -1))}
        )
        for t in tables
    )


def test_the_projection_keeps_mass_and_mean_also_on_an_atom():
    support, chances = jnp.linspace(-2, 2, 5), jnp.array([0.5, 0.3, 0.2])
    projected = rules.categorical_projection(jnp.array([1.0, -0.25, 9]), chances, support)
    np.testing.assert_allclose(projected, [0, 0.075, 0.225, 0.5, 0.2], atol=1e-7)
    returns = np.random.default_rng(0).uniform(-2, 2, (100, 3))
    projected = rules.categorical_projection(returns, chances, support)
    np.testing.assert_allclose(projected.sum(1), 1, rtol=1e-6)
    np.testing.assert_allclose(projected @ support, returns @ chances, atol=1e-5)


def test_one_quantile_is_half_of_hubers_loss_and_many_find_their_levels():
    gaps = jnp.array([-3.0, -0.5, 0.2, 4])
    np.testing.assert_allclose(
        rules.quantile_loss(jnp.zeros((4, 1)), gaps[:, None], 1), rules.huber(gaps, 0) / 2
    )
    slope = jax.grad(
        lambda quantiles: rules.quantile_loss(quantiles, jnp.linspace(0, 1, 2001), 1e-4)
    )
    levels = jnp.array([0.125, 0.375, 0.625, 0.875])
    np.testing.assert_allclose(slope(levels), 0, atol=1e-3)
    np.testing.assert_allclose(slope(levels + 0.1), 0.1, atol=1e-3)


@pytest.mark.parametrize(
    ("double", "mask", "future"),
    [(False, None, 100), (True, None, 2), (False, [[1, 0, 1]], 2), (False, [[0, 0, 0]], 0)],
)
@pytest.mark.parametrize("head", ["categorical", "quantile"])
def test_distributional_targets_select_by_the_mean_among_allowed_actions(
    head, double, mask, future
):
    # Both heads value the actions at (1, 100, 2), and the online network likes the last one best.
    means = np.array([[0, 1, 5], [1, 100, 2.0]])
    plain = {"dueling": False, "normalize_rewards": False}
    tables = (
        [[m - 1, m + 1] for m in means]
        if head == "quantile"
        else [np.log([200 - m, m + 1e-20]) for m in means]
    )
    agent = td.DQN(network=Table, value_distribution=head, atoms=2, value_range=(0, 200), **plain)
    _, online, target = q_function(agent, spaces.Discrete(3), *tables)
    sample = Sample(SEEN, 0, jnp.ones(1), jnp.full(1, 0.9), SEEN, mask and jnp.array(mask, bool), 1)
    goal = return_distributions.goals(online, target, sample, double)[0]
    assert (goal.mean() if head == "quantile" else 200 * goal[1]) == pytest.approx(
        1 + 0.9 * future, rel=1e-4
    )


def test_the_support_covers_every_return_that_the_rewards_allow():
    block = td.Block(
        *[None] * 3,
        jnp.array([-1.0, 2, 50, -7, 99]),
        None,
        None,
        jnp.array([0, 0, 1, 1, 0], bool),
        None,
        jnp.arange(5) < 4,
    )
    assert Extremes.empty().including(block).returns(0.9) == pytest.approx((-10, 50))


def test_branches_share_the_mean_of_their_targets_and_padding_counts_for_nothing():
    agent = td.DQN(network=Table, normalize_rewards=False)
    agent, online, target = q_function(
        agent, spaces.MultiDiscrete([2, 3]), [0, -5, -6, -9, -8, -7], [10, -1, -3, 0, 3, -6]
    )
    np.testing.assert_allclose(target.values(SEEN)[0], [11, 9, 11, 14, 5])
    # The online network picks options 0 and 2, which the target values at 11 and 5.
    sample = Sample(SEEN, 0, jnp.ones(1), jnp.full(1, 0.5), SEEN, None, 1)
    assert agent.targets(online, target, sample) == 1 + 0.5 * 8
    loss, priority = agent.losses(
        target, target.features(SEEN), jnp.array([[1.0, 1]]), jnp.array([10.0])
    )
    assert (loss, priority) == ((1 + 16) / 4, 1 + 4)


def test_noisy_layers_are_factorised_and_plain_without_noise():
    layers, x = Layers(2, (), (), (), 1, noisy=True), Observation(jnp.array([[1.0, 2]]), ())
    first = first_weights(layers, jax.random.key(0))
    np.testing.assert_allclose(first["head.weight_noise"], 0.5 / 2**0.5)
    weights = first | {
        "head.weight": jnp.array([[1.0, 1]]),
        "head.weight_noise": jnp.array([[1.0], [10]]),
        "head.bias_noise": jnp.array([[100.0]]),
    }
    # f is (2, -1) on the inputs and 3 on the output: 3 + 3 (2 - 20 + 100).
    noise = jnp.array([[4.0, -1, 9]])
    assert layers(weights, x, noise) == pytest.approx(249)
    assert layers(weights, x) == layers(weights, x, 0 * noise) == 3


def test_noise_replaces_epsilon_and_is_fresh_for_each_action_and_each_network():
    agent = td.DQN(noisy=True, hidden=[4]).resolved(1000)
    task = td.DQN().task(spaces.Discrete(1), spaces.Discrete(2))
    assert agent.epsilon == 0
    acting, (_, learning) = agent.draw(task, jax.random.key(0))
    drawn = np.concatenate([acting[..., 2], *(part[..., 0] for part in learning)], axis=None)
    assert len(np.unique(drawn)) == 96 + 3 * 24


@pytest.mark.parametrize(
    ("agent", "features", "weights"),
    [
        (td.DQN.nips2013(), 2592, 676_144 + 257 * 6),
        (td.DQN.nature2015(), 3136, 1_684_128 + 513 * 6),
        (td.DQN.rainbow(noisy=False), 3136, 1_684_128 + 3137 * 512 + 513 * 51 * 7),
    ],
)
def test_the_papers_networks(agent, features, weights):
    shapes = agent._network(agent.task(*ATARI)).shapes()
    assert shapes["hidden0.weight"][0] == features
    assert sum(map(math.prod, shapes.values())) == weights


@pytest.mark.parametrize(
    ("agent", "warmup", "copies"),
    [(td.DQN.nature2015(), 50_000, 100), (td.DQN.rainbow(), 20_000, 125)],
)
def test_the_papers_counters(agent, warmup, copies):
    before = np.arange(0, 1_000_000, 16)
    due = agent.due(before, before + 16)
    assert (due["updates"].sum(), due["copy_target"].sum()) == ((1_000_000 - warmup) / 4, copies)


def test_natures_epsilon_falls_from_when_learning_starts_and_keywords_override():
    steps = np.array([0, 50_000, 550_000, 1_050_000, 9_000_000])
    epsilon = td.DQN.nature2015().resolved(10**7).reals_at(steps)["epsilon"]
    np.testing.assert_allclose(epsilon, [1, 1, 0.55, 0.1, 0.1])
    changed = td.DQN.nature2015(batch_size=8)
    assert (changed.batch_size, changed.loss, isinstance(changed, td.DQN)) == (8, "huber", True)


def test_natures_optimiser_is_centred_rmsprop_with_epsilon_inside_the_root():
    descent, weights, g = td.DQN.nature2015().descent(), {"w": jnp.zeros(1)}, 0.01
    moved, _ = descent.follow({"w": jnp.full(1, g)}, weights, descent.start(weights))
    spread = 0.05 * g**2 - (0.05 * g) ** 2
    assert moved["w"] == pytest.approx(-2.5e-4 * g / math.sqrt(spread + 0.01 / 32**2), rel=1e-4)


@pytest.mark.parametrize(
    ("decay", "expected"), [(0, [3, 6, 3, 9]), (1, [4, 6, 3, 9]), (0.5, [3.5, 6, 3, 9])]
)
def test_pqns_targets_worked_by_hand(decay, expected):
    # The best next values are (4, 8, 6, 10). Step 1 is truncated, and step 2 terminated.
    agent = td.PQN(network=Table, trace_decay=decay, discount=0.5, normalize_rewards=False)
    agent, q = q_function(agent, spaces.Discrete(2), [4, 0, 1, 8, 6, 6, 10, 99], states=4)
    after = Observation(jnp.arange(4.0).reshape(4, 1, 1), ())
    mask = jnp.ones((4, 1, 2), bool).at[3, 0, 1].set(False)
    flags = jnp.array([[0, 0, 1, 0], [0, 1, 1, 0]], bool)[..., None]
    block = td.Block(None, None, None, jnp.arange(1.0, 5)[:, None], after, mask, *flags, None)
    assert agent.targets(q, block).ravel().tolist() == expected


class Casino(td.JaxEnv):
    """Whatever is done first leads to 16 bets that all pay noise, so every true value is 0."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(16)

    def reset(self, key):
        return 0, 0

    def step(self, state, action, key):
        keys = jax.random.split(key)
        table = jax.random.randint(keys[0], (), 1, 9)
        return table, table, (state > 0) * jax.random.normal(keys[1]), state > 0, False


@pytest.mark.slow
def test_double_dqn_overestimates_less():
    def bias(double):
        agent = td.DQN(
            hidden=[32],
            dueling=False,
            double=double,
            epsilon=1,
            learning_rate=0.01,
            batch_size=16,
            warmup=0,
            target_every=1000,
        )
        return np.mean(
            [
                train(agent, Casino(), 20_000, seed=seed).policy.q_values(0).mean()
                for seed in range(5)
            ]
        )

    double, plain = bias(double=True), bias(double=False)
    print(f"\nOverestimate: Double DQN {double:.3f}, DQN {plain:.3f}")
    assert 0 < double < 0.8 * plain
