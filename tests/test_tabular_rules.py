"""Each rule on numbers worked by hand, and the identities between rules."""

import heapq

import numpy as np
import pytest
from gymnasium import spaces
from models import random_model

import tdlearn as td
from tdlearn.tabular import control, core, heap, loops, monte_carlo, planning
from tdlearn.tabular.core import Rates

RATES = Rates(discount=0.9, epsilon=0.2, learning_rate=0.5, horizon=10.0)


def table(next_q=(1, 100, 2), allowed=(True, True, True)):
    """State 0 is worth 0 for every action, and state 1 `next_q`."""
    result = core.blank_table(2, 3, np.uint32([1, 2]))
    result.q[1], result.allowed[1] = next_q, allowed
    return result


def step(rule, table, terminated=False, ended=False, rates=RATES):
    """Action 0 in state 0 pays 1 and leads to state 1."""
    return loops.one_step(rule, table, rates, 0, 0, 0, 1.0, 1, terminated, ended or terminated)


@pytest.mark.parametrize(
    ("rule", "allowed", "future"),
    [
        (control.QLearning(), [1, 1, 1], 100),
        (control.QLearning(), [1, 0, 1], 2),
        (control.QLearning(), [0, 0, 0], 0),
        (control.ExpectedSarsa(), [1, 1, 1], 0.8 * 100 + 0.2 * 103 / 3),
        (control.ExpectedSarsa(), [1, 0, 1], 0.8 * 2 + 0.2 * 1.5),
        (control.Sarsa(), [0, 0, 1], 2),
    ],
)
def test_a_time_limit_bootstraps_and_a_termination_does_not(rule, allowed, future):
    cut, over = table(allowed=allowed), table(allowed=allowed)
    step(rule, cut, ended=True)
    step(rule, over, terminated=True)
    assert (cut.q[0, 0], over.q[0, 0]) == pytest.approx((0.5 * (1 + 0.9 * future), 0.5))


def test_sarsa_takes_the_action_that_it_bootstrapped_from():
    values, taken = table(), set()
    for _ in range(100):
        values.q[0] = 0
        taken.add(action := step(control.Sarsa(), values, rates=RATES._replace(epsilon=1.0)))
        assert values.q[0, 0] == pytest.approx(0.5 * (1 + 0.9 * values.q[1, action]))
    assert taken == {0, 1, 2}


def test_double_q_learning_selects_with_one_table_and_values_with_the_other():
    values, results = table(), set()
    for _ in range(20):
        rule = control.DoubleQLearning(np.zeros((2, 2, 3)), np.zeros((2, 2, 3)))
        rule.q[:, 1] = [2, 7, 5], [10, 4, 6]
        step(rule, values)
        results.add(tuple(rule.q[:, 0, 0].round(9)))
        assert rule.visits.sum() == 1
        assert values.q[0, 0] == rule.q[:, 0, 0].mean()
    assert results == {(2.3, 0), (0, 1.4)}  # 0.5 (1 + 0.9 * 4), or 0.5 (1 + 0.9 * 2).


@pytest.mark.parametrize(
    ("next_q", "allowed", "chances"),
    [((5, 1, 5), [1, 1, 1], [7 / 15, 1 / 15, 7 / 15]), ((2, 1, 1), [0, 1, 1], [0, 0.5, 0.5])],
)
def test_exploring_shares_ties_and_obeys_masks(next_q, allowed, chances):
    values = table(next_q, allowed)
    drawn = [loops.first_action(control.QLearning(), values, RATES, 1) for _ in range(10_000)]
    counts = np.bincount(drawn, minlength=3)
    assert counts / 10_000 == pytest.approx(chances, abs=0.015)
    assert ((counts > 0) == allowed).all()


def test_default_step_sizes():
    values, rates = table(), RATES._replace(learning_rate=-1.0, horizon=3.0)
    for reward, expected in ((8.0, 8), (0.0, 2), (7.0, 5)):  # Steps of 3/3, 3/4 and 3/5.
        loops.one_step(control.QLearning(), values, rates, 0, 0, 0, reward, 1, True, True)
        assert values.q[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("first_visit", "terminated", "expected"), [(1, 1, 1.9), (0, 1, 1.9), (1, 0, 3.52)]
)
def test_monte_carlo_control_waits_for_the_end_and_values_a_cut_tail(
    first_visit, terminated, expected
):
    values, rates = table((2, 2, 2)), RATES._replace(learning_rate=1.0)
    rule = monte_carlo.MonteCarlo(monte_carlo.blank_episodes(values, 1, bool(first_visit)))
    step(rule, values, rates=rates)
    assert values.q[0, 0] == 0
    step(rule, values, bool(terminated), ended=True, rates=rates)
    assert values.q[0, 0] == pytest.approx(expected)


def learned(agent, mdp, steps=3000):
    return td.train(agent, mdp, steps=steps, evaluations=0, progress=False)


def test_identities_between_agents():
    mdp = random_model(0, terminals=2)
    for same, settings in (
        (td.DynaQ(planning_steps=0), {}),
        (td.ExpectedSARSA(epsilon=0), {"epsilon": 0}),
    ):
        np.testing.assert_array_equal(
            learned(same, mdp).policy.q, learned(td.QLearning(**settings), mdp).policy.q
        )


def test_an_empty_queue_means_optimal_values_for_the_learned_model():
    agent = td.PrioritizedSweeping(threshold=1e-12, planning_steps=100_000, epsilon=1)
    run = learned(agent, random_model(1, states=8, terminals=1))
    live = ~run.model.terminal
    assert run.policy.q[live] == pytest.approx(
        td.solve(run.model, tolerance=1e-9).q_values[live], abs=1e-8
    )


def test_the_tally_grows_and_counts_terminations_but_not_truncations():
    values = table()
    rule = planning.with_room(planning.DynaQ(planning.blank_tally(values), 0), 1)
    for ending in ({"ended": True}, {}, {"terminated": True}):
        step(rule := planning.with_room(rule, 1), values, **ending)
    assert rule.tally.outcomes[["count", "terminated"]][1:3].tolist() == [(2, False), (1, True)]


def test_the_queue_pops_each_item_once_at_its_highest_priority():
    rng, queue, best = np.random.default_rng(0), heap.blank_heap(50), {}
    for item, priority in zip(rng.integers(50, size=2000).tolist(), rng.random(2000), strict=True):
        heap.push(queue, item, priority)
        best[item] = max(best.get(item, 0), priority)
        if rng.random() < 0.4:
            (top,) = heapq.nlargest(1, best, key=best.get)
            assert heap.pop(queue) == top
            del best[top]


def test_the_same_transitions_give_the_same_table_in_both_loops():
    mdp = td.problems.cliff_walking()
    for agent in (td.QLearning(), td.SARSA(), td.MonteCarlo(), td.DynaQ()):
        inside, outside = (learned(agent, env) for env in (mdp, mdp.to_env()))
        assert (inside.runner, outside.runner, inside.updates) == ("numba", "host", outside.updates)
        live = ~mdp.terminal
        np.testing.assert_allclose(inside.policy.q[live], outside.policy.q[live], rtol=1e-12)


def test_your_own_loop():
    agent = td.QLearning(discount=0.9, learning_rate=0.5, epsilon=0)
    learner = td.Learner(agent, spaces.Discrete(4, start=10), spaces.Discrete(2, start=-1), steps=9)
    learner.observe(13, 0, 4.0, 10, terminated=True, truncated=False)
    learner.observe(12, -1, 1.0, 13, terminated=False, truncated=True)
    assert learner.policy.q_values(12) == pytest.approx([1.4, 0])
    assert (learner.act(12), learner.act(13), learner.updates) == (-1, 0, 2)
