import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import numpy as np
import pytest
import safetensors.numpy
from toys import CHAIN, small_dqn, train

import tdlearn as td
from tdlearn.archive import POLICY

FIXTURES = Path(__file__).parent / "fixtures"
RAW = np.random.default_rng(0).normal(1000, 10, (100, 4))


@pytest.fixture(scope="module")
def policy():
    def shifted():
        env = gym.make("CartPole-v1")
        space = gym.spaces.Box(-np.inf, np.inf, (4,))
        return gym.wrappers.TransformObservation(env, lambda x: 1000 + 50 * x, space)

    return train(small_dqn(), shifted, 3000).policy


@pytest.fixture
def saved(policy, tmp_path):
    policy.save(tmp_path / "policy.safetensors")
    return tmp_path / "policy.safetensors"


def test_a_new_process_acts_the_same_without_jax(policy, saved):
    code = (
        "import sys, tdlearn as td\n"
        f"policy, raw = td.load({str(saved)!r}), {RAW.tolist()}\n"
        "assert [policy.act(x) for x in raw] == policy.act_batch(raw).tolist()\n"
        "td.evaluate(policy.act, 'CartPole-v1', episodes=2).interval\n"
        "assert not {'jax', 'numba'} & set(sys.modules)\n"
        "print(policy.act_batch(raw).tolist())"
    )
    actions = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert actions == [policy.q_values(x).argmax() for x in RAW]
    assert set(actions) == {0, 1}


def test_a_policy_can_be_sent_to_another_process(policy):
    copy = pickle.loads(pickle.dumps(policy))
    np.testing.assert_array_equal(copy.act_batch(RAW), policy.act_batch(RAW))


def test_a_kept_version_1_file_still_opens():
    policy = td.load(FIXTURES / "q-network-v1.safetensors")
    for case in json.loads((FIXTURES / "q-network-v1.json").read_text()):
        assert policy.act(case["observation"]) == case["action"]
        np.testing.assert_allclose(policy.q_values(case["observation"]), case["q"], rtol=1e-4)


@pytest.mark.parametrize("name", ["table-v1", "picture-v1", "clip-v1"])
def test_kept_files_of_other_kinds_still_open(name):
    policy = td.load(FIXTURES / f"{name}.safetensors")
    kept = json.loads((FIXTURES / f"{name}.json").read_text())
    assert [policy.act(seen) for seen in kept["observations"]] == kept["actions"]
    for seen, q in zip(kept["observations"], kept.get("q_values", []), strict=False):
        np.testing.assert_allclose(policy.q_values(seen), q, rtol=1e-4)


def test_any_cut_or_flipped_bit_is_noticed(saved):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    for position in [0, 7, *rng.integers(len(whole), size=150)]:
        flipped = bytearray(whole)
        flipped[position] ^= 1
        for content in (whole[:position], flipped):
            saved.write_bytes(content)
            with pytest.raises(td.FileError):
                td.load(saved)


def test_foreign_and_newer_files_are_refused(saved):
    header, tensors = POLICY.read(saved)
    for change, message in [
        ({"format_version": 999}, "format version 999"),
        ({"kind": "os.system"}, "does not know"),
        ({"network": {"type": "mlp", "hidden": [5]}}, "shapes"),
    ]:
        POLICY.write(saved, header | change, tensors)
        with pytest.raises(td.FileError, match=message):
            td.load(saved)
    safetensors.numpy.save_file(tensors, saved)
    with pytest.raises(td.FileError, match="not a tdlearn policy"):
        td.load(saved)
    saved.write_bytes(pickle.dumps(np.array([{}], object)))
    with pytest.raises(td.FileError, match="damaged"):
        td.load(saved)
    with pytest.raises(td.FileError, match=r"Did you mean 'policy\.safetensors'"):
        td.load(saved.with_name("polcy.safetensors"))


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    before, other = saved.read_bytes(), td.load(FIXTURES / "q-network-v1.safetensors")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(td.FileError, match="No space left"):
        other.save(saved)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_your_own_network_loads_with_its_agent(tmp_path):
    def with_width(width):
        return small_dqn(network=lambda shape, n, key: eqx.nn.MLP(*shape, n, width, 1, key=key))

    run = train(with_width(8), CHAIN.on("compiled"), out=tmp_path)
    loaded = td.load(tmp_path, agent=with_width(8))
    np.testing.assert_array_equal(loaded.q_values(1), run.policy.q_values(1))
    with pytest.raises(td.SettingError, match="your own network"):
        td.load(tmp_path)
    with pytest.raises(td.SettingError, match="was saved with"):
        td.load(tmp_path, agent=with_width(9))


def test_a_policy_trained_with_masks_needs_and_obeys_them(tmp_path):
    train(small_dqn(epsilon=0.5), "Taxi-v4", out=tmp_path)
    policy, rng = td.load(tmp_path), np.random.default_rng(0)
    with pytest.raises(td.SpaceError, match="trained with action masks"):
        policy.act(3)
    states, masks = rng.integers(500, size=10_000), rng.random((10_000, 6)) < 0.5
    masks[:, 5] |= ~masks.any(axis=1)
    for generator in (None, rng):
        assert masks[np.arange(10_000), policy.act_batch(states, masks, generator)].all()


@pytest.mark.parametrize(
    ("observation", "mask", "message"),
    [
        ([1, 2, 3], None, r"shape \(3,\), not \(4,\)"),
        ((np.zeros(4), {}), None, r"reset\(\) returns \(observation, info\)"),
        ([0, np.nan, 0, 0], None, r"observation\[1\] is nan"),
        ([0] * 4, [0, 0], "allows no action"),
        ([0] * 4, [1], "there are 2 actions"),
        ([0] * 4, [0, -np.inf], "holds -inf"),
    ],
)
def test_acting_on_bad_input(policy, observation, mask, message):
    with pytest.raises(td.SpaceError, match=message):
        policy.act(observation, mask)
