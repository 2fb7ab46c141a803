import dataclasses
import pickle

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from toys import CHAIN, END, FOREVER, RUNNERS, Table, Toy, arrays, small_dqn, train

import tdlearn as td
from tdlearn.replay import Sample

CHAIN_VALUES = [[1, 8.1], [1, 9], [1, 10]]


def own_network(input_shape, outputs, key):
    return eqx.nn.MLP(input_shape[0], outputs, 32, 1, activation=jnp.tanh, key=key)


VARIANTS = {
    "plain": {"double": False, "dueling": False, "loss": "huber", "max_grad_norm": 10},
    "prioritized": {"prioritized": True},
    "noisy streams": {"noisy": True, "separate_streams": True, "epsilon": 0.5},
    "categorical": {
        "value_distribution": "categorical",
        "prioritized": True,
        "learning_rate": 3e-3,
    },
    "quantile": {"value_distribution": "quantile", "atoms": 4},
    "no target": {"target_every": None},
    "no replay": {"replay_size": None, "epsilon": 1.0},
    "raw units": {
        "normalize_rewards": False,
        "normalize_observations": False,
        "learning_rate": td.Linear(0.01, 0),
    },
    "own parts": {
        "network": own_network,
        "optimizer": optax.adamw(2e-3),
        "loss": lambda prediction, target: (prediction - target) ** 2,
    },
}


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
def test_each_variant_learns_the_true_values(settings):
    policy = train(small_dqn(**settings), CHAIN.on("compiled"), 16_000).policy
    np.testing.assert_allclose([policy.q_values(s) for s in range(3)], CHAIN_VALUES, atol=0.2)


@pytest.mark.parametrize("name", ["prioritized", "no replay", "noisy streams"])
def test_both_runners_agree(name):
    early = [train(small_dqn(**VARIANTS[name]), CHAIN.on(runner), 640) for runner in RUNNERS]
    assert [run.runner for run in early] == RUNNERS
    assert early[0].updates == early[1].updates == (640 - 64) / 2
    np.testing.assert_allclose(*(arrays(run.policy) for run in early), atol=2e-4)


@pytest.mark.parametrize("runner", RUNNERS)
def test_n_step_windows_bootstrap_at_a_time_limit(runner):
    policy = train(small_dqn(n_step=3), FOREVER.on(runner), 8000).policy
    np.testing.assert_allclose(policy.q_values(0), 10, atol=0.1)


@pytest.mark.parametrize(
    ("target_every", "expected"),
    [(None, [0.5, 0.975, 1.42625, 1.8549375]), (2, [0.5, 0.75, 1.2125, 1.44375])],
)
def test_updates_worked_by_hand(target_every, expected):
    # Q += 0.5 (1 + 0.9 B - Q), where B is Q itself or its copy from every second step.
    agent = td.DQN(
        network=Table,
        optimizer=optax.sgd(0.5),
        discount=0.9,
        target_every=target_every,
        replay_size=None,
        warmup=0,
        update_every=1,
        block_steps=1,
        dueling=False,
        normalize_rewards=False,
    )
    learner = td.Learner(agent, spaces.Discrete(1), spaces.Discrete(2), steps=4)
    for value in expected:
        learner.observe(0, 1, 1.0, 0, terminated=False, truncated=False)
        assert learner.policy.q_values(0) == pytest.approx([0, value])


@pytest.mark.parametrize(("double", "expected"), [(False, 6.0), (True, 3.0)])
def test_the_double_setting_decides_who_selects(double, expected):
    agent = td.DQN(network=Table, dueling=False, double=double, normalize_rewards=False).resolved(1)
    task = agent.task(spaces.Discrete(1), spaces.Discrete(3))
    blank = jax.jit(
        lambda: agent.with_values({"learning_rate": 0.0}).start(task, jax.random.key(0)).online
    )()
    online = dataclasses.replace(blank, weights={"values": jnp.array([[2.0, 7, 5]])})
    target = dataclasses.replace(blank, weights={"values": jnp.array([[10.0, 4, 6]])})
    seen = task.observations.blank(1)
    assert (
        agent.targets(
            online, target, Sample(seen, 0, jnp.ones(1), jnp.full(1, 0.5), seen, None, True)
        )
        == expected
    )


def test_dueling_heads_centre_the_advantages():
    learner = td.Learner(td.DQN(network=Table), spaces.Discrete(1), spaces.Discrete(3), steps=1)
    q = dataclasses.replace(learner.policy.q, weights={"values": jnp.array([[10.0, 1, 2, 6]])})
    assert q.outputs(q.features(q.observations.blank(1))).tolist() == [[8, 9, 13]]


@pytest.mark.parametrize("num_envs", [1, 4, 7])
@pytest.mark.parametrize("start", [0, 501 * 2**32], ids=["early", "past 32 bits"])
def test_counts_are_in_steps_whatever_the_number_of_environments(num_envs, start):
    agent = td.DQN(target_every=501, update_every=4, warmup=0)
    block = agent.block_length(num_envs) * num_envs
    before = start + np.arange(0, 10_020, block)
    due = agent.due(before, before + block)
    assert due["copy_target"].sum() == 20
    assert due["updates"].sum() == (before[-1] - start + block) // 4


@pytest.mark.parametrize(("num_envs", "update_every"), [(1, 4), (8, 4), (7, 3), (4, 0.25)])
def test_updates_really_made(num_envs, update_every):
    agent = small_dqn(update_every=update_every, warmup=0)
    run = train(agent, CHAIN.on("compiled"), 8000, num_envs=num_envs)
    assert 8000 <= run.steps < 8070
    assert run.updates == run.steps // update_every


@pytest.mark.parametrize(
    ("settings", "chance_of_best"),
    [({"epsilon": 0.3, "warmup": 0}, 0.85), ({"epsilon": 0.0, "warmup": 10**6}, 0.5)],
    ids=["epsilon", "warm-up"],
)
def test_exploration_is_uniform_over_allowed_actions(settings, chance_of_best):
    agent = small_dqn(learning_rate=0, **settings)
    learner = td.Learner(agent, spaces.Discrete(1), spaces.Discrete(3), steps=10_000)
    mask = np.arange(3) != learner.policy.act(0)
    best, actions = learner.policy.act(0, mask), []
    for _ in range(10_000):
        actions.append(learner.act(0, mask))
        learner.observe(0, actions[-1], 0.0, 0, terminated=False, truncated=False, next_mask=mask)
    assert mask[actions].all()
    assert np.mean(np.array(actions) == best) == pytest.approx(chance_of_best, abs=0.02)


class Echo(gym.Env):
    """Shows one of two fixed observations, and pays for naming which."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, shown):
        self.observation_space, self.shown = space, shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = self.np_random.integers(2)
        return self.shown[self.answer], {}

    def step(self, action):
        return self.shown[0], float(action == self.answer), True, False, {}


PICTURE = spaces.Box(0, 255, (6, 8, 3), np.uint8)
PARTS = spaces.Tuple([spaces.MultiDiscrete([3, 4]), spaces.MultiBinary(5), spaces.Discrete(3)])


@pytest.mark.parametrize(
    "space",
    [PICTURE, spaces.Dict(camera=PICTURE, parts=PARTS, heat=spaces.Box(990, 1010, (2, 2)))],
    ids=["picture", "nested"],
)
def test_learns_from_any_kind_of_observation(space, tmp_path):
    space.seed(0)
    shown = [space.sample(), space.sample()]
    train(small_dqn(), lambda: Echo(space, shown), 2000, out=tmp_path)
    policy = td.load(tmp_path)
    assert [policy.act(observation) for observation in shown] == [0, 1]
    assert policy.act_batch(shown).tolist() == [0, 1]


@pytest.mark.parametrize("runner", RUNNERS)
def test_new_seeds_and_real_settings_take_effect_without_compiling(runner):
    compiles = []

    def listen(event, *_, **__):
        compiles.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    train(small_dqn(hidden=[17], max_grad_norm=5), FOREVER.on(runner), evaluations=2)
    assert compiles
    compiles.clear()
    reals = {"discount": 0.5, "learning_rate": 3e-3, "epsilon": 1, "max_grad_norm": 9.0}
    agent = small_dqn(hidden=[17], **reals)
    policy = train(agent, FOREVER.on(runner), 3000, seed=2**40, evaluations=2).last_policy
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiles
    np.testing.assert_allclose(policy.q_values(0), 2, atol=0.05)


def test_a_changed_jax_environment_is_not_served_old_code():
    env = FOREVER.on("compiled")
    for reward in (1.0, 2.0):
        env.toy = Toy(FOREVER.moves, [[reward, reward]], limit=5)
        assert train(small_dqn(), env).history["episode_return"][-1] == 5 * reward


def test_schedules():
    assert td.Linear(1, 0.1, 1000)(np.array([0, 500, 5000])) == pytest.approx([1, 0.55, 0.1])
    assert td.Linear(1, 0).fixed(300).steps == 300
    assert td.Linear(1, 0, fraction=0.1).fixed(300).fixed(900).steps == 30


def test_settings_are_frozen_comparable_and_portable():
    agent = td.DQN(hidden=[8], replay_size=1e4)
    assert agent == td.DQN(hidden=(8,), replay_size=10_000) == pickle.loads(pickle.dumps(agent))
    with pytest.raises(dataclasses.FrozenInstanceError):
        agent.double = False


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 0.9}, "tdlearn calls it 'discount'"),
        ({"batchsize": 8}, "Did you mean 'batch_size'"),
        ({"discount": 1.5}, "discount must be a number from 0 to 1, but it is 1.5"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"epsilon": td.Linear(2, 0)}, "The start of epsilon"),
        ({"update_every": 1e-9}, "the limit is"),
        ({"hidden": 64}, "list of layer widths"),
        ({"batch_size": 0.5}, "whole number"),
        ({"double": "no"}, "true or false"),
        ({"loss": "hubber"}, "Did you mean 'huber'"),
        ({"optimizer": optax.adam}, "Optax optimiser"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.2}, "no effect"),
    ],
)
def test_bad_settings_are_refused_when_built(settings, message):
    with pytest.raises(td.SettingError, match=message):
        td.DQN(**settings)


def test_importance_weights_undo_the_bias_of_priorities():
    # Jackpots have the larger errors, so they are replayed far more often than they happen.
    env, settings = Toy([[END]], [[1.0]], jackpot=0.1).on("compiled"), {"prioritized": True}
    biased, corrected = (
        train(small_dqn(priority_correction=beta, **settings), env, 30_000).policy.q_values(0)[0]
        for beta in (0, 1)
    )
    assert biased == pytest.approx(2.02, abs=0.3)  # Where 0.1 (10 - q)^1.6 = 0.9 q^1.6.
    assert corrected == pytest.approx(1, abs=0.3)
