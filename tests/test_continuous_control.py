"""DDPG, TD3, SAC and PETS, on rules worked by hand and on problems with known optima."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy.special import logsumexp, softmax
from toys import END, Bandit, Table, Toy, arrays, train

import tdlearn as td
from tdlearn.agents.sac import value_and_entropy
from tdlearn.policies.planner import Search
from tdlearn.replay import Sample
from tdlearn.spaces.observations import Observation

UNEVEN = spaces.Box(np.float32([0, 10]), np.float32([1, 30]))
BOWL = Bandit(UNEVEN, lambda a, xp: -1000 * ((a[0] - 0.2) ** 2 + ((a[1] - 25) / 20) ** 2))
SMALL = {
    "hidden": [32, 32],
    "batch_size": 32,
    "warmup": 256,
    "learning_rate": td.Linear(3e-3, 3e-4),
}


def started(agent, action_space, **tables):
    agent = agent.resolved(1, 0.9)
    agent = agent.with_values(
        {k: float(np.ravel(v)[0]) for k, v in agent.reals_at(np.zeros(1)).items()}
    )
    task = agent.task(spaces.Discrete(1), action_space)
    model = jax.jit(lambda: agent.start(task, jax.random.key(0)).model)()
    return agent, dataclasses.replace(model, weights=weights(**tables))


def weights(actor, critics):
    def table(values):
        return {"values": jnp.array(values, jnp.float32)}

    return {"actor": table(actor), "critics": dict(zip("01", map(table, critics), strict=False))}


def seen(count=1):
    return Observation(jnp.zeros((count, 1)), ())


@pytest.mark.parametrize(
    "agent",
    [
        td.DDPG(**SMALL),
        td.TD3(prioritized=True, **SMALL),
        td.SAC(prioritized=True, n_step=2, **SMALL),
    ],
    ids=["ddpg", "td3", "sac"],
)
def test_the_best_action_is_found_within_uneven_bounds(agent):
    policy = train(agent, BOWL.on("host"), 4000).policy
    np.testing.assert_allclose((policy.act(0) - [0.2, 25]) / [1, 20], 0, atol=0.05)
    assert policy.value(0, action=[0.4, 25]) == pytest.approx(-40, abs=25)


@pytest.mark.parametrize("agent", [td.TD3, td.SAC])
def test_warm_up_actions_cover_the_box_and_are_stored_on_the_policys_scale(agent):
    learner = td.Learner(
        agent(block_steps=400, hidden=[4]), spaces.Discrete(1), UNEVEN, steps=999, num_envs=400
    )
    actions = learner.act_batch(np.zeros(400, int))
    assert np.histogram(actions[:, 1], 4, (10, 30))[0].min() > 60
    flags = np.zeros(400, bool)
    learner.observe_batch(
        np.zeros(400, int),
        actions,
        flags * 1.0,
        np.zeros(400, int),
        terminated=flags,
        truncated=flags,
    )
    np.testing.assert_allclose(
        learner.block.action[0], (actions - [0.5, 20]) / [0.5, 10], atol=1e-6
    )


def test_td3_targets_use_the_target_actor_clipped_noise_and_the_lower_critic():
    agent, model = started(
        td.TD3(network=Table), spaces.Box(-1, 1, (1,)), actor=[[-9]], critics=[[[0], [0]]] * 2
    )
    # The critics are 1 + 2a and 2.5, and the target actor takes 0.6.
    target = weights([[np.arctanh(0.6)]], [[[1], [2]], [[2.5], [0]]])
    sample = Sample(None, None, 0, 1, seen(4), None, 1)
    future = agent.future(model, {}, target, sample, jnp.array([[0.0], [-1], [-9], [9]]))
    np.testing.assert_allclose(future, [2.2, 1.8, 1.2, 2.5], rtol=1e-6)


def test_td3_without_its_three_changes_is_ddpg():
    plain = td.TD3(critics=1, target_noise=0, actor_delay=1, target_rate=0.01, **SMALL)
    runs = [train(agent, BOWL.on("host"), 500) for agent in (plain, td.DDPG(**SMALL))]
    np.testing.assert_array_equal(*(arrays(run.policy) for run in runs))


def test_the_actor_and_the_targets_wait_their_turn():
    agent = td.TD3(
        hidden=[4], warmup=0, block_steps=1, batch_size=2, actor_delay=3, target_rate=0.25
    )
    learner, states = td.Learner(agent, spaces.Discrete(1), UNEVEN, steps=6), []
    for _ in range(7):
        states.append(jax.tree.map(np.array, learner._engine._state))
        learner.observe(0, learner.act(0), 1.0, 0, terminated=False, truncated=False)

    def moved(part):
        flat = [np.concatenate([x.ravel() for x in jax.tree.leaves(part(s))]) for s in states]
        return np.diff(flat, axis=0).any(axis=1).tolist()

    assert moved(lambda s: s.learning.critics) == [True] * 6
    assert moved(lambda s: s.learning[:2]) == moved(lambda s: s.target) == [False, False, True] * 2
    old, new, followed = (
        x["critics"]["0"]["head.bias"]
        for x in (states[2].target, states[3].model.weights, states[3].target)
    )
    np.testing.assert_allclose(followed, 0.75 * old + 0.25 * new, rtol=1e-5)
    first, second = (critic["hidden0.weight"] for critic in states[0].learning.critics.values())
    assert not np.allclose(first, second)


@pytest.mark.parametrize(("mean", "raw_spread"), [(0, 0), (1, -1), (-0.5, 0.3)])
def test_sacs_density_integrates_to_one_and_its_entropy_is_at_most_log_2(mean, raw_spread):
    _, model = started(
        td.SAC(network=Table),
        spaces.Box(0, 50, (1,)),
        actor=[[mean, raw_spread]],
        critics=[[[0], [1]]],
    )
    noise = np.linspace(-6, 6, 4001)
    # This critic's value is the action itself.
    action, surprise = value_and_entropy(
        model, model.features(seen(4001)), None, jnp.array(noise[:, None])
    )
    assert np.trapezoid(np.exp(-surprise), action) == pytest.approx(1, abs=2e-3)
    assert np.average(surprise, weights=np.exp(-(noise**2) / 2)) < np.log(2)


@pytest.mark.parametrize(("target", "rises"), [(0.69, True), (-1, False)])
def test_the_temperature_rises_while_entropy_is_below_its_target(target, rises):
    agent, model = started(
        td.SAC(network=Table, target_entropy=target),
        spaces.Box(-1, 1, (1,)),
        actor=[[0, -1]],
        critics=[[[0], [0]]],
    )
    given = model.features(seen(500)), None, jax.random.normal(jax.random.key(0), (500, 1))
    slope = jax.grad(lambda tuned: agent.actor_loss(model, tuned, *given).mean())(
        agent.first_tuned()
    )
    assert (slope["log_temperature"] < 0) == rises


def test_discrete_sac_settles_on_the_softmax_of_its_values():
    rewards = np.array([1, 0.5, 0])
    agent = td.SAC(entropy_weight=0.5, normalize_rewards=False, discount=0.9, **SMALL)
    policy = train(
        agent, Toy([[1] * 3, [END] * 3], [[0] * 3, rewards.tolist()]).on("compiled"), 6000
    ).policy
    np.testing.assert_allclose(policy.probabilities(1), softmax(rewards / 0.5), atol=0.02)
    np.testing.assert_allclose(policy.q_values(0), 0.9 * 0.5 * logsumexp(rewards / 0.5), atol=0.03)


def test_critics_learn_each_options_spread_and_still_value_it_at_its_mean():
    # The second option pays 10 once in ten, so its errors average 0.1 × 9 + 0.9 × 1.
    agent = td.SAC(entropy_weight=9, normalize_rewards=False, **SMALL)
    policy = train(agent, Toy([[END, END]], [[0, 1.0]], jackpot=0.1).on("compiled"), 8000).policy
    model = policy.model
    for values, log_spreads in model.values_and_spreads(model.features(seen()), None):
        np.testing.assert_allclose(values.ravel(), [0, 1], atol=0.25)
        np.testing.assert_allclose(np.exp(log_spreads).ravel(), [0.01, 1.8], rtol=0.25, atol=0.05)


def test_the_entropy_that_sac_wants_counts_only_allowed_options():
    agent, model = started(
        td.SAC(network=Table), spaces.Discrete(4), actor=[[0] * 4], critics=[[[0] * 4]]
    )
    masks = jnp.array([[1, 1, 1, 1], [0, 1, 1, 0], [1, 0, 0, 0]], bool)
    np.testing.assert_allclose(agent._wanted_entropy(model.actions, masks), 0.5 * np.log([4, 2, 1]))


MOVES, PUSHES, EFFORT = np.array([[1, 0.3], [0, 1]]), np.array([[0], [0.5]]), 0.5


def optimal_push(state, horizon):
    """By the Riccati recursion, for a cost of |s'|² + EFFORT a² each step."""
    ahead = np.zeros((2, 2))
    for _ in range(horizon):
        after = np.eye(2) + ahead
        gain = np.linalg.solve(EFFORT + PUSHES.T @ after @ PUSHES, PUSHES.T @ after @ MOVES)
        ahead = MOVES.T @ after @ (MOVES - PUSHES @ gain)
    return -(gain @ state)[0]


class Regulator(td.JaxEnv):
    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))
    max_episode_steps = 5

    def reset(self, key):
        return (jax.random.uniform(key, (2,), minval=-1),) * 2

    def step(self, state, action, key):
        state = state @ MOVES.T + action @ PUSHES.T
        return state, state, -(state**2).sum(-1) - EFFORT * action[..., 0] ** 2, False, False


STARTS = np.array([[0.6, 0], [-0.3, -0.3], [0.5, -0.6]])


def test_with_the_true_model_the_planner_approaches_the_linear_quadratic_optimum():
    @jax.jit
    def plan(start):
        def returns(plans):
            def step(state, action):
                return Regulator().step(state, action, None)[:3:2]

            rewards = jax.lax.scan(step, jnp.tile(start, (400, 1)), plans)[1].sum(axis=0)
            return rewards.at[7].set(jnp.nan)  # It must rank last.

        return Search(horizon=6, candidates=400, elites=40, iterations=12, particles=1).best(
            returns, 1, jax.random.key(0)
        )

    np.testing.assert_allclose(
        [plan(s)[0, 0] for s in STARTS], [optimal_push(s, 6) for s in STARTS], atol=0.015
    )


def test_pets_learns_that_problem_and_knows_where_it_has_no_data(tmp_path):
    agent = td.PETS(
        horizon=4, discount=1, epsilon=1, update_every=0.5, learning_rate=td.Linear(5e-3, 1e-4)
    )
    train(agent, Regulator(), 2000, out=tmp_path)
    policy = td.load(tmp_path)
    np.testing.assert_allclose(
        policy.act_batch(STARTS)[:, 0], [optimal_push(s, 4) for s in STARTS], atol=0.15
    )
    near, far = policy.predict([0.5, -0.5], [0.4]), policy.predict([8, -8], [0.4])
    np.testing.assert_allclose(near.observation, [0.35, -0.3], atol=0.02)
    assert near.reward == pytest.approx(-0.2925, abs=0.1)
    assert near.termination < 0.01
    assert near.observation_spread.max() < 0.05
    assert far.disagreement > 10 * near.disagreement


@pytest.mark.slow
def test_pets_reports_noise_as_spread():
    class Noisy(Regulator):
        def step(self, state, action, key):
            after = jnp.array([100.0, 0]) * jax.random.normal(key)
            return after, after, 0.0, False, False

    agent = td.PETS(
        epsilon=1, hidden=[16], members=2, update_every=1, learning_rate=td.Linear(1e-2, 0)
    )
    forecast = train(agent, Noisy(), 2000).policy.predict([20, 0], [0])
    assert forecast.observation_spread[0] == pytest.approx(100, rel=0.15)
    assert forecast.observation[0] == pytest.approx(0, abs=15)
