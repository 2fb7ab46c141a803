"""Many seeds, comparisons and tuning, on cores, on several devices and on a Dask cluster."""

import concurrent.futures
import csv
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import distributed
import numpy as np
import optax
import pytest
from test_looking import Parsed
from toys import CHAIN, Counter, GymToy, arrays, small_dqn

import tdlearn as td
from tdlearn.agents import AGENTS, agent_class
from tdlearn.experiments import pools, search_spaces
from tdlearn.experiments.statistics import (
    bootstrap_interval,
    interquartile_mean,
    probability_of_improvement,
)
from tdlearn.identity import fingerprint
from tdlearn.training import config

QUICK = {"steps": 2000, "progress": False}


@pytest.fixture
def here():
    """An executor that stays in this process, where everything is compiled already."""
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        yield executor


def column(*values):
    return np.array(values, float)[:, None]


def test_the_statistics_match_their_check_values():
    assert interquartile_mean(column(1, 2, 3, 4, 5, 6, 7, 100)) == 4.5
    assert interquartile_mean(np.array([[1.0, 100], [2, 3], [4, 5]])) == 3.5
    assert probability_of_improvement(column(1, 2, 3), column(0, 2, 2)) == pytest.approx(2 / 3)
    first, second = np.random.default_rng(0).integers(4, size=(2, 6, 3))
    assert probability_of_improvement(first, second[:4]) + probability_of_improvement(
        second[:4], first
    ) == pytest.approx(1)
    assert bootstrap_interval(interquartile_mean, np.tile([1.0, 5, 9], (4, 1))) == (5, 5)


@pytest.mark.parametrize(("runs", "tasks"), [(5, 3), (10, 1)])
def test_intervals_cover_the_truth_at_about_their_stated_rate(runs, tasks):
    rng = np.random.default_rng(0)

    def scores(count, shift=0):
        return rng.gamma(2, size=(count, tasks)) + np.arange(tasks) + shift

    for statistic, shifts in [(interquartile_mean, [0]), (probability_of_improvement, [0.5, 0])]:
        truth = statistic(*(scores(100_000, shift) for shift in shifts))
        intervals = [
            bootstrap_interval(statistic, *(scores(runs, s) for s in shifts), resamples=500, seed=i)
            for i in range(400)
        ]
        assert 0.92 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.985


@pytest.mark.parametrize(
    ("agent", "env"),
    [(small_dqn(), CHAIN.on("compiled")), (td.QLearning(), CHAIN.on("host"))],
    ids=["threads", "processes"],
)
def test_each_of_many_seeds_is_the_run_that_train_gives(agent, env, tmp_path):
    runs = td.train_many(agent, env, seeds=[7, 2, 5], out=tmp_path, evaluations=2, **QUICK)
    for run, seed in zip(runs, [7, 2, 5], strict=True):
        alone = td.train(agent, env, seed=seed, evaluations=2, **QUICK)
        np.testing.assert_array_equal(arrays(run.last_policy), arrays(alone.last_policy))
        np.testing.assert_array_equal(
            arrays(td.load(tmp_path / f"seed-{seed}")), arrays(alone.policy)
        )
    with pytest.raises(td.FileError, match="never overwritten"):
        td.train_many(agent, env, seeds=3, out=tmp_path, **QUICK)


ON_DEVICES = """
import jax, numpy as np, tdlearn as td
from tdlearn.runners import lockstep
held, advance = [], lockstep.Lockstep.advance
def spy(self, *given):
    held.append(len(self._seeds.sharding.device_set))
    return advance(self, *given)
lockstep.Lockstep.advance = spy

agent = td.DQN(hidden=[8], batch_size=8, warmup=96)
options = dict(steps=960, progress=False, evaluations=0)
stop = lambda run: run.steps >= 480 and run.options.seed != 1
td.train_many(agent, "CartPole-v1", seeds=4, out="runs", callback=stop, **options)
runs = td.train_many(agent, "CartPole-v1", seeds=4, out="runs", resume=True, **options)
assert set(held) == {3}
for seed, run in enumerate(runs):
    alone = td.train(agent, "CartPole-v1", seed=seed, **options)
    np.testing.assert_array_equal(run.history["episode_return"], alone.history["episode_return"])
    values = [one.policy.q_values([0.1] * 4) for one in (run, alone)]
    np.testing.assert_allclose(*values, rtol=1e-3)
"""


def test_seeds_run_as_one_program_over_several_devices_and_resume(tmp_path):
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run(
        [sys.executable, "-c", ON_DEVICES], cwd=tmp_path, env=os.environ | devices, check=True
    )


def test_a_script_with_no_main_guard_and_its_own_registered_environment(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium as gym, tdlearn as td\n"
        "class Coin(gym.Env):\n"
        "    observation_space = action_space = gym.spaces.Discrete(2)\n"
        "    def reset(self, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): return 0, float(action), True, False, {}\n"
        "gym.register('Coin-v0', Coin)\n"
        "print([run.score for run in td.train_many(td.QLearning(), "
        "'Coin-v0', seeds=2, steps=200)])\n"
    )
    assert (
        subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
        == "[1.0, 1.0]\n"
    )


class Fragile(td.QLearning):
    """Fails on some of its seeds: by an error, or by taking its process down."""

    fatal: bool = False

    def rule(self, table, lanes):
        if table.random[0] % 3 == 0:
            if self.fatal:
                os._exit(1)
            raise ZeroDivisionError("=1/0")
        return super().rule(table, lanes)


def test_a_process_that_has_grown_as_jax_makes_it_is_kept_with_its_compiled_code(monkeypatch):
    def grow():
        sys.ballast = np.ones(50_000_000)
        time.sleep(1.1)  # Loky looks at most once a second.

    monkeypatch.setattr(pools, "_LANES", {})
    executor, first = pools._lane(0)
    with executor:
        executor.submit(grow).result()
        assert pools._lane(0)[1] == first


def test_a_crashed_run_is_reported_and_the_others_finish():
    with pytest.raises(td.FailedRunsError, match="of 4 runs failed") as caught:
        td.train_many(Fragile(fatal=True), CHAIN.on("host"), seeds=4, **QUICK)
    assert sorted([*caught.value.runs, *caught.value.failures]) == [0, 1, 2, 3]
    assert {run.score for run in caught.value.runs.values()} == {10}


def test_a_comparison_normalises_counts_failures_and_keeps_names_as_text(tmp_path, here):
    agents = {
        "=good <b>$x$": td.QLearning(),
        "blind": td.QLearning(discount=0),
        "fragile": Fragile(),
    }
    envs = {"chain": CHAIN.on("host"), "flat": lambda: Counter(3)}
    result = td.compare(
        agents, envs, seeds=6, out=tmp_path, executor=here, reference={"flat": 4}, **QUICK
    )
    good, failed = result.normalized["=good <b>$x$"], np.isnan(result.scores["fragile"])
    assert good.tolist() == [[1, 0]] * 6
    assert result.scores["blind"][:, 0].tolist() == [1] * 6
    assert result.improvement("=good <b>$x$", "blind") == (0.75, 0.75, 0.75)
    assert 0 < failed.sum() == len(result.failures) < 12
    assert (result.normalized["fragile"][failed[:, 0], 0] == result.normalized["blind"][0, 0]).all()
    for words in (
        "last policy",
        "a random policy is 0",
        "flat from 3 to 4 (given)",
        "ZeroDivisionError",
        "better",
    ):
        assert words in result.table()

    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines()))
    assert (len(rows), rows[0]["agent"], rows[0]["score"]) == (36, "'=good <b>$x$", "10.0")
    page = Parsed((tmp_path / "report.html").read_text())
    assert "b" not in page.tags
    assert "svg" in page.tags
    assert "=good <b>$x$" in page.text


def test_few_seeds_are_said_to_be_too_few(here):
    agents = {"a": td.QLearning(), "b": td.QLearning(discount=0)}
    table = td.compare(
        agents, CHAIN.on("host"), seeds=2, policy="best", executor=here, **QUICK
    ).table()
    assert "too few seeds to tell" in table
    assert "best snapshot" in table
    assert "raw returns" in table


OWN_AGENT = """
import tdlearn as td
from tdlearn.agents import AGENTS, agent_class
def helper(): return {value}
class Own(td.QLearning):
    def rule(self, table, lanes):
        table.q[:] = helper()
        return super().rule(table, lanes)
"""


def test_finished_runs_are_skipped_unless_their_settings_or_code_have_changed(
    tmp_path, here, capsys
):
    def reused(value=0, seeds=2, steps=500, **settings):
        (tmp_path / "own.py").write_text(OWN_AGENT.format(value=value))
        agent = config.find_agent(f"{tmp_path}/own.py:Own")(**settings)
        result = td.compare(
            {"own": agent}, "FrozenLake-v1", seeds=seeds, steps=steps, out=tmp_path, executor=here
        )
        return "finished earlier" in capsys.readouterr().err, result.scores["own"][:2].tolist()

    _, first = reused()
    assert reused(seeds=3) == (True, first)
    assert not any(again[0] for again in (reused(value=1), reused(epsilon=0.5), reused(steps=600)))
    assert reused() == (True, first)


def test_many_seeds_do_not_resume_with_changed_code(tmp_path):
    def launch(value):
        (tmp_path / "own.py").write_text(OWN_AGENT.format(value=value))
        agent = config.find_agent(f"{tmp_path}/own.py:Own")()
        return td.train_many(agent, "FrozenLake-v1", seeds=1, out=tmp_path, resume=True, **QUICK)

    assert launch(0)[0].seconds == launch(0)[0].seconds
    with pytest.raises(td.SettingError, match="its code has changed"):
        launch(1)


def test_sigterm_saves_the_seeds_under_way_and_resume_also_starts_the_others(
    tdlearn, tmp_path, user_environment
):
    command = [
        sys.executable,
        "-m",
        "tdlearn",
        "train",
        "sarsa",
        "Blackjack-v1",
        "--seeds=3",
        "--steps=1e9",
        "--evaluations=0",
        "--out=run",
    ]
    process = subprocess.Popen(
        command, cwd=tmp_path, env=user_environment | {"LOKY_MAX_CPU_COUNT": "2"}
    )
    while len(list(tmp_path.glob("run/*/config.toml"))) < 2 and process.poll() is None:
        time.sleep(0.01)
    process.terminate()
    assert process.wait() == 143
    assert len(list(tmp_path.glob("run/*/checkpoint.safetensors"))) == 2
    resumed = json.loads(tdlearn("resume", "run", "--max-seconds=0.01", "--json").stdout)
    assert [run["seed"] for run in resumed["runs"]] == [0, 1, 2]


def test_fingerprints_see_closures_and_are_the_same_in_another_process():
    assert (
        fingerprint(optax.adam(1e-3))
        == fingerprint(optax.adam(1e-3))
        != fingerprint(optax.adam(2e-3))
    )
    assert fingerprint(CHAIN.on("host")) != fingerprint(
        type(CHAIN)(CHAIN.moves, CHAIN.rewards, 5).on("host")
    )
    shared = frozenset("ab")
    assert fingerprint(shared, shared) == fingerprint(shared, frozenset("ba"))
    code = (
        "import optax, tdlearn as td; from toys import CHAIN\n"
        "from tdlearn.identity import fingerprint\n"
        "print(fingerprint(CHAIN.on('host'), optax.sgd(0.1), "
        "td.problems.gambler(), {'a', 'b', 'c'}))"
    )
    ours = fingerprint(CHAIN.on("host"), optax.sgd(0.1), td.problems.gambler(), {"a", "b", "c"})
    assert (
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=Path(__file__).parent, text=True
        ).strip()
        == ours
    )


SLOW_LAKE = """
import time, gymnasium as gym
def lake():
    time.sleep(0.05)
    return gym.make("FrozenLake-v1")
"""


def test_a_dask_cluster_that_loses_a_worker_gives_the_results_of_a_local_run(tmp_path, here):
    (tmp_path / "lake.py").write_text(SLOW_LAKE)
    given = {
        "agents": {"q": td.QLearning()},
        "envs": f"{tmp_path}/lake.py:lake",
        "seeds": 6,
        **QUICK,
    }
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        distributed.LocalCluster(**options, local_directory=tmp_path / "dask") as cluster,
        distributed.Client(cluster) as client,
    ):
        address, process = next(iter(client.run(os.getpid).items()))
        killed = []

        def kill_when_busy():
            while not client.processing().get(address):
                pass
            os.kill(process, signal.SIGKILL)
            killed.append(process)

        threading.Thread(target=kill_when_busy, daemon=True).start()
        remote = td.compare(**given, executor=cluster.scheduler_address, out=tmp_path / "results")
    local = td.compare(**given, executor=here)
    assert killed
    assert not remote.failures
    np.testing.assert_array_equal(remote.scores["q"], local.scores["q"])
    for cell, run in remote.runs.items():
        np.testing.assert_array_equal(arrays(td.load(run.out)), arrays(local.runs[cell].policy))


def corridor():
    """Taking 1 at once is easy to find. The 100 at the far end takes optimism."""
    moves = [[-1, state + 1] for state in range(11)] + [[-1, -1]]
    return GymToy(type(CHAIN)(moves, [[1.0, 0]] * 11 + [[1.0, 100]]))


def test_tuning_beats_weak_defaults_survives_a_restart_and_writes_a_config(tmp_path, here):
    options = {
        "space": {"initial_value": (0.0, 200.0), "epsilon": [0.01, 1.0]},
        "seeds": 2,
        "final_seeds": 5,
        "at_once": 2,
    }
    options |= {"out": tmp_path, "executor": here, "steps": 1000, "progress": False}
    first = td.tune(td.QLearning(), corridor, trials=4, **options)
    first.study.ask()  # As a launch that is killed leaves it.
    result = td.tune(td.QLearning(), corridor, trials=12, **options)
    states = [trial.state.name for trial in result.study.trials]
    assert (len(states), states.count("FAIL"), "PRUNED" in states) == (13, 1, True)
    assert [trial.params for trial in result.study.trials[:4]] == [
        trial.params for trial in first.study.trials[:4]
    ]
    assert (result.score, result.comparison.iqm["given"].value) == (100, 1)
    assert min(result.comparison.names[2]) > 1000
    written = config.read(result.config) | {"env": "FrozenLake-v1"}
    assert config.train_arguments(written)["agent"] == result.agent


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_has_a_search_space_that_builds(name):
    import optuna

    agent = agent_class(name)(discount=0.5)
    ranges = search_spaces.default_ranges(agent, has_own_discount=False, has_reals=True)
    settings = search_spaces.space_of(agent, ranges)(optuna.create_study().ask())
    assert "learning_rate" in settings
    assert type(agent)(**agent.settings() | settings).discount == 0.5


def test_the_commands(tdlearn, tmp_path):
    (tmp_path / "plan.toml").write_text(
        'seeds = 2\nsteps = 1000\nenvs = ["FrozenLake-v1"]\n[agents.sarsa]\n'
        '[agents.bold]\nagent = "q-learning"\nepsilon = "linear(1, 0.5)"\n'
    )
    compared = json.loads(tdlearn("compare", "plan.toml", "--json").stdout)
    assert (set(compared["iqm"]), compared["improvement"][0]["verdict"]) == (
        {"sarsa", "bold"},
        "too few seeds to tell",
    )
    assert "4 of them finished earlier" in tdlearn("compare", "plan.toml").stderr
    tuned = json.loads(
        tdlearn(
            "tune",
            "q-learning",
            "FrozenLake-v1",
            "--trials=2",
            "--seeds=1",
            "--final-seeds=1",
            "--steps=500",
            "--json",
        ).stdout
    )
    many = json.loads(
        tdlearn("train", "--config", tuned["config"], "--seeds=2", "--seed=4", "--json").stdout
    )
    assert ([run["seed"] for run in many["runs"]], many["steps"]) == ([4, 5], 1000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: td.train_many(td.QLearning(), Counter(), seeds=2), "one object"),
        (lambda: td.train_many(td.QLearning(), "Taxi-v4", seeds=[1, 1]), "different seeds"),
        (
            lambda: td.train_many(td.QLearning(), "Taxi-v4", seeds=2, total_timesteps=9),
            "calls it 'steps'",
        ),
        (lambda: td.train_many(td.QLearning(), "Taxi-v4", seeds=2, executor=3), "a Dask client"),
        (lambda: td.compare([td.QLearning()], "Taxi-v4"), "a dict of names"),
        (lambda: td.compare({"q": td.QLearning()}, ["Taxi-v4", "Pendulum-v1"]), "needs a Discrete"),
        (lambda: td.compare({"q": td.QLearning()}, ["Taxi-v4"] * 2), "different names"),
        (
            lambda: td.tune(td.QLearning(), "Taxi-v4", space={"lr": (0.1, 1)}),
            "calls it 'learning_rate'",
        ),
        (lambda: td.tune(td.QLearning(), "Taxi-v4", space={"epsilon": (0, 2)}), "from 0 to 1"),
    ],
)
def test_bad_input_is_refused_before_any_run(call, message):
    with pytest.raises(td.Error, match=message):
        call()
