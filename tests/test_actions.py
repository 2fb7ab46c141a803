"""Every kind of action space: encoding, masks, distributions, and agents that learn on them."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats
from toys import RUNNERS, VECTOR_FORMS, Bandit, small_dqn, train, vector

import tdlearn as td
from tdlearn.policies.distributions import Distribution, host_noise
from tdlearn.spaces import nesting
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.masks import read_each

LARGEST = np.finfo(np.float32).max
UNEVEN = spaces.Box(np.float32([0, 10]), np.float32([1, 30]))
MIXED = spaces.Dict(
    gear=spaces.Discrete(3, start=-1),
    more=spaces.Tuple([UNEVEN, spaces.MultiBinary(2)]),
    slots=spaces.MultiDiscrete([2, 4], start=[5, 0]),
)
SPACES = [
    UNEVEN,
    MIXED,
    spaces.Discrete(4, start=7),
    spaces.MultiDiscrete([[2, 3], [4, 1]], dtype=np.int8),
    spaces.MultiBinary([2, 2]),
    spaces.Box(0.1, 0.3, (2, 2), np.float64),
    spaces.Box(-3, 4, (2,), np.int64),
    spaces.Box(2, 2, ()),
    spaces.Box(np.float32([-np.inf, 5, -LARGEST]), np.float32([np.inf, np.inf, LARGEST])),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_any_scores_give_an_action_in_the_space_that_reads_back_the_same(space):
    actions, rng = Actions(space), np.random.default_rng(0)
    scores = rng.normal(0, 2, (200, actions.count + actions.reals)).astype(np.float32)
    batch = actions.to_env(actions.choose(scores, None))
    assert all(map(space.contains, actions.each(batch)))
    again = actions.to_env(actions.from_env(list(actions.each(batch))))
    for leaf in nesting.leaves(space):
        np.testing.assert_allclose(leaf.of(again), leaf.of(batch), rtol=1e-6, atol=1e-6)


def test_zero_is_the_middle_of_a_box_and_whole_numbers_are_equally_wide():
    assert Actions(UNEVEN).to_env(np.float32([[0, 0], [-1, 5]])).tolist() == [[0.5, 20], [0, 30]]
    wholes = Actions(spaces.Box(1, 4, (), np.int64)).to_env(
        np.linspace(-0.999, 0.999, 400)[:, None]
    )
    assert np.bincount(wholes).tolist() == [0, 100, 100, 100, 100]


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.MultiDiscrete([2, 3]), [1, 0, 0, 1, 1], "10011"),
        (spaces.MultiDiscrete([2, 3]), (np.int8([1, 0]), np.int8([0, 1, 1])), "10011"),
        (spaces.MultiDiscrete([2, 2]), np.array([[1, 0], [0, 1]]), "1001"),
        (spaces.MultiDiscrete([[2], [1]]), (([0, 1],), ([1],)), "011"),
        (spaces.MultiBinary(2), [[1, 0], [1, 1]], "1011"),
        (MIXED, {"slots": ([0, 1], [1, 0, 0, 1]), "gear": [0, 1, 1]}, "0111111011001"),
        (MIXED, {"more": (None, [1, 0, 0, 1])}, "1111001111111"),
    ],
)
def test_masks_may_be_flat_or_nested(space, mask, expected):
    assert read_each(Actions(space), [mask] * 2).tolist() == [[bit == "1" for bit in expected]] * 2


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.MultiBinary(3), [1, 0, 1], "a pair"),
        (spaces.MultiDiscrete([2, 3]), ([1, 0, 1], [1, 1]), "there are 2 actions"),
        (spaces.MultiDiscrete([1, 3]), np.ones((2, 2)), "has shape"),
        (MIXED, {"gears": [1, 1, 1]}, "has the parts"),
        (UNEVEN, [1, 1], "there are 0 actions"),
    ],
)
def test_masks_that_do_not_fit_are_refused(space, mask, message):
    with pytest.raises(td.SpaceError, match=message):
        read_each(Actions(space), [mask])


def test_the_distribution_agrees_with_scipy_and_with_its_own_samples():
    actions = Actions(spaces.Tuple([spaces.MultiDiscrete([2, 3]), UNEVEN]))
    rng = np.random.default_rng(0)
    mask = np.array([1, 1, 1, 0, 1], bool)
    scores = np.tile([0, np.log(3), 0, 50, 0, 0.2, -1], (40_000, 1))
    policy = Distribution.of(actions, scores, np.log([0.5, 2]), mask)
    normal = stats.norm([0.2, -1], [0.5, 2])
    expected = np.log(0.75 * 0.5) + normal.logpdf([1, 1]).sum()
    assert policy.log_probability(np.array([1, 2, 1, 1.0]))[0] == pytest.approx(expected)
    entropy = stats.entropy([1, 3]) + np.log(2) + normal.entropy().sum()
    assert policy.entropy()[0] == pytest.approx(entropy)

    drawn = policy.sample(host_noise(actions, 40_000, rng))
    assert set(drawn[:, 1]) == {0, 2}
    assert -policy.log_probability(drawn).mean() == pytest.approx(entropy, abs=0.02)
    other = Distribution.of(actions, 0 * scores, np.zeros(2), mask)
    sampled = (policy.log_probability(drawn) - other.log_probability(drawn)).mean()
    assert policy.divergence_to(other)[0] == pytest.approx(sampled, abs=0.05)


def mixed_reward(action, xp):
    """Gear 1 and slot 3 pay most, but are masked. The best is 0, (0.2, 12), (1, 0) and (6, 2)."""
    amounts, switches = action["more"]
    miss = (amounts[0] - 0.2) ** 2 + ((amounts[1] - 12) / 20) ** 2
    return action["gear"] + switches[0] - switches[1] + action["slots"].sum() - 20 * miss


MIXED_BANDIT = Bandit(
    MIXED,
    mixed_reward,
    mask={"gear": np.int8([1, 1, 0]), "slots": np.int8([1, 1, 1, 1, 1, 0])},
    mask_space=spaces.Dict(gear=spaces.MultiBinary(3), slots=spaces.MultiBinary(6)),
)
SMALL = {"hidden": [32], "learning_rate": td.Linear(0.01, 0)}
PLANNER = {"horizon": 1, "members": 2, "update_every": 1, "epsilon": 0.5}


@pytest.mark.parametrize(
    ("agent", "runner", "steps"),
    [
        (td.PPO(rollout_length=16, epochs=4, **SMALL), "compiled", 20_000),
        pytest.param(
            td.REINFORCE(rollout_length=4, **SMALL), "host", 12_000, marks=pytest.mark.slow
        ),
        (td.ACER(rollout_length=4, **SMALL), "host", 6000),
        (td.SAC(batch_size=64, **SMALL), "host", 4000),
        pytest.param(td.PETS(**SMALL | PLANNER), "host", 2000, marks=pytest.mark.slow),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, td.Agent) else value,
)
def test_agents_learn_a_masked_mix_of_every_kind_of_action(agent, runner, steps, tmp_path):
    run = train(agent, MIXED_BANDIT.on(runner), steps, out=tmp_path)
    policy, rng = td.load(tmp_path), np.random.default_rng(0)
    best = policy.act(MIXED_BANDIT.seen)
    assert MIXED.contains(best)
    assert [best["gear"], *best["more"][1], *best["slots"]] == [0, 1, 0, 6, 2]
    assert mixed_reward(best, np) == pytest.approx(9, abs=0.3)
    assert np.nanmax(run.history["episode_return"]) <= 9
    drawn = policy.act_batch([MIXED_BANDIT.seen] * 20, rng=rng)
    assert drawn["gear"].max() == 0


def test_an_unsquashed_policy_learns_without_bounds():
    bandit = Bandit(SPACES[-1], lambda a, xp: -((a - xp.asarray([-3, 7, 2])) ** 2).sum())
    policy = train(td.A2C(rollout_length=4, **SMALL), bandit.on("compiled"), 30_000).policy
    np.testing.assert_allclose(policy.act(0), [-3, 7, 2], atol=0.3)


WIDE = spaces.MultiDiscrete([[10, 10, 10], [10, 20, 5]], start=np.full((2, 3), 1))
WIDE_BEST = np.array([[3, 10, 1], [7, 12, 2]])


@pytest.mark.parametrize(
    ("agent", "runner"),
    [
        *((small_dqn(learning_rate=3e-3, epsilon=0.5), runner) for runner in RUNNERS),
        (td.PGQL(rollout_length=4, **SMALL), "host"),
    ],
    ids=["dqn-compiled", "dqn-host", "pgql"],
)
def test_a_million_combinations_take_a_few_dozen_outputs(agent, runner):
    # The best option of the first branch is masked, so the one before it is taken.
    mask = np.int8(np.arange(65) != 2)
    reward = lambda a, xp: (a == WIDE_BEST).sum() + 0.7 * (a[0, 0] == 2)  # noqa: E731
    bandit = Bandit(WIDE, reward, mask, spaces.MultiBinary(65))
    policy = train(agent, bandit.on(runner), 20_000).policy
    assert policy.act(bandit.seen).tolist() == [[2, 10, 1], [7, 12, 2]]
    assert policy.q_values(bandit.seen).shape == (65,)
    np.testing.assert_allclose(
        np.add.reduceat(policy.probabilities(bandit.seen), [0, 10, 20, 30, 40, 60]), 1
    )
    assert policy.probabilities(bandit.seen)[2] == 0


class Shelves(gym.Env):
    """Gives a nested mask in `info`, which forbids a different option each step."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Dict(a=spaces.Discrete(3), b=spaces.MultiDiscrete([2, 3]))

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.look()

    def look(self):
        allowed = np.int8(np.arange(3) != self.time % 3)
        return self.time % 3, {"action_mask": {"a": allowed, "b": (np.int8([1, 1]), allowed)}}

    def step(self, action):
        assert self.time % 3 not in (action["a"], action["b"][1])
        self.time += 1
        seen, info = self.look()
        return seen, 1.0, False, self.time == self.length, info


def test_nested_masks_in_info_hold_in_every_form_of_environment():
    makers, agent = [Shelves, lambda: Shelves(7)], small_dqn()
    forms = [vector(makers, *form) for form in VECTOR_FORMS]
    for env, options in [(Shelves, {"num_envs": 2}), *zip(forms, itertools.repeat({}))]:
        policy = train(agent, env, 200, **options).policy
        assert set(td.evaluate(policy, env, episodes=2, sample=True).returns) <= {4, 7}


@pytest.mark.parametrize(
    ("agent", "space", "message"),
    [
        (td.DQN(), UNEVEN, r"DQN needs Discrete.*td\.PPO.*td\.TD3, td\.SAC, td\.PETS\.$"),
        (td.DQN.rainbow(), MIXED, r"td\.ACER, td\.SAC, td\.PETS\.$"),
        (td.TD3(), spaces.Discrete(2), r"td\.DQN.*td\.SAC.*td\.QLearning"),
        (td.QLearning(), WIDE, r"(?s)needs a Discrete.*td\.DQN, td\.PQN"),
        (td.SAC(), spaces.Box(0, np.inf, (1,)), r"finite low and high.*td\.ACER\.$"),
        (td.DDPG(), spaces.Box(-LARGEST, LARGEST, (1,)), "finite low and high"),
        (td.PPO(), spaces.Text(3), "no fixed size"),
    ],
)
def test_an_agent_that_cannot_take_a_space_names_those_that_can(agent, space, message):
    with pytest.raises(td.SpaceError, match=message):
        td.Learner(agent, spaces.Discrete(1), space, steps=10)
