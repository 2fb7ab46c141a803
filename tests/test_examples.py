import importlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tdlearn as td
from tdlearn.training import config

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def test_the_shop_learns_and_exports(example, tmp_path):
    scores = example("stock_ordering").main(tmp_path, steps=60_000, episodes=10)
    assert scores["rule of thumb"].mean < scores["learned"].mean < 1.01 * scores["optimal"].mean
    feeds = {
        "observation.stock": np.float32([[0]] * 2),
        "observation.day": [4, 6],
        "mask": [[True] * 11, np.arange(11) == 0],
    }
    friday, sunday = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, feeds)[0]
    assert friday > sunday == 0


def test_the_greenhouse_learns_and_exports(example, tmp_path):
    example("greenhouse").main(tmp_path, steps=4000, episodes=2)
    feeds = {"observation": np.float32([[291, 278, 0, 3600], [300, 288, 20_000, 43_200]])}
    cold, hot = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, feeds)[0]
    assert cold[0] > hot[0]
    assert cold[1] < hot[1]


@pytest.mark.parametrize(
    ("trade", "low", "high"),
    [
        ("fares", 23e3, 28e3),
        ("help-desk", -25e3, -18e3),
        ("reservoir", 28e6, 32e6),
        ("infusion", -7, -4),
    ],
)
def test_each_trade_is_a_sound_environment_whose_yardstick_holds(trade, low, high, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "trades")
    env, reference, _ = importlib.import_module("score").TRADES[trade]
    assert td.check(env, episodes=3).problems == []
    assert low < td.evaluate(reference, env, episodes=50).mean < high


def test_the_rainbow_config_has_all_six_parts():
    agent = config.train_arguments(config.read(EXAMPLES / "rainbow-mountain-car.toml"))["agent"]
    assert isinstance(agent, td.DQN)
    assert all(
        [
            agent.double,
            agent.dueling,
            agent.noisy,
            agent.prioritized,
            agent.n_step > 1,
            agent.value_distribution,
        ]
    )
