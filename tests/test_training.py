import csv
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toys import CHAIN, Counter, arrays, small_dqn, train

import tdlearn as td
from tdlearn.runners.episodes import EpisodeCounter
from tdlearn.training import config


class Scripted(Counter):
    """One-step episodes that pay the listed rewards in turn, and note their seeds."""

    def __init__(self, rewards):
        super().__init__(1)
        self.rewards, self.seeds = iter(rewards), []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)

    def step(self, action):
        return self.count, next(self.rewards), True, False, {}


def judged_by(rewards):
    """A run of four turns with one episode each, its judge, and the snapshots by step."""
    judge, snapshots = Scripted(rewards), {}

    def keep(run):
        snapshots[run.steps] = arrays(run.last_policy)

    options = {"evaluations": 4, "eval_episodes": 1, "eval_env": judge, "callback": keep}
    return train(small_dqn(), Counter, 1024, **options), judge, snapshots


def test_the_latest_of_the_best_snapshots_is_shipped_if_it_wins_again_on_fresh_episodes():
    # The contest is a wave of one episode and a wave of seven, with the challenger first in each.
    run, judge, snapshots = judged_by([1, 5, 5, 2, 9, 2, *[9] * 7, *[2] * 7, 3])
    scored = ~np.isnan(run.history["evaluation"])
    assert run.history["evaluation"][scored].tolist() == [1, 5, 5, 2]
    assert run.history["step"][scored].tolist() == [256, 512, 768, 1024]
    np.testing.assert_array_equal(arrays(run.policy), snapshots[768])
    np.testing.assert_array_equal(arrays(run.last_policy), snapshots[1024])
    assert not np.array_equal(arrays(run.policy), arrays(run.last_policy))
    assert (run.score, run.stop_reason) == (3, "steps")
    turns, contest, final = judge.seeds[:4], judge.seeds[4:-1], judge.seeds[-1]
    assert len({*turns, *contest, final}) == 1 + 8 + 1


def test_a_snapshot_that_was_only_lucky_is_not_shipped():
    run, _, snapshots = judged_by([1, 5, 5, 2, *[2] * 16, 3])
    np.testing.assert_array_equal(arrays(run.policy), snapshots[1024])
    assert (run.score, run.policy is run.last_policy) == (3, True)


@pytest.mark.parametrize("length", [3, 150, 900, -1])
def test_evaluation_takes_no_more_steps_than_training(length):
    taken = []

    def judge():
        return gym.wrappers.TransformReward(Counter(length), lambda r: taken.append(r) or r)

    run = train(small_dqn(), Counter, 8000, evaluations=20, eval_env=judge)
    assert 0 < len(taken) <= run.steps
    assert run.score == (2000 if length < 0 else length)
    assert not np.isnan(run.history["evaluation"][-1])


def test_each_way_of_stopping():
    judged = {"evaluations": 4, "eval_episodes": 1, "eval_env": Scripted([1, 5, 0])}
    reached = train(small_dqn(), Counter, 1024, stop_at=5, **judged)
    assert (reached.stop_reason, reached.steps) == ("stop_at", 512)
    asked = train(small_dqn(), Counter, 1024, callback=lambda run: run.steps >= 300, evaluations=1)
    assert (asked.stop_reason, asked.steps, asked.score) == ("callback", 320, 3)
    timed = train(small_dqn(), CHAIN.on("compiled"), 10**11, max_seconds=0.5)
    assert timed.stop_reason == "max_seconds"


def test_a_lone_environment_is_not_evaluated():
    run = train(small_dqn(), Counter(), evaluations=20)
    assert (run.score, run.evaluation) == (None, None)
    assert run.policy is run.last_policy


def test_the_history_does_not_depend_on_how_the_run_is_cut_up():
    cut, whole = (
        train(small_dqn(), CHAIN.on("compiled"), 50_000, callback=callback).history
        for callback in (lambda run: False, None)
    )
    assert len(whole["step"]) == 200
    for name in whole.keys() - {"seconds"}:
        np.testing.assert_array_equal(cut[name], whole[name])
    assert (np.diff(whole["seconds"]) > 0).all()


def test_episodes_are_counted_across_stretches():
    counter, yes = EpisodeCounter(2), np.ones((2, 1, 2), bool)
    rewards = np.array([[[1.0, 10]], [[2, 20]]])
    ended = np.array([[[True, False]], [[False, False]]])
    first = counter.count(rewards, ended, ended, yes)
    ended = np.array([[[False, True]], [[True, True]]])
    second = counter.count(rewards, ended, ended & [True, False], yes)
    # Episodes, returns, lengths, their squares, terminations, and the lowest and highest return.
    assert first.tolist() == [[1, 1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, np.inf, -np.inf]]
    assert second.tolist() == [[1, 40, 3, 9, 0, 40, 40], [2, 5 + 20, 3 + 1, 9 + 1, 1, 5, 20]]


def test_your_own_loop_makes_the_same_updates_as_train():
    env = Counter()
    learner = td.Learner(small_dqn(), env.observation_space, env.action_space, steps=512)
    observation, _ = env.reset()
    for _ in range(512):
        action = learner.act(observation)
        after, reward, terminated, truncated, _ = env.step(action)
        learner.observe(
            observation, action, reward, after, terminated=terminated, truncated=truncated
        )
        observation = env.reset()[0] if truncated else after
    run = train(small_dqn(), Counter())
    assert (learner.steps, learner.updates) == (run.steps, run.updates)
    np.testing.assert_array_equal(arrays(learner.policy), arrays(run.policy))


def test_a_seed_gives_the_same_bits_in_a_fresh_process(tmp_path):
    code = f"from toys import *; train(small_dqn(), 'Taxi-v4', seed=1, out={str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
    here = train(small_dqn(), "Taxi-v4", seed=1).policy
    np.testing.assert_array_equal(arrays(td.load(tmp_path)), arrays(here))


def test_the_folder_holds_the_history_and_is_never_overwritten(tmp_path):
    run = train(small_dqn(), Counter, evaluations=2, out=tmp_path)
    files = {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    assert files.keys() == {
        "config.toml",
        "metrics.csv",
        "policy.safetensors",
        "checkpoint.safetensors",
        "result.json",
    }
    rows = list(csv.DictReader(files["metrics.csv"].decode().splitlines()))
    for name, column in run.history.items():
        np.testing.assert_allclose([float(row[name] or "nan") for row in rows], column, rtol=1e-8)
    with pytest.raises(td.FileError, match="already holds a run"):
        train(small_dqn(), Counter, out=tmp_path)
    assert files == {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}


@pytest.mark.parametrize(
    "env", [Counter, td.env("FrozenLake-v1", is_slippery=False, desc=None, map_name="4x4")]
)
def test_a_config_reruns_the_same_run_through_five_round_trips(tmp_path, env):
    agent = small_dqn(target_every=None, epsilon=td.Linear(1, 0.1, fraction=0.3))
    first = train(agent, env, seed=7, out=tmp_path / "0")
    for trip in range(1, 6):
        arguments = config.train_arguments(config.read(tmp_path / str(trip - 1) / "config.toml"))
        again = td.train(**arguments, out=tmp_path / str(trip), progress=False)
    assert arguments["agent"] == agent.resolved(512)
    np.testing.assert_array_equal(arrays(first.policy), arrays(again.policy))
    assert len({(tmp_path / str(trip) / "config.toml").read_text() for trip in range(6)}) == 1


def test_a_config_names_the_code_that_it_cannot_hold(tmp_path):
    train(small_dqn(), partial(Counter, 4), out=tmp_path)
    recorded = tomllib.loads((tmp_path / "config.toml").read_text())
    with pytest.raises(td.SettingError, match="env was the Python object partial"):
        config.train_arguments(recorded)


def test_progress_goes_to_standard_error(capsys):
    train(small_dqn(), Counter, progress=True)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "MB of memory" in printed.err
    assert "512 of 512 steps  return 3" in printed.err
