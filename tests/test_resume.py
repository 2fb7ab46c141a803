"""Checkpoints: a run that is stopped in any way and resumed is the run that was never stopped."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from gymnasium import spaces
from test_known_answers import AGENTS, LEADING, fitted, marks_of, shaped
from toys import CHAIN, Counter, arrays, small_dqn, train

import tdlearn as td
from tdlearn import archive
from tdlearn.archive import CHECKPOINT
from tdlearn.runners import trees
from tdlearn.training import keeping
from tdlearn.training.folder import CHECKPOINT_FILE, read_history

FIXTURES = Path(__file__).parent / "fixtures"
STOCK = td.problems.stock_ordering(capacity=4, demand=2)


def assert_same(first, second):
    np.testing.assert_array_equal(arrays(first.last_policy), arrays(second.last_policy))
    np.testing.assert_array_equal(arrays(first.policy), arrays(second.policy))
    assert (first.steps, first.updates, first.score) == (second.steps, second.updates, second.score)
    for name in first.history.keys() - {"seconds", "updates"}:
        np.testing.assert_allclose(
            first.history[name], second.history[name], rtol=1e-12, err_msg=name
        )


def stop_after(steps):
    return lambda run: run.steps >= steps


def contents(folder):
    return {
        path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("[!.]*")
    }


@pytest.mark.parametrize("name", [pytest.param(n, marks=marks_of(n, n in LEADING)) for n in AGENTS])
def test_every_agent_resumes_to_the_same_bits(name, tmp_path):
    # The toy is the one that the known-answer suite compiles.
    entry = AGENTS[name]
    toy = shaped([[0, 1], [1, 1]], [[0, 0], [1, 1.0]], limit=2)
    env = fitted(entry, toy).on("compiled") if hasattr(entry.make(), "hidden") else STOCK
    options = {"steps": 2000, "evaluations": 4, "max_episode_steps": 7, "eval_episodes": 2}
    stopped = train(
        entry.make(), env, out=tmp_path, resume=True, callback=stop_after(1200), **options
    )
    assert (stopped.stop_reason, stopped.steps < 2000) == ("callback", True)
    assert_same(
        train(entry.make(), env, out=tmp_path, resume=True, **options),
        train(entry.make(), env, **options),
    )


class Interrupting:
    """Sends this process a signal in the nth step of any MDP, training and evaluation alike."""

    def __init__(self, monkeypatch, number):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        self.left, step = -1, type(STOCK.to_env()).step

        def counted(env, action):
            self.left -= 1
            if self.left == 0:
                os.kill(os.getpid(), number)
            return step(env, action)

        monkeypatch.setattr(type(STOCK.to_env()), "step", counted)


@pytest.mark.parametrize(
    ("agent", "number", "raised"),
    [
        (small_dqn(n_step=3, prioritized=True, memory=2), signal.SIGINT, KeyboardInterrupt),
        (td.MonteCarlo(), signal.SIGTERM, SystemExit),
    ],
    ids=["dqn", "monte-carlo"],
)
def test_signals_in_mid_block_or_mid_evaluation_lose_nothing_on_a_model(
    agent, number, raised, tmp_path, monkeypatch
):
    options = {
        "steps": 3000,
        "evaluations": 5,
        "eval_episodes": 8,
        "max_episode_steps": 9,
        "num_envs": 2,
        "progress": False,
    }
    whole = td.train(agent, STOCK, **options)
    alarm = Interrupting(monkeypatch, number)
    launches = 0
    while True:
        alarm.left, launches = 1111, launches + 1
        try:
            resumed = td.train(agent, STOCK, out=tmp_path, resume=True, **options)
            break
        except raised as interrupt:
            assert "checkpoint" in interrupt.__notes__[0]  # noqa: PT017
            assert launches < 20
    assert launches > 3
    assert_same(resumed, whole)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


KILLED = """
import sys, tdlearn as td
agent = td.DQN(hidden=[16], replay_size=20_000) if sys.argv[1] == "dqn" else td.DynaQ()
env, steps = ("CartPole-v1", 20_000) if sys.argv[1] == "dqn" else (td.problems.dyna_maze(), 100_000)
td.train(agent, env, steps=steps, out=sys.argv[2], resume=True, checkpoint_every=steps // 100,
         evaluations=4, eval_episodes=2, max_episode_steps=100, progress=False)
"""


@pytest.mark.parametrize("name", ["dqn", "dyna-q"])
def test_sigkill_at_random_moments_and_during_saves(name, tmp_path, user_environment):
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def launch(folder):
        return subprocess.Popen(
            [sys.executable, "-c", KILLED, name, folder], env=cache | user_environment
        )

    assert launch(tmp_path / "whole").wait() == 0
    folder, rng = tmp_path / "killed", np.random.default_rng(0)
    saving = f".{CHECKPOINT_FILE}.*"
    for awaited, longest_wait in [("config.toml", 0), (saving, 0.1), (saving, 0)]:
        process, before = launch(folder), set(folder.glob(awaited))
        while not set(folder.glob(awaited)) - before and process.poll() is None:
            pass
        time.sleep(rng.uniform(0, longest_wait))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert launch(folder).wait() == 0

    states = [CHECKPOINT.read(tmp_path / one / CHECKPOINT_FILE)[1] for one in ("whole", "killed")]
    for key in states[0]:
        if key.startswith(("/runner", "/selector")) and "outcomes" not in key:
            np.testing.assert_array_equal(states[0][key], states[1][key], err_msg=key)
    whole, killed = read_history(tmp_path / "whole"), read_history(folder)
    for column in whole.keys() - {"seconds", "updates"}:
        np.testing.assert_array_equal(whole[column], killed[column])
    assert not list(folder.glob(".*.part"))


def test_schedules_hold_when_a_finished_run_is_extended_and_a_done_run_is_left_alone(tmp_path):
    agent, env = small_dqn(epsilon=td.Linear(1, 0.1)), CHAIN.on("host")
    first = train(agent, env, 1024, out=tmp_path, evaluations=2)
    before = contents(tmp_path)
    again = train(agent, env, None, out=tmp_path, evaluations=2, resume=True)
    assert_same(again, first)
    assert (contents(tmp_path), again.seconds, again.stop_reason) == (
        before,
        first.seconds,
        "steps",
    )

    (tmp_path / "result.json").unlink()  # As if killed just after its last checkpoint.
    train(agent, env, None, out=tmp_path, evaluations=2, resume=True)
    assert contents(tmp_path)["result.json"][0] == before["result.json"][0]

    for steps in (2048, 3072):
        history = train(agent, env, steps, out=tmp_path, evaluations=2, resume=True).history
    assert history["step"].tolist() == list(range(64, 3073, 64))
    np.testing.assert_array_equal(history["loss"][:16], first.history["loss"])
    assert history["epsilon"][[7, 15, -1]] == pytest.approx([0.55, 0.1, 0.1])
    assert history["updates"][-1] == (3072 - 64) / 2
    assert np.isfinite(history["evaluation"]).sum() == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent": td.QLearning(epsilon=0.3)}, "epsilon was linear.*, and is now 0.3"),
        ({"agent": td.SARSA()}, "agent was q-learning"),
        ({"seed": 1}, "seed was 0, and is now 1"),
        ({"env": "Taxi-v4"}, "env was FrozenLake-v1"),
        ({"steps": 400}, "steps can only grow"),
        ({"resume": False}, "never overwritten.*resume=True"),
        ({"out": None}, "resume needs a run folder"),
    ],
)
def test_changed_settings_are_refused_and_nothing_is_touched(change, message, tmp_path):
    same = {
        "agent": td.QLearning(),
        "env": "FrozenLake-v1",
        "steps": 500,
        "out": tmp_path,
        "resume": True,
    }
    train(**same)
    before = contents(tmp_path)
    with pytest.raises(td.Error, match=message):
        train(**same | change)
    assert contents(tmp_path) == before


class Failing(Counter):
    steps_left = 0

    def step(self, action):
        Failing.steps_left -= 1
        if Failing.steps_left == 0:
            raise ZeroDivisionError
        return super().step(action)


@pytest.mark.parametrize("failing_step", [129, 140], ids=["between blocks", "in a block"])
def test_after_an_environment_fails_the_state_is_exact_and_the_cut_episode_is_truncated(
    failing_step, tmp_path
):
    options = {
        "agent": small_dqn(n_step=3),
        "env": lambda: Failing(50),
        "steps": 256,
        "num_envs": 1,
        "out": tmp_path,
    }
    Failing.steps_left = failing_step
    with pytest.raises(ZeroDivisionError, match="So is a checkpoint"):
        train(**options)
    run = train(**options, resume=True)
    rows = CHECKPOINT.read(tmp_path / CHECKPOINT_FILE)[1][
        "/runner/learner/engine/state/$large/replay.tables.0"
    ][:256]
    seen, _, _, reached, terminated, ended, valid = rows.T
    taken = failing_step - 1
    assert seen.tolist() == [t % 50 for t in range(taken)] + [t % 50 for t in range(256 - taken)]
    assert (reached == seen + 1).all()
    assert np.flatnonzero(ended).tolist() == [49, 99, taken - 1, taken + 49, taken + 99]
    assert (terminated.sum(), valid.sum(), run.updates) == (0, 256, (256 - 64) / 2)
    assert (
        np.nanmin(run.history["episode_length"]) == np.nanmax(run.history["episode_length"]) == 50
    )


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    options = {"agent": td.QLearning(), "env": STOCK, "steps": 1000, "max_episode_steps": 9}
    save = safetensors.numpy.save_file

    def half_written(tensors, path, metadata):
        save(tensors, path, metadata)
        if path.name == CHECKPOINT_FILE and (tmp_path / CHECKPOINT_FILE).exists():
            os.truncate(path, 100)
            raise safetensors.SafetensorError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(safetensors.numpy, "save_file", half_written)
        with pytest.raises(td.FileError, match="No space left"):
            train(**options, out=tmp_path, checkpoint_every=300)
    assert CHECKPOINT.read(tmp_path / CHECKPOINT_FILE)[0]["contents"]["runner"]["counts"][0] == 300
    assert_same(train(**options, out=tmp_path, resume=True), train(**options))


def test_a_diverged_state_never_replaces_a_checkpoint(tmp_path):
    agent = small_dqn(optimizer=optax.sgd(lambda count: jnp.where(count > 150, jnp.nan, 1e-3)))
    with pytest.raises(td.DivergenceError):
        train(agent, CHAIN.on("host"), 2000, out=tmp_path, checkpoint_every=256)
    assert all(
        np.isfinite(x).all()
        for key, x in CHECKPOINT.read(tmp_path / CHECKPOINT_FILE)[1].items()
        if "/state/" in key
    )


def test_two_launches_cannot_share_a_folder(tmp_path):
    def second_launch(_):
        with pytest.raises(td.FileError, match="Another process is training"):
            train(td.QLearning(), STOCK, out=tmp_path, resume=True)
        return True

    assert (
        train(td.QLearning(), STOCK, out=tmp_path, callback=second_launch).stop_reason == "callback"
    )


def test_newer_cut_foreign_and_missing_checkpoints_are_refused(tmp_path):
    def resume():
        return train(td.QLearning(), STOCK, 9000, out=tmp_path, resume=True)

    train(td.QLearning(), STOCK, out=tmp_path)
    path = tmp_path / CHECKPOINT_FILE
    whole, (header, tensors) = path.read_bytes(), CHECKPOINT.read(path)
    for spoil, message in [
        (
            lambda: CHECKPOINT.write(path, header | {"format_version": 999}, tensors),
            "format version 999",
        ),
        (
            lambda: CHECKPOINT.write(path, header, tensors | {"/runner/table/q": np.zeros((1, 1))}),
            "damaged",
        ),
        (lambda: path.write_bytes(whole[:-9]), "damaged"),
        (lambda: shutil.copy(tmp_path / "policy.safetensors", path), "not a tdlearn checkpoint"),
        (path.unlink, "no checkpoint"),
    ]:
        spoil()
        with pytest.raises(td.FileError, match=message):
            resume()


def test_large_arrays_are_trimmed_and_come_back_in_pieces(tmp_path, monkeypatch):
    for module in (archive, trees):
        monkeypatch.setattr(module, "PIECE_BYTES", 1024)
    options = {"agent": small_dqn(), "env": CHAIN.on("compiled"), "steps": 1024}
    train(**options, out=tmp_path, callback=stop_after(512))
    table = CHECKPOINT.read(tmp_path / CHECKPOINT_FILE, lazily=True)[1][
        "/runner/standing/$large/0.replay.tables.0"
    ]
    assert isinstance(table, archive.OnDisk)
    assert 512 <= table.shape[0] < 520
    assert_same(train(**options, out=tmp_path, resume=True), train(**options))


def test_a_slow_save_makes_the_next_one_wait(tmp_path, monkeypatch):
    clock = iter([0, 179, 180, 180, 200, 200, 799, 800])
    monkeypatch.setattr(keeping.time, "monotonic", lambda: next(clock))
    saver = keeping.Checkpointer(tmp_path / "file", None, state_bytes=10**6, steps=0)
    assert [saver.is_due(1), saver.is_due(1)] == [False, True]
    saver.save(lambda: {"a": 1}, 1)
    assert [saver.is_due(1), saver.is_due(1)] == [False, True]


@pytest.mark.parametrize(
    "agent",
    [
        small_dqn(n_step=2, memory=2),
        td.REINFORCE(hidden=[4], rollout_length=32),
        td.MonteCarlo(),
        td.DynaQ(),
    ],
    ids=lambda a: type(a).__name__,
)
def test_a_learner_saves_at_any_step_and_goes_on_exactly(agent, tmp_path):
    def learned(stops):
        env = STOCK.to_env(max_episode_steps=11)
        (seen, info) = env.reset(seed=0)
        learner = td.Learner(agent, env.observation_space, env.action_space, steps=300)
        for step in range(300):
            if step in stops:
                learner.save(tmp_path / "learner")
                learner = td.Learner(
                    agent, env.observation_space, env.action_space, steps=999
                ).restore(tmp_path / "learner")
            action = learner.act(seen, info["action_mask"])
            after, reward, _, cut, info = env.step(action)
            learner.observe(
                seen,
                action,
                reward,
                after,
                terminated=False,
                truncated=cut,
                next_mask=info["action_mask"],
            )
            seen, info = env.reset() if cut else (after, info)
        return np.append(arrays(learner.policy), [learner.steps, learner.updates])

    np.testing.assert_array_equal(learned([0, 5, 128, 143, 200]), learned([]))
    with pytest.raises(td.SettingError, match="seed was 0"):
        td.Learner(agent, *[spaces.Discrete(5)] * 2, steps=300, seed=1).restore(
            tmp_path / "learner"
        )


def test_a_restored_learner_that_is_reset_takes_the_cut_episode_for_truncated(tmp_path):
    def fresh():
        return td.Learner(
            td.MonteCarlo(discount=0.5, initial_value=8),
            spaces.Discrete(3),
            spaces.Discrete(1),
            steps=9,
        )

    learner = fresh()
    learner.observe(0, 0, 1.0, 1, terminated=False, truncated=False)
    learner.save(tmp_path / "learner")
    learner = fresh().restore(tmp_path / "learner")
    learner.observe(2, 0, 100.0, 0, terminated=True, truncated=False)
    assert [learner.policy.q_values(state)[0] for state in range(3)] == [1 + 0.5 * 8, 8, 100]


def test_the_command_line_saves_on_sigterm_and_resumes(tdlearn, tmp_path, user_environment):
    command = [
        "train",
        "q-learning",
        "Blackjack-v1",
        "--steps=1e9",
        "--evaluations=0",
        "--out=run",
        "--checkpoint-every=1000",
    ]
    process = subprocess.Popen(
        [sys.executable, "-m", "tdlearn", *command],
        cwd=tmp_path,
        env=user_environment,
        stderr=subprocess.PIPE,
        text=True,
    )
    while not (tmp_path / "run" / CHECKPOINT_FILE).exists() and process.poll() is None:
        time.sleep(0.01)
    process.terminate()
    assert "So is a checkpoint" in process.communicate()[1]
    assert process.returncode == 143
    saved = CHECKPOINT.read(tmp_path / "run" / CHECKPOINT_FILE)[0]["contents"]["runner"]["counts"][
        0
    ]
    assert (
        json.loads(tdlearn("resume", "run", "--max-seconds=0.001", "--json").stdout)["steps"]
        == saved + 100
    )


@pytest.mark.parametrize("name", ["dqn", "q-learning"])
def test_kept_version_1_checkpoints_go_on(name, tmp_path):
    from tdlearn.training import config

    folder = shutil.copytree(FIXTURES / f"checkpoint-v1-{name}", tmp_path / "run")
    arguments = config.train_arguments(config.read(folder / "config.toml")) | {
        "out": folder,
        "resume": True,
    }
    done = td.train(**arguments, progress=False)
    np.testing.assert_array_equal(
        arrays(done.policy), arrays(td.load(FIXTURES / f"checkpoint-v1-{name}"))
    )
    longer = td.train(**arguments | {"steps": 2 * done.steps}, progress=False)
    assert longer.updates > 2 * done.updates - 1


def test_a_run_that_does_not_record_spread_weighting_goes_on_without_it(tmp_path):
    from tdlearn.training import config

    folder = shutil.copytree(FIXTURES / "checkpoint-v1-td3", tmp_path / "run")
    path, go_on = folder / "config.toml", {"out": folder, "resume": True, "progress": False}
    weighting = config.train_arguments(config.read(path))
    weighting["agent"] = weighting["agent"].replaced(spread_weighting=True)
    with pytest.raises(td.SettingError, match="spread_weighting was False, and is now True"):
        td.train(**weighting, **go_on)
    with pytest.raises(td.SettingError, match="set spread_weighting=False"):
        td.train(**weighting, start_from=folder, progress=False)
    arguments = config.train_arguments(config.read_to_resume(path)) | {"steps": 512}
    assert td.train(**arguments, **go_on).updates == 512 - 32


def test_a_version_1_config_runs_but_its_policy_is_never_overwritten(tmp_path):
    from tdlearn.training import config

    shutil.copy(FIXTURES / "config-v1.toml", tmp_path / "config.toml")
    shutil.copy(FIXTURES / "q-network-v1.safetensors", tmp_path / "policy.safetensors")
    arguments = config.train_arguments(config.read(tmp_path / "config.toml"))
    assert (arguments["agent"].hidden, arguments["steps"]) == ((8,), 1200)
    with pytest.raises(td.FileError, match="holds a policy but no checkpoint"):
        td.train(**arguments, out=tmp_path, resume=True)
