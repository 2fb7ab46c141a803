"""The policy-gradient agents' updates, against exact gradients and each other."""

import dataclasses

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from scipy.special import softmax
from toys import CHAIN, Table, arrays, train

import tdlearn as td
from tdlearn import rules
from tdlearn.policies.distributions import Distribution
from tdlearn.policies.stochastic import implied_advantages
from tdlearn.replay import Sample
from tdlearn.spaces.actions import Actions

RNG = np.random.default_rng(0)
# Three states and an end, which each step reaches with a chance of about one in six.
TRANSITIONS = RNG.dirichlet([1, 1, 1, 0.6], (4, 2))
REWARDS, LOGITS = RNG.normal(1, 1, (4, 2)), RNG.normal(0, 0.7, (4, 2))
MODEL = td.MDP(TRANSITIONS, REWARDS, 0.8, terminal=[False] * 3 + [True], start=[1, 0, 0, 0])
PLAIN = {"normalize_rewards": False, "max_grad_norm": None, "entropy_weight": 0}


def exact_gradient():
    def value(logits):
        return td.policy_values(MODEL, softmax(logits, axis=1))[0]

    nudges = 1e-5 * np.eye(8).reshape(8, 4, 2)
    return np.reshape([(value(LOGITS + h) - value(LOGITS - h)) / 2e-5 for h in nudges], (4, 2))


class Sampled(td.JaxEnv):
    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, key):
        return 0, 0

    def step(self, state, action, key):
        reached = jax.random.categorical(key, jnp.log(TRANSITIONS)[state, action])
        return reached, reached, jnp.asarray(REWARDS)[state, action], reached == 3, False


class Offset(Table):
    """Starts as LOGITS, or as a poor critic. Only the offsets from that are learned."""

    def __call__(self, one_hot):
        start = LOGITS if self.values.shape[1] == 2 else np.array([[5.0], [-1], [0], [0]])
        return one_hot @ (self.values + start)


@pytest.mark.parametrize("baseline", [True, False])
def test_reinforce_follows_the_exact_gradient_though_episodes_span_blocks(baseline):
    # The steps are too small to change the policy, and so add up to the sum of the gradients.
    # Most episodes are cut by blocks of two, so trusting the poor critic there would show.
    agent = td.REINFORCE(
        network=Offset,
        optimizer=optax.sgd(1e-9),
        rollout_length=2,
        baseline=baseline,
        discount=0.8,
        **PLAIN,
    )
    run = train(agent, Sampled(), 2_000_000, num_envs=1000)
    total = run.policy.model.weights["actor"]["values"] / 1e-9 * 2000
    np.testing.assert_allclose(total / run.history["episodes"][-1], exact_gradient(), atol=0.012)
    assert abs(exact_gradient()).max() > 0.1


def model_of(agent, space=Sampled.action_space, states=4, **tables):
    """The agent with numbers for its schedules, and its model with the given tables."""
    agent = agent.resolved(1)
    agent = agent.with_values(
        {k: float(np.ravel(v)[0]) for k, v in agent.reals_at(np.zeros(1)).items()}
    )
    task = agent.task(spaces.Discrete(states), space)
    model = jax.jit(lambda: agent.start(task, jax.random.key(0)).model)()
    weights = model.weights | {
        name: {"values": jnp.asarray(x, jnp.float32)} for name, x in tables.items()
    }
    return agent, task, dataclasses.replace(model, weights=weights)


@pytest.mark.parametrize("truncation", [0.3, 1, 10])
def test_acer_corrects_off_policy_samples_to_the_exact_gradient(truncation):
    # States come by their discounted visits under π, actions from a very different μ, and the
    # critic is exact. Every outcome is listed with its chance, so the mean is exact too.
    pi, mu = softmax(LOGITS, axis=1), np.tile([0.93, 0.07], (4, 1))
    acer = td.ACER(network=Table, truncation=truncation, trust_region=None, discount=0.8, **PLAIN)
    agent, task, model = model_of(
        acer, actor=LOGITS, critic=td.policy_q_values(MODEL, pi).clip(-99)
    )
    moves = np.einsum("sa,sat->st", pi, TRANSITIONS)[:3, :3]
    visits = np.linalg.solve(np.eye(3) - 0.8 * moves.T, [1, 0, 0])
    state, action, reached = np.indices((3, 2, 4)).reshape(3, 1, -1)
    chance = visits[state] * mu[state, action] * TRANSITIONS[state, action, reached]
    seen, after = (
        task.observations.blank(1, 24)._replace(vector=1.0 * x[..., None]) for x in (state, reached)
    )
    block = td.Block(
        seen, None, action, REWARDS[state, action], after, None, reached == 3, reached == 3, chance
    )
    block = jax.tree.map(jnp.asarray, block)
    behaviour = Distribution.of(task.actions, jnp.log(mu[state]), jnp.zeros(0), None)

    def loss(weights):
        current = dataclasses.replace(model, weights=weights)
        return agent.segment_loss(current, current, block, behaviour, None)[0]

    with jax.default_matmul_precision("highest"):  # A GPU rounds its products otherwise.
        gradient = jax.jit(jax.grad(loss))(model.weights)
    np.testing.assert_allclose(-24 * gradient["actor"]["values"], exact_gradient(), atol=1e-5)
    np.testing.assert_allclose(gradient["critic"]["values"], 0, atol=1e-6)


def test_acers_trust_region_bounds_the_step_among_probabilities():
    agent, task, _ = model_of(td.ACER(network=Table, trust_region=0.5))
    policy, average = (
        Distribution.of(task.actions, jnp.log(jnp.array(p)), jnp.zeros(0), None)
        for p in ([0.2, 0.8], [0.6, 0.4])
    )
    # k = -(3, 0.5) and g = (-2, 0), so k · g = 6 and z = g - 5.5 / 9.25 k.
    z = agent._trusted(jnp.array([-2 * 0.2, 0]), policy, average) / jnp.array([0.2, 0.8])
    np.testing.assert_allclose(z, [-2 + 3 * 5.5 / 9.25, 0.5 * 5.5 / 9.25], rtol=1e-5)
    np.testing.assert_allclose(agent._trusted(jnp.array([0.4, 0]), policy, average), [0.4, 0])


def test_a_stochastic_dueling_critic_averages_to_the_state_value():
    tables = {"critic": [[3.0]], "actor": [[0.3]], "advantage": [[1.0], [4.0]]}
    agent, task, model = model_of(td.ACER(network=Table), spaces.Box(-1, 1, (1,)), 1, **tables)
    features = model.features(jax.tree.map(jnp.asarray, task.observations.blank(20_000)))
    policy, outputs = model(features, None)
    noise = RNG.normal(size=(7, 20_000, 1))
    taken = agent._critique(
        model, features, policy, outputs, policy.sample(noise[0]), noise[1:]
    ).taken
    assert taken.std() > 1
    assert taken.mean() == pytest.approx(3, abs=0.06)


def test_a2c_is_ppo_with_one_epoch_and_one_batch():
    shared = {
        "hidden": [8],
        "rollout_length": 16,
        "trace_decay": 0.9,
        "entropy_weight": 0.1,
        "optimizer": optax.sgd(0.1),
    }
    ppo = td.PPO(epochs=1, batch_size=10**6, normalize_advantages=False, **shared)
    runs = [train(agent, CHAIN.on("host"), 1024) for agent in (td.A2C(**shared), ppo)]
    np.testing.assert_allclose(*(arrays(run.policy) for run in runs), atol=1e-5)
    # Its one batch is the first, where ρ is 1.
    assert runs[1].history["clipped"].max() == 0
    assert runs[1].history["divergence"].max() < 1e-6


def test_pgql_reads_consistent_action_values_off_its_policy():
    agent, task, model = model_of(
        td.PGQL(network=Table, entropy_weight=0.5, normalize_rewards=False),
        actor=LOGITS,
        critic=np.full((4, 1), 2),
    )
    policy = agent.policy(task, jax.device_get(model))
    q, chances = policy.q_values(1), policy.probabilities(1)
    assert chances @ q == pytest.approx(2)
    np.testing.assert_allclose(softmax(q / 0.5), chances, rtol=1e-5)

    seen = task.observations.blank(1)._replace(vector=jnp.ones((1, 1)))
    assert agent.q_goal(model, Sample(seen, 0, 1.0, 0.9, seen, None, 1)) == pytest.approx(
        1 + 0.9 * q.max()
    )
    only_worst = jnp.array([q == q.min()])
    assert agent.q_goal(model, Sample(seen, 0, 1.0, 0.9, seen, only_worst, 1)) == pytest.approx(
        1 + 0.9 * 2
    )

    def loss(weights):
        given = model.features(seen), None, jnp.array([0]), jnp.array([5.0]), 1
        return agent.error_loss(dataclasses.replace(model, weights=weights), *given)[0]

    # The policy moves by δ ∇log π, and the critic by δ.
    gradient, error = jax.grad(loss)(model.weights), 5 - q[0]
    np.testing.assert_allclose(
        -gradient["actor"]["values"][1], error * ([1, 0] - chances), rtol=1e-5
    )
    np.testing.assert_allclose(-gradient["critic"]["values"][1], error, rtol=1e-5)


def test_pgql_on_q_learning_alone_finds_the_optimal_action_values():
    agent = td.PGQL(
        hidden=[32], discount=0.9, q_weight=1, entropy_weight=1, learning_rate=td.Linear(0.01, 0)
    )
    policy = train(agent, CHAIN.on("compiled"), 30_000).policy
    np.testing.assert_allclose(
        [policy.q_values(s) for s in range(3)], [[1, 8.1], [1, 9], [1, 10]], atol=0.3
    )


def test_implied_advantages_are_centred_in_each_branch():
    actions = Actions(spaces.MultiDiscrete([2, 3]))
    policy = Distribution.of(
        actions, RNG.normal(size=5), np.zeros(0), np.array([1, 1, 0, 1, 1], bool)
    )
    np.testing.assert_allclose(
        (policy.chances * implied_advantages(policy, 0.3)).sum(-1), 0, atol=1e-6
    )


def test_the_bonus_pulls_back_only_what_outgrows_finite_bounds():
    box = spaces.Box(np.float32([0, 0, -np.inf]), np.float32([9, 9, np.inf]))
    mean, log_std = jnp.array([0.5, -3, 7]), jnp.array([-1.0, 1, 2])
    policy = Distribution.of(Actions(box), mean, log_std, None)
    slope = jax.grad(td.A2C(entropy_weight=0.1).bonus)(policy)
    np.testing.assert_allclose(slope.mean, [0, 0.01 * 2 * 2, 0])
    np.testing.assert_allclose(slope.log_std, [0.1, -0.1, 0.1], rtol=1e-6)


def test_gae_worked_by_hand():
    # The second step is truncated, and the fourth terminated. δ = (1, 6, -0.5, 0).
    flags = jnp.array([0, 0, 0, 1], bool), jnp.array([0, 1, 0, 1], bool)
    given = (
        jnp.array([1.0, 2, 3, 4]),
        jnp.array([0.5, 1, 5.5, 4]),
        jnp.array([1.0, 10, 4, 99]),
        *flags,
    )
    for decay, expected in [(0, [1, 6, -0.5, 0]), (0.5, [2.5, 6, -0.5, 0]), (1, [4, 6, -0.5, 0])]:
        assert rules.generalized_advantages(*given, 0.5, decay).tolist() == expected


def test_retrace_uses_the_next_steps_trace():
    rewards, q, values, traces = jnp.array([[1.0, 2, 3], [4, 1, 2], [6, 8, 10], [0.9, 0.5, 0.25]])
    never = jnp.zeros(3, bool)
    # 3 + 5 = 8; 2 + (8 + 0.25 (8 - 2)) / 2 = 6.75; 1 + (6 + 0.5 (6.75 - 1)) / 2 = 5.4375.
    assert rules.retrace(rewards, q, values, traces, never, never, 0.5).tolist() == [
        5.4375,
        6.75,
        8,
    ]
    cut = jnp.array([True, False, False])
    assert rules.retrace(rewards, q, values, traces, never, cut, 0.5)[0] == 4
    assert rules.retrace(rewards, q, values, traces, cut, cut, 0.5)[0] == 1


def test_the_clip_stops_only_gains():
    ratios, advantages = jnp.array([1.5, 0.5, 1.5, 0.5]), jnp.array([2.0, 2, -2, -2])
    assert rules.clipped_surrogate(ratios, advantages, 0.25).tolist() == [2.5, 1, -3, -1.5]


def test_a_trust_region_is_never_left():
    ascent, slope = RNG.normal(size=(2, 1000, 5))
    z = rules.within_trust_region(ascent, slope, 0.1)
    inside = (ascent * slope).sum(1) <= 0.1
    np.testing.assert_allclose((z * slope).sum(1)[~inside], 0.1, atol=1e-5)
    np.testing.assert_allclose(z[inside], ascent[inside], rtol=1e-6)


class ShortCorridor(gym.Env):
    """Three cells that look alike. In the second, left and right are swapped."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell = max(0, self.cell + (1 if (action == 1) != (self.cell == 1) else -1))
        return 0, -1.0, self.cell == 3, False, {}


def test_on_the_short_corridor_the_run_chooses_and_reports_the_sampling_policy(tmp_path):
    run = td.train(
        td.REINFORCE(discount=1), ShortCorridor, steps=300_000, out=tmp_path, progress=False
    )
    assert run.last_policy.probabilities(0)[1] == pytest.approx(2 - 2**0.5, abs=0.025)
    assert run.evaluation.sampled
    assert "sampling" in repr(run.evaluation)
    assert run.score == pytest.approx(-11.66, abs=3)
    assert td.load(tmp_path).best_sampled
    greedy = td.evaluate(run.policy, ShortCorridor, episodes=1, max_episode_steps=99, sample=False)
    assert greedy.cut_short.all()
    assert td.evaluate(td.load(tmp_path), ShortCorridor).mean == pytest.approx(-11.66, abs=3)


def test_where_greedy_play_is_as_good_it_is_the_one_scored():
    run = train(td.A2C(hidden=[8]), CHAIN.on("host"), 20_000, evaluations=4)
    assert (run.score, run.evaluation.sampled, run.policy.best_sampled) == (10, False, False)


def test_a_learner_keeps_its_action_as_drawn_unless_another_was_taken():
    agent = td.A2C(hidden=[4], initial_std=5000, rollout_length=3)
    box = spaces.Box(10, 30, (2,))
    learner = td.Learner(agent, spaces.Discrete(1), box, steps=3)
    for change in (0, 0, 1):
        action = learner.act(0)
        assert set(action) <= {10, 30}
        action[:change] = 15
        learner.observe(0, action, 0.0, 0, terminated=False, truncated=False)
    assert learner.block.action[2, 0, 0] == -0.5
    assert (abs(np.delete(learner.block.action, 4)) > 1).all()
