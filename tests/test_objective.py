"""On its defaults, an agent maximises the score that its run reports, in whatever units."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from test_known_answers import AGENTS, marks_of
from test_resume import assert_same, stop_after
from toys import Simple, small_dqn, train

import tdlearn as td
from tdlearn.agents import agent_class
from tdlearn.arrays import squashed
from tdlearn.episodes import Episodes
from tdlearn.horizon import Horizon
from tdlearn.networks.statistics import Moments

QUICK = {"dqn", "ppo"}
every_agent = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=marks_of(name, name in QUICK)) for name in AGENTS]
)


def is_second(action):
    """Whether an action is 1, or in the upper half of a Box."""
    return jnp.ravel(action)[0] > 0.5


def two_actions(name):
    return spaces.Box(0, 1, (1,)) if AGENTS[name].continuous else spaces.Discrete(2)


class Orchard(td.JaxEnv):
    """Planting costs 10 on the first step, and pays 20 on the 120th. At 0.99 that is worth 6."""

    observation_space = spaces.Box(0, 120, (2,), np.int32)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        return (jnp.zeros(2, jnp.int32),) * 2

    def step(self, state, action, key):
        time, planted = state[0], jnp.where(state[0] == 0, is_second(action), state[1])
        reward = planted * (20.0 * (time == 119) - 10.0 * (time == 0))
        after = jnp.stack([time + 1, planted])
        return after, after, reward, time == 119, False


class HostOrchard(Simple):
    observation_space, length = spaces.MultiDiscrete([121, 2]), 120

    def see(self):
        return np.array([self.time, self.time > 0 and self.planted])

    def pay(self, action):
        self.planted = action if self.time == 0 else self.planted
        return self.planted * {0: -10.0, 119: 20.0}.get(self.time, 0.0)


@every_agent
def test_a_distant_payoff_is_not_turned_down(name):
    if name == "pets":
        pytest.skip("It plans only `horizon` steps ahead.")
    agent = agent_class(name)()
    env = HostOrchard if agent.is_tabular else Orchard(two_actions(name))
    run = train(agent, env, None)
    assert run.agent.discount >= 0.999
    assert is_second(run.policy.act(np.zeros(2, np.int32)))


def episodes_of(lengths, terminated):
    lengths = np.array(lengths)
    count = len(lengths)
    return Episodes(count, 0, lengths.sum(), (lengths**2).sum(), count * terminated, 0, 0)


@pytest.mark.parametrize(
    ("lengths", "terminated", "steps", "ahead"),
    [
        ([120] * 4, True, 10**6, 2400),
        ([120] * 4, False, 10**6, 240),
        ([100, 300], True, 10**6, 500),  # A step's episode has (100² + 300²) / 400 = 250 steps.
        ([1000] * 4, False, 10**6, 600),
        ([5, 20], True, 10**6, 100),
        ([120] * 4, True, 50_000, 500),
    ],
)
def test_the_discount_worked_by_hand(lengths, terminated, steps, ahead):
    horizon = Horizon(steps, 0.99, 600)
    horizon.add(episodes_of(lengths, terminated), horizon.next_revision)
    assert horizon.discount == pytest.approx(1 - 1 / ahead)


def test_the_discount_does_not_fall_when_episodes_shorten():
    horizon = Horizon(10**6, 0.99, 600)
    for lengths in ([200], [1] * 1000):
        horizon.add(episodes_of(lengths, False), horizon.next_revision)
    assert horizon.discount == 1 - 1 / 400


@pytest.mark.parametrize(
    "agent", [td.QLearning(), td.A2C(hidden=[4]), td.A2C(hidden=[4], memory=1)]
)
def test_a_learner_derives_its_discount_too_and_keeps_it(agent, tmp_path):
    env = HostOrchard()
    make = partial(td.Learner, agent, env.observation_space, env.action_space, steps=64_000)
    learner, (seen, _) = make(), env.reset()
    for _ in range(600):
        after, reward, over, *_ = env.step(action := learner.act(seen))
        learner.observe(seen, action, reward, after, terminated=over, truncated=False)
        seen = env.reset()[0] if over else after
    learner.save(tmp_path / "learner")
    for one in (learner, make().restore(tmp_path / "learner")):
        assert one.agent.discount == pytest.approx(1 - 1 / 640)


@pytest.mark.parametrize("agent", [td.QLearning(), td.A2C(hidden=[4])])
def test_a_derived_discount_resumes_to_the_same_bits(agent, tmp_path):
    env = "Taxi-v4" if agent.is_tabular else Orchard(spaces.Discrete(2))
    options = {"steps": 40_000, "evaluations": 3}
    train(agent, env, out=tmp_path, callback=stop_after(7000), **options)
    resumed = train(agent, env, out=tmp_path, resume=True, **options)
    assert_same(resumed, train(agent, env, **options))
    assert resumed.agent.discount > 0.99


def test_a_discount_that_was_given_stays():
    assert train(td.QLearning(discount=0.99), HostOrchard, 20_000).agent.discount == 0.99


class Offers(td.JaxEnv):
    """Take an offer from U(0, 1) and stop, or wait for the next."""

    observation_space, max_episode_steps = spaces.Box(0, 1, (1,)), 200

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        return (jax.random.uniform(key, (1,)),) * 2

    def step(self, offer, action, key):
        return *self.reset(key), is_second(action) * offer[0], is_second(action), False


@pytest.mark.parametrize("actions", [spaces.Discrete(2), spaces.Box(0, 1, (1,))])
def test_entropy_does_not_pay_sac_to_go_on_or_to_stop(actions):
    run = train(td.SAC(hidden=[32, 32]), Offers(actions), 20_000)
    assert td.evaluate(run.policy, Offers(actions)).mean > 0.85
    assert run.history["temperature"][-1] < 1


@pytest.mark.parametrize("offset", [0, 1e5])
def test_prioritized_sweeping_sees_small_differences_beside_a_large_cost(offset):
    def outcomes(wear, action):
        if action == "keep":
            return [(0.7, wear, -3 * wear - offset), (0.3, min(wear + 1, 9), -3 * wear - offset)]
        return [(1, 0, -50 - offset)] if action == "mend" else [(1, wear, -1e7)]

    actions = ["keep", "mend", "ruin"]
    mdp = td.MDP.from_function(outcomes, start_state=0, actions=actions, discount=0.95)
    assert td.suboptimality(mdp, train(td.PrioritizedSweeping(), mdp, 200_000).policy) < 3


class Gauge(Simple):
    """Pays `prize` for saying whether a reading is in the upper half of its range."""

    def __init__(self, actions, origin, scale, prize):
        self.action_space, self.origin, self.scale, self.prize = actions, origin, scale, prize

    def see(self):
        self.level = self.np_random.random()
        return np.array([self.origin + self.scale * self.level])

    def pay(self, action):
        return self.prize * ((np.ravel(action)[0] > 0.5) == (self.level > 0.5))


@pytest.mark.parametrize("units", [(1.8e9, 60, 1), (0, 1e20, 1e-20), (0, 1e-20, 1e20)])
@every_agent
def test_units_do_not_matter(name, units, tmp_path):
    entry, env = AGENTS[name], partial(Gauge, two_actions(name), *units)
    train(entry.make(), env, entry.steps // 2, out=tmp_path)
    assert td.evaluate(td.load(tmp_path), env).mean / units[2] > 0.85


class Clock(td.JaxEnv):
    observation_space, action_space = spaces.Box(0, 2**31 - 1, (1,), np.int32), spaces.Discrete(2)

    def reset(self, key):
        second = jax.random.randint(key, (1,), 0, 60)
        return second, 1_800_000_000 + second

    def step(self, second, action, key):
        return *self.reset(key), action == (second[0] >= 30), True, False


def test_a_unix_time_survives_compiled_code_and_export(tmp_path):
    import onnxruntime

    policy = train(small_dqn(), Clock(), 4000).policy
    policy.to_onnx(tmp_path / "policy.onnx")
    times = 1_800_000_000 + np.array([[2], [20], [40], [58]], np.int32)
    (exported,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        None, {"observation": times}
    )
    assert policy.act_batch(times).tolist() == exported.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_moments_in_any_unit(unit):
    moments = Moments.empty(1)
    for values in ([1.0, 3], [5.0, 7]):
        moments = moments.including(unit * jnp.array(values), jnp.ones(2, bool))
    assert (moments.mean[0] / unit, moments.spread[0] / unit) == pytest.approx((4, 5**0.5), 1e-5)


@pytest.mark.parametrize("xp", [np, jnp])
def test_large_numbers_are_squashed_but_stay_apart(xp):
    given = xp.array([0, -3, 10, 10 * np.e, -10 * np.e**2], np.float32)
    np.testing.assert_allclose(squashed(given), [0, -3, 10, 20, -30], rtol=1e-6)
    assert np.isfinite(squashed(xp.array([np.inf], np.float32))).all()


@pytest.mark.parametrize("shape", [(42, 48, 3), (21, 22, 1)])
def test_every_pixel_is_seen(shape):
    space = spaces.Box(0, 255, shape, np.uint8)
    policy = td.Learner(td.PQN(hidden=[8]), space, spaces.Discrete(2), steps=1).policy
    picture = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    changed = picture.copy()
    changed[-1, -1] ^= 255
    q = [policy.q.preferences(policy.read(one[None], None)[0]) for one in (picture, changed)]
    assert not np.array_equal(*q)


def test_a_constant_observation_leaves_hidden_units_alive():
    class Still(Simple):
        def see(self):
            return np.zeros(1)

    first, later = (train(small_dqn(), Still, steps).policy.q.weights for steps in (1, 512))
    assert not np.array_equal(first["head.weight"], later["head.weight"])
