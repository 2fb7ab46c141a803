"""Problems are the same only if their data is, and a number that is a label means that label."""

import sys
import time
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from gymnasium import spaces
from toys import CHAIN, Simple, small_dqn, train

import tdlearn as td
from tdlearn.identity import data_fingerprint
from tdlearn.spaces.description import mismatch
from tdlearn.spaces.labels import Names


class Tariff(td.JaxEnv):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, prices, read):
        self.prices, self.read = prices, read

    def reset(self, key):
        return jax.random.randint(key, (), 0, len(self.prices)), 0

    def step(self, hour, action, key):
        return hour, 0, self.read(self.prices, hour), True, False


@pytest.mark.parametrize(
    "read",
    [
        lambda prices, hour: jnp.asarray(prices)[hour],
        lambda prices, hour: jax.jit(lambda hour: jnp.asarray(prices)[hour])(hour),
        lambda prices, hour: jax.pure_callback(
            lambda hour: prices[hour], jnp.float32(0), hour, vmap_method="sequential"
        ),
    ],
    ids=["plain", "nested", "callback"],
)
def test_compiled_code_is_not_shared_between_tables_of_data(read):
    years = [Tariff(np.full(8760, price, np.float32), read) for price in (1, -1)]
    assert [td.evaluate(lambda _: 1, year, episodes=2).mean for year in years] == [1, -1]


BONUS = 0.0


def test_compiled_code_is_not_shared_once_an_agents_global_has_changed(monkeypatch):
    class Generous(td.DQN):
        def targets(self, online, target, sample):
            return 0 * sample.reward + BONUS

    agent = Generous(hidden=[8], warmup=0, learning_rate=0.02)
    for bonus in (3.0, -3.0):
        monkeypatch.setattr(sys.modules[__name__], "BONUS", bonus)
        values = train(agent, CHAIN.on("host"), 3000).policy.q_values(0)
        assert values == pytest.approx([bonus] * 2, abs=1)


class Shop(Simple):
    observation_space = spaces.Discrete(2)

    def __init__(self, prices=1.0):
        self.table, self.opened = np.resize(np.asarray(prices, float), 3), round(time.time(), 1)

    def see(self):
        return 0

    def pay(self, action):
        return self.table[0]


def from_file(path, price):
    path.write_text(str(price))
    return lambda: Shop(float(path.read_text()))


def holding(rows):
    shop = Shop()
    shop.rows = rows
    return shop


def closing_over(price):
    return lambda: Shop(price)


PROBLEMS = {
    "argument": lambda x, _: (td.QLearning(), partial(Shop, x), {}),
    "frame": lambda x, _: (td.QLearning(), partial(Shop, pd.DataFrame({"price": [x] * 99})), {}),
    "closure": lambda x, _: (td.QLearning(), closing_over(x), {}),
    "file": lambda x, path: (td.QLearning(), from_file(path, x), {}),
    "rows of text": lambda x, _: (td.QLearning(), lambda: holding([{"price": str(x)}]), {}),
    "lone object": lambda x, _: (td.QLearning(), Shop(x), {}),
    "eval_env": lambda x, _: (
        td.QLearning(),
        Shop,
        {"eval_env": partial(Shop, x), "evaluations": 1},
    ),
    "log": lambda x, _: (td.QLearning(), Shop, {"log": [(0, 0, x, 0, True)]}),
    "model": lambda x, _: (td.QLearning(), td.MDP(np.ones((1, 1, 1)), [[x]], discount=0.5), {}),
    "optimiser": lambda x, _: (small_dqn(optimizer=optax.adam(x / 100)), Shop, {}),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_resuming_refuses_other_data_unless_forced(name, tmp_path):
    def launch(value, steps, resume=True):
        agent, env, options = PROBLEMS[name](value, tmp_path / "prices")
        return train(agent, env, steps, out=tmp_path / "run", resume=resume, **options)

    launch(1.0, 200)
    assert launch(1.0, 400).steps >= 400
    with pytest.raises(td.SettingError, match="another problem"):
        launch(2.0, 600)
    assert launch(2.0, 600, resume="force").steps >= 600


SIMULATOR = """
from toys import Simple, np
class Plant(Simple):
    def __init__(self):
        self.level, self.steps = np.full(20, {level}), 0
    def pay(self, action):
        self.steps += 1
        return {reward}
"""


def test_a_simulator_can_be_mended_and_its_run_resumed(tmp_path):
    file, agent = tmp_path / "plant.py", td.QLearning(bins=2, bounds=[(0, 1)])
    launch = partial(train, agent, f"{file}:Plant", 1000, out=tmp_path / "run", resume=True)
    file.write_text(SIMULATOR.format(level=0.0, reward="1 / (500 - self.steps)"))
    with pytest.raises(ZeroDivisionError):
        launch()
    file.write_text(SIMULATOR.format(level=1.0, reward="1 / max(500 - self.steps, 1)"))
    assert launch().steps == 1000


def test_the_order_of_a_dict_is_not_data():
    assert data_fingerprint({"a": 1.0, "b": 2.0}) == data_fingerprint({"b": 2.0, "a": 1.0})
    assert data_fingerprint({"a": 1.0, "b": 2.0}) != data_fingerprint({"a": 2.0, "b": 1.0})


def test_a_frame_is_known_by_its_values():
    frame = pd.DataFrame({"price": np.arange(100.0), "hour": np.arange(100.0), "kind": "peak"})
    rebuilt = frame[["price"]].assign(hour=frame.hour.copy(), kind="peak")
    assert data_fingerprint(frame) == data_fingerprint(rebuilt)
    rebuilt.loc[50, "kind"] = "off"
    assert data_fingerprint(frame) != data_fingerprint(rebuilt)


def test_a_comparison_sees_a_file_that_is_read_at_each_step(tmp_path):
    file = tmp_path / "price"

    class Reading(Shop):
        def pay(self, action):
            return float(file.read_text())

    def compared(price):
        file.write_text(price)
        options = {"seeds": 1, "steps": 200, "out": tmp_path / "runs", "progress": False}
        return next(iter(td.compare({"q": td.QLearning()}, Reading, **options).runs.values()))

    first, second, again = map(compared, ["1", "2", "1"])
    assert (first.score, second.score, again.seconds) == (1, 2, first.seconds)


def test_a_reused_run_keeps_its_discount_and_its_model(tmp_path):
    maze, options = td.problems.dyna_maze(), {"seeds": 1, "steps": 5000, "progress": False}
    first, again = (
        next(iter(td.compare({"dyna": td.DynaQ()}, maze, out=tmp_path, **options).runs.values()))
        for _ in range(2)
    )
    assert (again.seconds, again.agent) == (first.seconds, first.agent)
    assert again.model.to_table().equals(first.model.to_table())


@pytest.fixture
def registry(monkeypatch):
    """Registers ids for one test only."""

    def register(name, entry_point, **options):
        spec = gym.envs.registration.EnvSpec(name, entry_point, **options)
        monkeypatch.setitem(gym.registry, name, spec)

    return register


@pytest.mark.parametrize("env", ["FrozenLake-v1", lambda: gym.make("FrozenLake-v1")])
def test_an_id_means_in_a_worker_what_it_means_here(env, registry):
    lake = "gymnasium.envs.toy_text:FrozenLakeEnv"
    registry("FrozenLake-v1", lake, kwargs={"desc": ["SG"], "is_slippery": False})
    assert td.evaluate(lambda _: 2, env, episodes=2, workers=2, max_episode_steps=9).mean == 1
    runs = td.train_many(td.QLearning(), env, seeds=2, steps=2000, progress=False)
    assert [run.policy.observation_space.n for run in runs] == [2, 2]


def test_only_gymnasiums_own_id_gets_a_twin(registry):
    stock = gym.spec("CartPole-v1").entry_point

    def on_the_moon():
        env = gym.envs.registration.load_env_creator(stock)()
        env.gravity = 1.6
        return env

    registry("CartPole-v1", on_the_moon, max_episode_steps=500)
    assert train(small_dqn(), "CartPole-v1", 1).runner == "host"


def test_every_spelling_of_an_atari_id_is_preprocessed_or_refused():
    assert td.env("ale_py:ALE/Pong-v5") == td.env("ALE/Pong") == td.env("ALE/Pong-v5")
    with pytest.raises(td.EnvError, match="ALE/SpaceInvaders-v5"):
        td.evaluate(lambda _: 0, "ale_py:SpaceInvadersNoFrameskip-v4")


UNIT = spaces.Box(0, 1, (2,))


@pytest.mark.parametrize(
    ("other", "fault"),
    [
        (spaces.Box(0, 1, (2,), np.float64), None),
        (spaces.Box(0, 100, (2,)), "bounds"),
        (spaces.Box(0, 1, (2,), np.int64), "types"),
        (spaces.Box(0, 1, (3,)), "shapes"),
        (spaces.MultiBinary(2), "types"),
    ],
)
def test_spaces_match_by_type_shape_and_bounds(other, fault):
    found = mismatch(spaces.Dict(part=UNIT), spaces.Dict(part=other))
    assert found == (fault and f"in 'part', their {fault} differ")


def test_a_policy_meets_only_an_environment_with_its_own_spaces():
    def shop(keys, high=1):
        env = Shop()
        env.observation_space = spaces.Dict([(key, spaces.Box(0, high, (1,))) for key in keys])
        env.see = lambda: {key: np.zeros(1, np.float32) for key in keys}
        return env

    policy = train(small_dqn(), shop("ab"), 1).policy
    assert td.evaluate(policy, shop("ba"), episodes=1).mean == 1
    with pytest.raises(td.SpaceError, match="in the order"):
        train(small_dqn(), shop("ba"), 1, start_from=policy)
    for other, fault in ((shop("ac"), "has the parts"), (shop("ab", 9), "bounds differ")):
        with pytest.raises(td.SpaceError, match=fault):
            td.evaluate(policy, other)
        with pytest.raises(td.SpaceError, match=fault):
            train(small_dqn(), shop("ab"), 1, eval_env=other, evaluations=1)


def levels(tmp_path=None):
    """States 30, 10, 20 and 0 in that order. Ordering 5 is right below 15, and 0 above."""
    following = {30: 10, 10: 20, 20: 0, 0: 30}
    rows = [(s, a, following[s], 1, (a == 5) == (s < 15)) for s in following for a in (5, 0)]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "reward"])
    table = table.astype(int)
    if tmp_path:
        table.to_csv(tmp_path / "levels.csv", index=False)
        table = tmp_path / "levels.csv"
    return td.MDP.from_table(table, discount=0.5)


@pytest.mark.parametrize("from_csv", [False, True])
@pytest.mark.parametrize("agent", [None, td.QLearning(), small_dqn(discount=0.5)], ids=type)
def test_a_number_that_is_a_label_means_that_label(agent, from_csv, tmp_path):
    import onnxruntime

    mdp = levels(tmp_path if from_csv else None)
    (train(agent, mdp, 4000) if agent else td.solve(mdp)).policy.save(tmp_path / "policy")
    policy, states = td.load(tmp_path / "policy"), np.array([0, 10, 20, 30])
    assert [int(policy.act(state)) for state in states.tolist()] == [5, 5, 0, 0]
    assert list(map(int, policy.act_batch(states))) == [5, 5, 0, 0]
    indexed = policy.by_index()
    assert [mdp.actions[indexed.act(i)] for i in range(4)] == list(map(policy.act, mdp.states))

    def exported(policy, observations):
        policy.to_onnx(tmp_path / "policy.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
        return session.run(None, {"observation": observations})[0].tolist()

    assert exported(policy, states) == [5, 5, 0, 0]
    assert exported(indexed, np.arange(4)) == indexed.act_batch(np.arange(4)).tolist()
    with pytest.raises(td.SpaceError, match="no state 1"):
        policy.act(1)
    with pytest.raises(Exception, match="out of data bounds"):
        exported(policy, np.array([1]))


def test_a_policy_with_memory_keeps_its_labels(tmp_path):
    train(td.QLearning(memory=1), levels(), 8000, out=tmp_path)
    episode = td.load(tmp_path).start()
    assert [episode.act(state) for state in (30, 10, 20, 0)] == [0, 5, 0, 5]


def test_a_number_finds_its_text_unless_that_is_in_doubt():
    names = Names(["007", "7", "2.50", "3", 4])
    assert list(map(names.find, [7, "7", 2.5, 3.0, "03", "4"])) == [None, 1, 2, 3, None, 4]
