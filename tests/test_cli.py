import json
import subprocess
import sys
import tomllib

import pytest

import tdlearn as td
from tdlearn import spelling
from tdlearn.training.intervals import rounded

NOISY_ENV = """
import os
import gymnasium as gym

def make(pay=1.0, label=None):
    print("from Python")
    os.write(1, b"from C")
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: pay)

def rule(observation):
    return 0
"""


def test_train_evaluate_and_rerun(tdlearn, tmp_path):
    settings = ["--set", "hidden=16,16", "--set", "epsilon=linear(1, 0.1, 500)"]
    first = tdlearn("train", "dqn", "CartPole-v1", "--steps", "2e3", *settings, "--json")
    result = json.loads(first.stdout)
    assert (result["steps"], result["runner"]) == (2016, "compiled")
    assert result["updates"] > 0
    assert result["out"] == "runs/dqn-CartPole-v1-1"
    config = tmp_path / result["out"] / "config.toml"
    assert tomllib.loads(config.read_text())["settings"]["hidden"] == [16, 16]

    again = tdlearn("train", "--config", config)
    assert f"Score: {rounded(result['score'], *result['interval'])[0]} over" in again.stdout
    policies = [path.read_bytes() for path in tmp_path.glob("runs/*/policy.safetensors")]
    assert policies == [policies[0]] * 2

    scored = tdlearn("evaluate", result["policy"], "CartPole-v1", "--episodes", 5, "--json")
    expected = td.evaluate(td.load(tmp_path / result["policy"]), "CartPole-v1", episodes=5)
    assert json.loads(scored.stdout)["returns"] == expected.returns.tolist()


def test_your_own_file_with_arguments_and_output(tdlearn, tmp_path):
    (tmp_path / "mine.py").write_text(NOISY_ENV)
    arguments = ["--env-set", "pay=-2", "--env-set", "label=none", "--workers", 2, "--json"]
    trained = tdlearn("train", "dqn", "mine.py:make", "--steps", 500, "--out", "here", *arguments)
    assert json.loads(trained.stdout)["score"] < 0
    assert "from C" in trained.stderr
    scored = json.loads(tdlearn("evaluate", "mine.py:rule", "mine.py:make", *arguments).stdout)
    assert scored["returns"] == [-2 * length for length in scored["lengths"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "dqm", "CartPole-v1"], "Did you mean 'dqn'"),
        (["train", "dqn", "cartpole"], "Did you mean"),
        (["train", "dqn", "CartPole-v1", "--set", "gamma=0.9"], "calls it 'discount'"),
        (["train", "dqn", "CartPole-v1", "--set", "discount"], "Expected NAME=VALUE"),
        (["train", "dqn"], "No env was given"),
        (["train", "--config", "absent.toml"], "Cannot read the config"),
        (["evaluate", "absent.safetensors", "CartPole-v1"], "There is no policy file"),
    ],
)
def test_faults_print_a_message_and_exit_with_2(tdlearn, tmp_path, arguments, message):
    done = tdlearn(*arguments, status=2)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""
    assert not any(tmp_path.iterdir())


def test_a_config_written_by_hand(tdlearn, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/mine.py").write_text(NOISY_ENV)
    text = '\ufeffagent = "DQN"\r\nenv = "mine.py:make"\r\nsteps = 64\r\n'
    (tmp_path / "project/run.toml").write_bytes(text.encode())
    done = tdlearn("train", "--config", "project/run.toml", "--steps", 192, "--json")
    assert json.loads(done.stdout)["steps"] == 192
    (tmp_path / "project/run.toml").write_bytes(f"{text}discount = 0.9".encode())
    assert "[settings]" in tdlearn("train", "--config", "project/run.toml", status=2).stderr


def test_list(tdlearn):
    assert "CartPole-v1" in tdlearn("list").stdout
    listed = json.loads(tdlearn("list", "dqn", "--json").stdout)["settings"]
    defaults = {row["name"]: spelling.setting_from_toml("", row["default"]) for row in listed}
    assert td.DQN(**defaults) == td.DQN()


def test_import_and_help_load_no_engine(user_environment):
    code = (
        "import atexit, sys, tdlearn.cli.main as cli\n"
        "atexit.register(lambda: print({'jax', 'numba', 'numpy'} & set(sys.modules)))\n"
        "cli.main()"
    )
    command = [sys.executable, "-c", code, "--help"]
    assert subprocess.check_output(command, env=user_environment, text=True).endswith("set()\n")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        (".5", 0.5),
        ("10_000", 10_000),
        ("False", False),
        ("None", None),
        ("huber", "huber"),
        ("[64, 32]", [64, 32]),
        ("(64,32)", [64, 32]),
        ("64,32", [64, 32]),
        ("linear(1, 0.05)", td.Linear(1, 0.05)),
        ("Linear(1,0,steps=1e4)", td.Linear(1, 0, 10_000)),
        ("linear(1, 0, fraction=0.5)", td.Linear(1, 0, fraction=0.5)),
    ],
)
def test_spellings_after_set(text, value):
    assert spelling.setting_from_toml(*spelling.parse_assignment(f"x={text}")) == value


def test_a_built_in_problem_trains_reruns_and_is_scored(tdlearn):
    problem = ["gambler", "--env-set", "win=1"]
    tdlearn("train", "q-learning", *problem, "--steps", 20_000, "--out", "first")
    tdlearn("train", "--config", "first/config.toml", "--out", "again")
    assert "Score: 1 over" in tdlearn("evaluate", "again", *problem).stdout
