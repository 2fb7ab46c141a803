import dataclasses
import enum
import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from models import random_arrays
from scipy import sparse

import tdlearn as td

COIN = np.full((2, 2, 2), 0.5), np.zeros((2, 2))


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


def test_all_mixes_of_dense_and_sparse_agree():
    transitions = random_arrays(0, "sparse", 5, 2)[0]
    paid = np.random.default_rng(0).normal(size=(5, 2, 5))
    means = (transitions * paid).sum(axis=2)
    kinds = [sparse.csr_array, sparse.coo_matrix, sparse.csc_array]
    forms = [
        [whole, *(kind(whole.reshape(10, 5)) for kind in kinds)] for whole in (transitions, paid)
    ]
    expected = td.solve(td.MDP(transitions, means)).values
    for law, rewards in itertools.product(
        forms[0], [*forms[1], sparse.csr_array(means), np.asfortranarray(means)]
    ):
        assert td.solve(td.MDP(law, rewards)).values == pytest.approx(expected, abs=2e-6)


def test_the_model_does_not_share_or_change_the_users_arrays():
    law = sparse.csr_array(np.float64(np.full((3, 3), 1 / 3, np.float32)))
    rewards = np.ones((3, 1))
    before, mdp = law.data.copy(), td.MDP(law, rewards, 0.9999)
    np.testing.assert_array_equal(law.data, before)
    law.data[:], rewards[:] = 0, 0
    # Left as they were, float32 thirds would put the values out by 3.
    assert td.solve(mdp).values == pytest.approx([10_000] * 3, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": changed(COIN[0], (1, 0, 0), 0.4)}, "state 1, action 0.*sum to 0.9,"),
        ({"transitions": changed(COIN[0], (0, 1), 0.9)}, "state 0, action 1.*sum to 1.8,"),
        ({"transitions": changed(COIN[0], (1, 1), [1.5, -0.5])}, "state 1, action 1.* is -0.5"),
        ({"transitions": changed(COIN[0], (1, 1, 0), np.nan)}, "state 1, action 1.* is nan"),
        ({"transitions": changed(COIN[0], 1, 0)}, "sum to 0.*declare it so"),
        ({"transitions": np.ones((3, 2, 2))}, r"transpose\(1, 0, 2\)"),
        ({"transitions": sparse.csr_array((3, 2))}, r"shape \(3, 2\)"),
        ({"transitions": [[1], [1, 2]]}, "regular array"),
        ({"rewards": changed(COIN[1], (0, 1), np.nan)}, "state 0, action 1 is nan"),
        ({"rewards": changed(COIN[1], (0, 1), -np.inf)}, "use `allowed`"),
        ({"rewards": np.zeros(2)}, r"must have shape \(2, 2\)"),
        ({"costs": COIN[1]}, "not both"),
        ({"terminal": [1]}, "not a list of indices"),
        ({"allowed": [[0, 0], [1, 1]]}, "State 0 allows no action"),
        ({"start": [0.5, 0.4]}, "sums to 0.9"),
        ({"states": ["a", "a"]}, "2 different labels"),
        ({"discount": 1.1}, "discount must be"),
        ({"gamma": 0.9}, "calls it 'discount'"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(td.Error, match=message):
        td.MDP(**{"transitions": COIN[0], "rewards": COIN[1]} | arguments)


def test_rows_that_cannot_be_used_are_ignored():
    transitions, rewards = changed(COIN[0], (0, 1), np.nan), changed(COIN[1] + 1, 1, np.inf)
    mdp = td.MDP(transitions, rewards, 1, terminal=[False, True], allowed=[[True, False]] * 2)
    assert td.solve(mdp).values.tolist() == [2, 0]


def lottery(state, action):
    yield from [(0.25, "done", 100.0), (0.5, "done", 0.0), (0.25, "again", -4.0), (0, "never", 1)]


def test_the_environment_samples_real_outcomes():
    actions = {"again": ["play"]}.get
    mdp = td.MDP.from_function(lottery, start_state="again", actions=actions, discount=1)
    assert mdp.states == ["again", "done"]
    env, seen = mdp.to_env(), []
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    for _ in range(4000):
        env.reset()
        seen.append(env.step(0)[:3])
    shares = pd.Series(seen).value_counts(normalize=True).to_dict()
    expected = {(1, 100, True): 0.25, (1, 0, True): 0.5, (0, -4, False): 0.25}
    assert shares == pytest.approx(expected, abs=0.03)
    assert td.solve(mdp).start_value == pytest.approx(24 / 0.75)


def test_a_model_without_an_end_is_cut_into_episodes_and_masks_its_actions():
    mdp = td.problems.stock_ordering(capacity=3)
    assert (
        td.evaluate(lambda _, mask: mask.sum() - 1, mdp, episodes=2).lengths.tolist() == [100] * 2
    )
    with pytest.raises(td.SpaceError, match="does not allow state"):
        td.evaluate(lambda _: 3, mdp)


@dataclasses.dataclass(frozen=True)
class Place:
    name: str


class Move(enum.Enum):
    ON = 1


@pytest.mark.parametrize(
    "label", [Place("x"), Move.ON, frozenset({1, (2, None)}), (b"a", 1.5, True), np.int64(7), "007"]
)
def test_any_hashable_state_survives_saving(label, tmp_path):
    def model(action):
        def outcomes(state, taken):
            yield 1, label, float(taken == action)

        return td.MDP.from_function(outcomes, start_state="s", actions=["no", action], discount=0.5)

    td.solve(model(("yes", 2))).policy.save(tmp_path / "policy.safetensors")
    assert td.load(tmp_path).act(label) == ("yes", 2)
    assert td.suboptimality(model(("yes", 2)), td.load(tmp_path)) == 0
    with pytest.raises(td.SpaceError, match="cannot be saved"):
        td.solve(model(Move.ON)).policy.save(tmp_path / "other.safetensors")


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (lambda s, a: [(1, s + 1, 0)], "limit of 1,000 states"),
        (lambda s, a: [(0.9, s, 0)], "state 0, action 'go', the probabilities sum to 0.9,"),
        (lambda s, a: [(1, [s], 0)], "hashable"),
        (lambda s, a: [(1, s)], r"gave \(1, 0\)"),
        (lambda s, a: [(1, s, None)], "two numbers"),
        (lambda s, a: [], "nothing"),
        (lambda s, a: None, "gave None"),
    ],
)
def test_bad_step_functions(outcomes, message):
    with pytest.raises(td.ModelError, match=message):
        td.MDP.from_function(outcomes, start_state=0, actions=["go"], discount=0.9, max_states=1000)


@pytest.mark.parametrize(
    ("name", "value"), [("Taxi-v4", 7.93), ("CliffWalking-v1", -13), ("FrozenLake-v1", 14 / 17)]
)
def test_gymnasiums_own_models(name, value):
    solution = td.solve(td.MDP.from_env(name, discount=1))
    assert solution.start_value == pytest.approx(value)
    low, high = td.evaluate(solution.policy, name, episodes=300, max_episode_steps=5000).interval
    assert 1.5 * low - 0.5 * high <= value <= 1.5 * high - 0.5 * low


def test_an_ending_does_not_make_a_lived_in_state_terminal():
    env = gym.Env()
    env.observation_space = env.action_space = gym.spaces.Discrete(1)
    env.P = {0: {0: [(0.5, 0, 1.0, False), (0.5, 0, 1.0, True)]}}
    assert td.solve(td.MDP.from_env(env, discount=1)).start_value == 2


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        td.env("Taxi-v4", fickle_passenger=True),
        gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs),
    ],
)
def test_environments_without_a_true_model_are_refused(env):
    with pytest.raises(td.ModelError, match="cannot be made into a model"):
        td.MDP.from_env(env, discount=0.9)


def log(rows):
    return pd.DataFrame(rows, columns=["state", "action", "reward", "next_state", "terminated"])


def test_a_log_gives_the_certainty_equivalent_values():
    rows = [("A", 0, 0, "B", False), ("B", 0, 0, "B", True)] + [("B", 0, 1, "B", True)] * 6
    mdp = td.MDP.from_log(log([*rows, ("B", 0, 0, "gone", True)]), discount=1)
    assert td.solve(mdp).values[:2].tolist() == [0.75, 0.75]


def test_a_state_that_the_log_never_left_is_not_a_free_exit():
    rows = log([("A", 0, -1, "A", False), ("A", 0, -1, "B", False)])
    with pytest.raises(td.ModelError, match="'B', which has no rows"):
        td.MDP.from_log(rows, discount=0.5)
    for choice, value in (("drop", -2), ("terminal", -4 / 3)):
        mdp = td.MDP.from_log(rows, discount=0.5, unexplored=choice)
        assert td.solve(mdp).values[0] == pytest.approx(value)


def test_a_drawn_grid():
    mdp = td.problems.grid("S#G\n.$.", rewards={"$": -5, "G": 10})
    solution = td.solve(mdp)
    assert (solution.start_value, solution.policy.act((0, 0))) == (3, "down")
    assert td.solve(td.problems.grid("SG", slip=0.5)).start_value == -2
    with pytest.raises(td.ModelError, match=r"'x' at \(0, 1\)"):
        td.problems.grid("SxG")


def test_the_practical_problems_have_the_known_kinds_of_policy():
    order = td.solve(td.problems.stock_ordering()).policy.act
    assert len({stock + order(stock) for stock in range(21) if order(stock)}) == 1  # (s, S)
    decisions = td.solve(td.problems.machine_replacement()).policy.act_batch(range(10)).tolist()
    assert decisions == sorted(decisions)
    assert set(decisions) == {"keep", "replace"}
