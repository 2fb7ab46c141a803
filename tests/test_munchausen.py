"""An agent from outside the package gets all that a built-in one does."""

import importlib
import json
import math
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from test_dqn_family import SEEN, q_function
from toys import CHAIN, RUNNERS, Table, arrays, small_dqn, train

import tdlearn as td
from tdlearn.replay import Sample

SCRIPT = Path(__file__).parent.parent / "examples" / "munchausen.py"


@pytest.fixture
def munchausen(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    return importlib.import_module("munchausen").MunchausenDQN


def small(munchausen):
    plain = small_dqn(epsilon=0.8, learning_rate=td.Linear(2e-3, 0))
    return munchausen(**plain.settings(), temperature=0.001, scale=0.5, floor=-100.0)


@pytest.mark.parametrize(
    ("action", "discount", "mask", "next_mask", "expected"),
    [
        (1, 0.5, None, None, 1 + 0.9 * 2 * math.log(3 / 4) + math.log(4)),
        (0, 0.5, None, None, 1 - 0.9 + math.log(4)),  # 2 log(1/4) is clipped to -1.
        (0, 0.0, None, [[0, 0]], 1 - 0.9),  # A termination keeps the bonus.
        (0, 0.5, [[1, 0]], [[0, 1]], 1 + math.log(3)),  # The only action is certain.
    ],
)
def test_the_target_worked_by_hand(munchausen, action, discount, mask, next_mask, expected):
    # With τ = 2, the target network's policy is (1/4, 3/4), and its soft value 2 log 4.
    agent = munchausen(network=Table, dueling=False, normalize_rewards=False, temperature=2.0)
    agent, online, target = q_function(agent, spaces.Discrete(2), [9, -9], [0, 2 * math.log(3)])
    mask, next_mask = (one and jnp.array(one, bool) for one in (mask, next_mask))
    step = jnp.array([action]), jnp.ones(1), jnp.full(1, discount)
    sample = Sample(SEEN, *step, SEEN, next_mask, 1, mask)
    assert agent.targets(online, target, sample) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("runner", RUNNERS)
def test_it_keeps_the_best_values_and_widens_each_gap_by_its_known_factor(munchausen, runner):
    run = train(small(munchausen), CHAIN.on(runner), 30_000)
    best = np.array([8.1, 9, 10])
    expected = np.column_stack([best - (best - 1) / (1 - 0.5), best])
    assert run.runner == runner
    np.testing.assert_allclose([run.policy.q_values(s) for s in range(3)], expected, atol=0.3)


def test_it_resumes_and_runs_many_seeds(munchausen, tmp_path):
    agent, env = small(munchausen), CHAIN.on("compiled")
    train(agent, env, 2000, seed=1, out=tmp_path, callback=lambda run: run.steps > 900)
    resumed = train(agent, env, 2000, seed=1, out=tmp_path, resume=True)
    np.testing.assert_array_equal(
        arrays(resumed.policy), arrays(train(agent, env, 2000, seed=1).policy)
    )
    many = td.train_many(agent, env, seeds=2, steps=2000, evaluations=0, progress=False)
    # On an accelerator, seeds that share a program round differently.
    other, same = (abs(arrays(run.policy) - arrays(resumed.policy)).mean() for run in many)
    assert same < other / 10


@pytest.mark.slow
def test_the_command_line_trains_and_extends_it(tdlearn):
    agent = f"{SCRIPT}:MunchausenDQN"
    tdlearn("train", agent, "CartPole-v1", "--seeds", 2, "--set", "scale=0.5", "--out", "runs")
    result = json.loads(tdlearn("resume", "runs", "--steps", 120_000, "--json").stdout)
    assert (result["steps"], result["score"] > 475) == (240_000, True)
