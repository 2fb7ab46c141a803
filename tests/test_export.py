"""Trained, loaded and ONNX policies choose the same actions, for every agent and kind of space."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from test_actions import MIXED, UNEVEN
from toys import Table, train

import tdlearn as td
from tdlearn.policies.remembering import with_memory
from tdlearn.spaces import nesting
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.observations import Scaling
from tdlearn.spaces.window import Window

FIXTURES = Path(__file__).parent / "fixtures"
RAW = spaces.Box(990, 1010, (3,), np.float64)
NESTED = spaces.Dict(
    a=spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(2)]),
    b=spaces.Box(0, 9, ()),
    c=spaces.MultiDiscrete([2, 3]),
)
PICTURES = spaces.Dict(
    eye=spaces.Box(0, 255, (40, 36, 3), np.uint8), map=spaces.Box(0, 255, (5, 5), np.uint8)
)
LISTED = spaces.Discrete(4, start=-1)
BRANCHES = spaces.MultiDiscrete([2, 5, 3], start=[0, 1, 2])
OWN_MASK = spaces.Dict(x=RAW, action_mask=spaces.MultiBinary(4))
WHOLES = spaces.Tuple([spaces.Box(-3, 40, (2,), np.int64), spaces.Box(0, np.inf, (1,), np.float64)])
SMALL = {"hidden": [16, 8]}
NETWORKS = {
    "dqn": (td.DQN(**SMALL), RAW, LISTED, True),
    "dqn-branches": (
        td.DQN(value_distribution="quantile", atoms=3, **SMALL),
        NESTED,
        BRANCHES,
        True,
    ),
    "rainbow": (
        td.DQN.rainbow(atoms=5, **SMALL),
        spaces.Box(0, 255, (4, 36, 36), np.uint8),
        LISTED,
        False,
    ),
    "pqn": (td.PQN(**SMALL), PICTURES, spaces.MultiBinary(3), False),
    "reinforce": (td.REINFORCE(**SMALL), OWN_MASK, LISTED, True),
    "a2c": (td.A2C(activation="silu", **SMALL), spaces.Discrete(50), WHOLES, False),
    "ppo": (td.PPO(**SMALL), PICTURES, MIXED, True),
    "acer": (td.ACER(**SMALL), RAW, UNEVEN, False),
    "pgql": (td.PGQL(**SMALL), RAW, BRANCHES, False),
    "ddpg": (td.DDPG(**SMALL), NESTED, UNEVEN, False),
    "td3": (td.TD3(**SMALL), RAW, spaces.Box(-5, 1, (2, 2), np.float64), False),
    "sac": (td.SAC(**SMALL), RAW, MIXED, True),
    "ppo-memory": (td.PPO(memory=3, **SMALL), NESTED, MIXED, True),
    "dqn-memory": (td.DQN(memory=2, **SMALL), OWN_MASK, LISTED, True),
    "sac-memory": (td.SAC(memory=2, **SMALL), PICTURES, UNEVEN, False),
}


def random_policy(agent, seen, taken, masked):
    """The agent's own policy, with random weights and statistics, which make varied actions."""
    window = agent.memory and Window(seen, taken, agent.memory)
    agent = agent.resolved(1)
    agent = agent.with_values(
        {k: float(np.ravel(v)[0]) for k, v in agent.reals_at(np.zeros(1)).items()}
    )
    task = agent.task(window.space if window else seen, taken)
    rng = np.random.default_rng(0)
    task = td.Task(task.observations, task.actions, masked)

    def drawn(path, leaf):
        if isinstance(leaf, Scaling):
            raw = task.observations.pack(
                task.observations.stack([task.observations.space.sample() for _ in range(50)])
            )
            numbers = raw.vector[:, : task.observations.number_count]
            return Scaling(numbers.mean(0, keepdims=True), 1 / numbers.std(0, keepdims=True))
        if jax.tree_util.keystr(path).endswith((".gain']", ".shift']", ".bias']")):
            return rng.normal("gain" in str(path), 0.02, leaf.shape).astype(np.float32)
        inputs = max(leaf.shape[0], leaf.size // leaf.shape[0]) if leaf.ndim and leaf.size else 1
        return rng.normal(0, 2 / inputs**0.5, leaf.shape).astype(np.float32)

    task.observations.space.seed(0)
    shapes = jax.eval_shape(lambda: agent.actor(agent.start(task, jax.random.key(0))))
    return with_memory(
        agent.policy(
            task, jax.tree.map_with_path(drawn, shapes, is_leaf=lambda x: isinstance(x, Scaling))
        ),
        window or None,
    )


def named(prefix, space, batch):
    return {
        ".".join(map(str, (prefix, *leaf.path))): leaf.of(batch) for leaf in nesting.leaves(space)
    }


def check_agreement(policy, masked, tmp_path):
    policy.save(tmp_path / "policy.safetensors")
    loaded, rng = td.load(tmp_path), np.random.default_rng(0)
    loaded.to_onnx(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    seen, taken = policy.observation_space, Actions(policy.action_space)
    seen.seed(0)
    distinct = set()
    for count in (1, 7):
        episodes = [[one.start() for _ in range(count)] for one in (policy, loaded)]
        kinds = {"tensor(float)": np.float32, "tensor(double)": np.float64}
        types = {x.name: kinds.get(x.type, x.type[7:-1]) for x in session.get_inputs()}
        memory = {
            x.name: np.zeros((count, *x.shape[1:]), types[x.name])
            for x in session.get_inputs()
            if x.name.startswith("memory")
        }
        for _ in range(12):
            observations = [seen.sample() for _ in range(count)]
            masks = rng.random((count, taken.count)) < 0.6
            masks[:, np.cumsum(taken.sizes, dtype=int) - 1] = True
            for observation, mask in zip(observations, masks, strict=True):
                if seen == PICTURES:
                    observation["eye"] //= rng.integers(1, 200, 3, np.uint8)
                if seen == OWN_MASK:
                    observation["action_mask"] = np.int8(mask)
            separate = masked and seen != OWN_MASK
            feeds = (
                named("observation", seen, nesting.stacker(seen)(observations))
                | memory
                | ({"mask": masks} if separate else {})
            )
            outputs = dict(
                zip([x.name for x in session.get_outputs()], session.run(None, feeds), strict=True)
            )
            memory = {
                name.removeprefix("next_"): x
                for name, x in outputs.items()
                if name.startswith("next_")
            }
            for side in episodes:
                each = [
                    e.act(o, m if separate else None)
                    for e, o, m in zip(side, observations, masks, strict=True)
                ]
                for name, ours in named("action", taken.space, taken.stack(each)).items():
                    np.testing.assert_allclose(outputs[name], ours, rtol=1e-4, atol=1e-5)
            distinct |= set(map(repr, each))
    assert len(distinct) > 1


@pytest.mark.parametrize("case", NETWORKS.values(), ids=NETWORKS)
def test_networks_agree(case, tmp_path):
    check_agreement(random_policy(*case), case[-1], tmp_path)


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (td.QLearning(), "Taxi-v4"),
        (td.SARSA(), "Blackjack-v1"),
        (td.DynaQ(bins=3), "MountainCar-v0"),
        (td.QLearning(memory=1), "FrozenLake-v1"),
    ],
)
def test_tables_agree(agent, env, tmp_path):
    check_agreement(train(agent, env, 10_000).policy, False, tmp_path)


def test_a_trained_policy_agrees_and_the_command_line_exports_it_without_jax(tmp_path):
    train(td.A2C(hidden=[8]), td.env("Pendulum-v1"), 2000, out=tmp_path / "run")
    check_agreement(td.load(tmp_path / "run"), False, tmp_path)
    code = (
        "import sys; from tdlearn.cli.main import app\n"
        "app(['export', 'run', 'out.onnx'], standalone_mode=False)\n"
        "assert not {'jax', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "policy.onnx").read_bytes()


def test_a_solution_exports_its_labels(tmp_path):
    solution = td.solve(td.problems.machine_replacement())
    solution.policy.to_onnx(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    actions = session.run(None, {"observation": np.arange(10)})[0]
    assert [["keep", "replace"][a] for a in actions] == [solution.policy.act(s) for s in range(10)]
    assert "replace" in session.get_modelmeta().custom_metadata_map["labels"]


@pytest.mark.parametrize(
    ("agent", "why"), [(td.PETS(), "searches at random"), (td.DQN(network=Table), "your own code")]
)
def test_a_policy_that_cannot_be_exported_says_why(agent, why, tmp_path):
    with pytest.raises(td.SettingError, match=why):
        random_policy(agent, RAW, LISTED, False).to_onnx(tmp_path / "policy.onnx")


@pytest.mark.parametrize("name", ["rainbow-v2", "ppo-memory-v2", "sac-v2", "pets-v2", "sac-v3"])
def test_kept_files_of_later_versions_still_open(name):
    policy = td.load(FIXTURES / f"{name}.safetensors")
    kept = json.loads((FIXTURES / f"{name}.json").read_text())
    for seen, value in zip(kept["observations"], kept.get("values", []), strict=False):
        assert policy.value(seen) == pytest.approx(value, abs=1e-4)
    episode = policy.start()
    np.testing.assert_allclose(
        [episode.act(seen) for seen in kept["observations"]], kept["actions"], atol=1e-4
    )


def test_every_kind_but_the_planner_loads_and_acts_without_jax_or_numba():
    code = (
        "import sys, pathlib, tdlearn as td\n"
        f"for path in pathlib.Path({str(FIXTURES)!r}).glob('*-v[0-9].safetensors'):\n"
        "    if 'pets' not in path.name:\n"
        "        policy = td.load(path)\n"
        "        policy.observation_space.seed(1)\n"
        "        print(policy.start().act(policy.observation_space.sample()))\n"
        "assert not {'jax', 'numba'} & set(sys.modules)"
    )
    assert len(subprocess.check_output([sys.executable, "-c", code]).splitlines()) == 8
