import json
import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from models import random_model
from toys import CHAIN, FOREVER, VECTOR_FORMS, Counter, Toy, small_dqn, train, vector

import tdlearn as td

AGENTS = [
    td.MonteCarlo,
    td.QLearning,
    td.SARSA,
    td.ExpectedSARSA,
    td.DoubleQLearning,
    td.DynaQ,
    td.PrioritizedSweeping,
]
each_agent = pytest.mark.parametrize("agent", AGENTS)


@each_agent
@pytest.mark.parametrize(
    ("seed", "shape", "discount"),
    [(1000, "dense", 0.9), (1001, "sparse", 0.95), (1002, "sparse", 0.99)],
)
def test_defaults_lose_under_3_percent_of_what_random_play_loses(agent, seed, shape, discount):
    mdp = random_model(seed, shape, states=36, discount=discount)
    uniform = mdp.allowed / mdp.allowed.sum(axis=1, keepdims=True)
    run = train(agent(), mdp, 3_000_000, seed=seed)
    lost = td.suboptimality(mdp, run.last_policy)
    assert lost == run.history["suboptimality"][-1] < 0.03 * td.suboptimality(mdp, uniform)


def test_taxi(tmp_path):
    run = td.train(
        td.QLearning(), "Taxi-v4", steps=2_000_000, seed=100, out=tmp_path, progress=False
    )
    assert (run.runner, run.steps, run.updates) == ("numba", 2_000_000, 2_000_000)
    assert np.nanmax(run.history["episode_length"]) <= 200
    assert td.evaluate(td.load(tmp_path), "Taxi-v4", episodes=500).mean >= 7.5


def test_monte_carlo_finds_the_best_epsilon_soft_policys_values():
    # Action 1 pays 1. Exploring takes action 0 a tenth of the time, so V = 0.9 / (1 - 0.5).
    run = train(td.MonteCarlo(epsilon=0.2), td.MDP(np.ones((1, 2, 1)), [[0, 1]], 0.5), 10**6)
    assert run.policy.q_values(0) == pytest.approx([0.9, 1.9], abs=0.01)


def test_on_the_cliff_q_learning_is_optimal_and_sarsa_earns_more():
    cliff, settings = td.problems.cliff_walking(), {"learning_rate": 0.5, "epsilon": 0.1}
    daring, careful = (
        train(agent(**settings), cliff, 100_000) for agent in (td.QLearning, td.SARSA)
    )
    assert td.evaluate(daring.policy, cliff, episodes=1).mean == -13
    assert np.nanmean(careful.history["episode_return"][50:]) > 10 + np.nanmean(
        daring.history["episode_return"][50:]
    )


def test_double_q_learning_resists_the_maximisation_bias():
    mdp = td.problems.maximization_bias()

    def share_going_left(agent):
        runs = [train(agent(learning_rate=0.1, epsilon=0.1), mdp, 100, seed=s) for s in range(60)]
        return np.mean([run.history["episode_length"][0] - 1 for run in runs])

    assert share_going_left(td.QLearning) > 0.5 > 0.35 > share_going_left(td.DoubleQLearning)


def test_planning_shortens_the_maze():
    maze = td.problems.dyna_maze()

    def episodes(planning_steps):
        agent = td.DynaQ(learning_rate=0.1, epsilon=0.1, planning_steps=planning_steps)
        return np.mean([train(agent, maze, 3000, seed=s).history["episodes"][-1] for s in range(8)])

    assert 3 * episodes(0) < min(episodes(5), episodes(50)) < 3000 / 14


@pytest.mark.parametrize("agent", [td.DynaQ, td.PrioritizedSweeping])
def test_the_learned_model_is_right_on_a_stochastic_problem(agent):
    mdp = td.problems.machine_replacement(levels=4)
    run = train(agent(epsilon=1), mdp, 2_000_000)
    assert (run.model.states, run.model.actions) == (mdp.states, mdp.actions)
    assert abs(run.model.transitions - mdp.transitions).max() < 0.02
    solution = td.solve(mdp)
    assert td.solve(run.model).values == pytest.approx(solution.values, rel=0.03)
    assert run.policy.q_values(1) == pytest.approx(solution.q_values[1], rel=0.03)


def test_blackjacks_tuples_and_the_solution_of_its_learned_model():
    run = train(td.DynaQ(discount=1), "Blackjack-v1", 60_000)
    assert run.policy.q.shape == (704, 2)
    for policy in (run.policy, td.solve(run.model).policy):
        assert (policy.act((20, 10, 0)), policy.act((8, 10, 0))) == (0, 1)
        assert td.evaluate(policy, "Blackjack-v1", episodes=2000).mean > -0.15


def test_a_solution_from_a_log_acts_by_label_in_the_real_environment(tmp_path):
    lake = td.env("FrozenLake-v1", is_slippery=False)
    table = td.MDP.from_env(lake, discount=0.9).to_table().sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "lake.csv")
    for source in (table, tmp_path / "lake.csv"):
        mdp = td.MDP.from_table(source, discount=0.9, terminal=[5, 7, 11, 12, 15])
        assert td.evaluate(td.solve(mdp).policy, lake, episodes=1).mean == 1


@pytest.mark.parametrize(("mode", "wrapped"), VECTOR_FORMS)
@pytest.mark.parametrize("agent", [td.SARSA, td.MonteCarlo])
def test_vector_environments(agent, mode, wrapped):
    run = train(
        agent(discount=0.9, learning_rate=0.2),
        vector([FOREVER.on("host")] * 3, mode, wrapped),
        3000,
    )
    assert run.policy.q_values(0) == pytest.approx([10, 10], abs=0.05)
    assert set(run.history["episode_length"]) == {5}


def test_bins_are_saved_in_the_policy(tmp_path):
    agent = td.QLearning(bins=3, bounds=[(-0.5, 2.5)], discount=0.5)
    train(agent, Counter, 2000, out=tmp_path)
    policy = td.load(tmp_path)
    assert policy.cells.edges[0].tolist() == [0.5, 1.5]
    assert policy.cells.rows(np.array([[-9], [0.6], [1.5], [99]])).tolist() == [0, 1, 2, 2]
    assert policy.q_values([1.0]) == pytest.approx([2, 2], abs=0.05)


def test_cartpole_needs_no_further_argument(tdlearn):
    result = json.loads(
        tdlearn("train", "q-learning", "CartPole-v1", "--steps", 100_000, "--json").stdout
    )
    assert result["score"] > 100


def test_a_trap_does_not_swallow_the_run():
    table = {"state": "aab", "action": "xyx", "next_state": ["end", "b", "b"], "reward": [0, 0, 1]}
    mdp = td.MDP.from_table(
        {k: list(v) for k, v in table.items()} | {"probability": 1},
        discount=0.9,
        terminal="end",
        start_state="a",
    )
    assert train(td.QLearning(), mdp, 100_000).policy.q_values("a") == pytest.approx(
        [0, 9], abs=0.05
    )


def test_any_agents_history_gains_its_exact_suboptimality():
    mdp = td.problems.machine_replacement(levels=4)
    for agent in (td.QLearning(), small_dqn()):
        run = train(agent, mdp, 3200, evaluations=4)
        known = run.history["suboptimality"][~np.isnan(run.history["suboptimality"])]
        assert len(known) == 4
        assert known[-1] == td.suboptimality(mdp, run.last_policy)
    assert "suboptimality" not in train(td.QLearning(), CHAIN.on("host")).history


def test_millions_of_episodes_make_a_short_history():
    history = train(td.QLearning(), td.problems.maximization_bias(), 5_000_000).history
    assert (len(history["step"]), history["episodes"][-1] > 3_000_000) == (200, True)


def with_space(space):
    return lambda: gym.wrappers.TransformObservation(Counter(), lambda _: space.sample(), space)


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({}, with_space(spaces.MultiDiscrete([1000] * 5)), "too large: 1,000,000,000,000,000 rows"),
        ({}, with_space(spaces.Box(0, 255, (84, 84), np.uint8)), "too large"),
        ({"bins": 1000}, "CartPole-v1", "too large"),
        ({"bins": [3, 3]}, "CartPole-v1", "2 entries, but an observation has 4"),
        ({"bins": 3}, "Taxi-v4", "holds none"),
        ({}, "Pendulum-v1", "needs a Discrete action space"),
        ({}, Toy([[5]], [[0]]).on("host"), r"step 1, the observation .* outside .*Discrete\(1\)"),
        ({}, Toy([[0]], [[np.nan]]).on("host"), "step 1, the reward is nan"),
        ({}, Toy([[1], [1]], [[0], [0]], masks=[[1], [0]]).on("host"), "allows no action"),
        (
            {},
            lambda: gym.wrappers.TransformObservation(Counter(), lambda x: x * np.nan, None),
            "nan",
        ),
    ],
)
def test_bad_input(settings, env, message):
    with pytest.raises(td.Error, match=message):
        train(td.QLearning(**settings), env)


def test_ctrl_c_stops_a_long_run_which_never_imported_jax():
    code = (
        "import sys, tdlearn as td\n"
        "td.train(td.DynaQ(), 'Taxi-v4', steps=1000, progress=False)\n"
        "td.train(td.QLearning(), 'CartPole-v1', steps=1000, progress=False)\n"
        "print('jax' in sys.modules, flush=True)\n"
        "td.train(td.DynaQ(), 'Taxi-v4', steps=10**12, progress=False)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heed_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with subprocess.Popen([sys.executable, "-c", heed_ctrl_c + code], **pipes) as process:
        try:
            assert process.stdout.readline() == "False\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
