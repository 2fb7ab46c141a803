"""The suite that every agent joins, by adding itself to AGENTS. Each case runs on both runners."""

import dataclasses
from functools import partial

import numpy as np
import pytest
from toys import CHAIN, END, FOREVER, RUNNERS, Toy, arrays, small_dqn, train

import tdlearn as td


def table(agent, **needed):
    """On-policy agents value their own exploring, so theirs fades out here."""
    return lambda **settings: agent(**{"discount": 0.9} | needed | settings)


FADING = {"epsilon": td.Linear(1, 0, fraction=0.8), "learning_rate": td.Linear(0.3, 0.05)}
# Name: a function of further settings that builds the agent, with a discount of 0.9.
AGENTS = {
    "dqn": small_dqn,
    "q-learning": table(td.QLearning),
    "double-q-learning": table(td.DoubleQLearning),
    "dyna-q": table(td.DynaQ),
    "prioritized-sweeping": table(td.PrioritizedSweeping),
    "sarsa": table(td.SARSA, **FADING),
    "expected-sarsa": table(td.ExpectedSARSA, **FADING),
    "monte-carlo": table(td.MonteCarlo, **FADING),
}
STEPS = 12_000

pytestmark = [
    pytest.mark.parametrize("runner", RUNNERS),
    pytest.mark.parametrize("make_agent", AGENTS.values(), ids=AGENTS),
]
learned = partial(train, steps=STEPS)


def assert_values(policy, toy, expected, tolerance=0.02):
    values = np.array([policy.q_values(toy.observe(state)) for state in range(len(expected))])
    largest = np.abs(expected)[np.isfinite(expected)].max()
    np.testing.assert_allclose(values, expected, atol=tolerance * largest)


def test_a_time_limit_is_not_a_termination(make_agent, runner):
    # Taking the cut for a termination would give about 3.57.
    assert_values(learned(make_agent(), FOREVER.on(runner)).policy, FOREVER, [[10, 10]])


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_values_along_a_chain_in_any_unit(make_agent, runner, unit):
    toy = dataclasses.replace(CHAIN, rewards=(unit * np.array(CHAIN.rewards)).tolist())
    policy = learned(make_agent(), toy.on(runner)).policy
    assert_values(policy, toy, unit * np.array([[1, 8.1], [1, 9], [1, 10]]))


def test_a_truncated_step_bootstraps_from_where_it_led(make_agent, runner):
    # Every episode is cut on entering state 1, half the time after a step in it. Bootstrapping
    # from the next episode's start would pull both values down.
    toy = Toy(moves=[[0, 1], [1, 1]], rewards=[[0, 0], [1, 1.0]], limit=2)
    assert_values(learned(make_agent(), toy.on(runner)).policy, toy, [[8.1, 9], [10, 10]])


def test_a_rare_large_reward_counts_at_its_mean(make_agent, runner):
    toy = Toy(moves=[[END, END]], rewards=[[0, 1.0]], jackpot=0.1)
    # The median is 0. The mean of 4,000 draws has a standard error of 0.05.
    agent = make_agent(learning_rate=td.Linear(1e-3, 0) if make_agent is small_dqn else None)
    assert_values(learned(agent, toy.on(runner)).policy, toy, [[0, 1]], tolerance=0.2)


def test_spaces_that_do_not_start_at_zero(make_agent, runner, tmp_path):
    toy = Toy([[1] * 3, [END] * 3], [[1.0, 0, 0]] * 2, first_state=10, first_action=-1)
    learned(make_agent(), toy.on(runner), out=tmp_path)
    policy = td.load(tmp_path)
    assert [policy.act(10), policy.act(11)] == [-1, -1]
    assert_values(policy, toy, [[1.9, 0.9, 0.9], [1, 0, 0]], tolerance=0.04)


def test_masks_hold_in_exploring_acting_and_targets(make_agent, runner):
    # The middle action pays most where it is allowed, so a network rates it highly everywhere.
    toy = Toy(
        moves=[[1, END, 1], [END] * 3],
        rewards=[[0, 5, 0], [-1, 1000, -2.0]],
        masks=[[1, 1, 1], [1, 0, 1]],
    )
    run = learned(make_agent(), toy.on(runner))
    assert_values(run.policy, toy, [[-0.9, 5, -0.9], [-1, -np.inf, -2]])
    assert np.nanmax(run.history["episode_return"]) <= 5


def test_a_seed_gives_the_same_bits_however_the_run_is_watched(make_agent, runner, tmp_path):
    env = dataclasses.replace(CHAIN, jackpot=0.5).on(runner)
    plain = train(make_agent(), env, 2000, seed=3)
    watched = train(
        make_agent(), env, 2000, seed=3, evaluations=7, out=tmp_path, callback=lambda run: None
    )
    other = train(make_agent(), env, 2000, seed=4)
    np.testing.assert_array_equal(arrays(plain.last_policy), arrays(watched.last_policy))
    np.testing.assert_array_equal(arrays(td.load(tmp_path)), arrays(watched.policy))
    assert not np.array_equal(arrays(plain.last_policy), arrays(other.last_policy))
