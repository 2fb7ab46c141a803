import itertools
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import (
    SHAPES,
    direct_values,
    linear_program,
    optimal_values,
    random_arrays,
    random_model,
)
from scipy import sparse

import tdlearn as td

METHODS = ["auto", "value_iteration", "policy_iteration", "modified_policy_iteration"]
each_method = pytest.mark.parametrize("method", METHODS)
seeded = settings(deadline=None, derandomize=True, database=None)
models = st.tuples(
    st.integers(0, 10**6),
    st.sampled_from(SHAPES),
    st.integers(1, 30),
    st.integers(1, 4),
    st.integers(0, 2),
)
TWO_STATES = [[[0.5, 0.5], [0, 1]], [[0.8, 0.2], [0.1, 0.9]]], [[5, 10], [-1, 2]]


def by_hand(rows, discount=1.0, terminal=("end",)):
    """From rows of (state, action, next state, reward), each with probability 1."""
    columns = dict(
        zip(["state", "action", "next_state", "reward"], zip(*rows, strict=True), strict=True)
    )
    return td.MDP.from_table(columns | {"probability": 1}, discount=discount, terminal=terminal)


def values_of(mdp, *labels, **options):
    return td.solve(mdp, **options).values[[mdp.states.index(label) for label in labels]]


@each_method
def test_published_values(method):
    solution = td.solve(td.MDP(*TWO_STATES, discount=0.99), method)
    assert solution.values == pytest.approx([392.2991, 386.1607], abs=1e-4)
    assert solution.error_bound <= 1e-6
    corner = values_of(td.problems.gridworld_5x5(), (0, 1), method=method)
    assert corner == pytest.approx(10 / (1 - 0.9**5), abs=1e-6)
    rental = values_of(td.problems.car_rental(), (0, 0), (10, 10), (20, 20), method=method)
    assert rental == pytest.approx([421.4141, 574.9483, 636.9896], abs=1e-4)


def test_published_values_at_discount_1():
    assert values_of(td.problems.gambler(), 25, 50, 75) == pytest.approx([0.16, 0.4, 0.64])
    assert td.solve(td.problems.cliff_walking()).start_value == -13
    assert td.solve(td.problems.random_walk()).values[1:6] == pytest.approx(np.arange(1, 6) / 6)
    assert td.solve(td.problems.dyna_maze()).start_value == pytest.approx(0.95**13)
    assert td.solve(td.problems.maximization_bias()).q_values[0, :2] == pytest.approx([-0.1, 0])
    uniform = td.policy_values(td.problems.gridworld_4x4(), np.full((16, 4), 0.25))
    half = [0, -14, -20, -22, -14, -18, -20, -20]
    assert uniform == pytest.approx(half + half[::-1])


@settings(seeded, max_examples=400)
@given(
    models,
    st.sampled_from([0, 0.5, 0.9, 0.99, 0.9999]),
    st.sampled_from([1e-3, 1, 1e3, 1e6]),
    st.sampled_from(METHODS),
)
def test_the_true_error_never_exceeds_the_bound(model, discount, scale, method):
    transitions, rewards, terminal, allowed = random_arrays(*model)
    arrays = transitions, scale * rewards, discount, terminal, allowed
    solution, truth = td.solve(td.MDP(*arrays), method), optimal_values(*arrays)
    assert abs(solution.values - truth).max() <= solution.error_bound
    size = max(abs(truth).max(), scale)
    assert solution.error_bound <= max(1e-6, 2e-14 * size / (1 - discount))
    assert (
        abs(td.policy_values(solution.mdp, solution.policy) - truth).max()
        <= 3 * solution.error_bound
    )
    assert solution.q_values.max(axis=1) == pytest.approx(
        truth.astype(float), abs=2 * solution.error_bound
    )


@settings(seeded, max_examples=60)
@given(models, st.sampled_from([10, 0.1, 1e-10]), st.sampled_from(METHODS))
def test_a_named_tolerance_is_met(model, tolerance, method):
    transitions, rewards, terminal, allowed = random_arrays(*model)
    arrays = transitions, rewards, 0.95, terminal, allowed
    solution = td.solve(td.MDP(*arrays), method, tolerance)
    assert abs(solution.values - optimal_values(*arrays)).max() <= solution.error_bound <= tolerance


@each_method
def test_a_tolerance_that_cannot_be_proven_is_refused(method):
    with pytest.raises(td.SettingError, match="float64 can prove"):
        td.solve(td.MDP(*TWO_STATES, discount=0.9999), method, tolerance=1e-14)


def large_chain(order, states=60_000):
    """Upstream lies a reward, which only a policy that swims all the way collects."""
    successors = np.clip(np.arange(states)[:, None, None] + [[-1, 0], [1, -1]], 0, states - 1)
    rows = np.repeat(2 * order[:, None] + [0, 1], 2)
    chances = np.tile([0.9, 0.1, 0.8, 0.2], states)
    rewards = np.zeros((states, 2))
    rewards[order[0], 0], rewards[order[-1], 1] = 0.01, 1
    return sparse.coo_array((chances, (rows, order[successors].ravel()))), rewards


def slippery_grid(side, discount):
    return td.problems.grid(
        ("." * side + "\n") * (side - 1) + "." * (side - 1) + "G", slip=0.3, discount=discount
    )


def rare_exit(states=30_000):
    rng = np.random.default_rng(0)
    entries = (
        np.full(12 * states, 1 / 6),
        (np.arange(2 * states).repeat(6), rng.integers(states, size=12 * states)),
    )
    matrix = sparse.coo_array(entries, (2 * states, states))
    return td.MDP(matrix, rng.random((states, 2)), 0.9999, terminal=np.arange(states) < 3)


LARGE = {
    "banded": lambda: td.MDP(*large_chain(np.arange(60_000)), 0.9999),
    "shuffled": lambda: td.MDP(
        *large_chain(np.random.default_rng(0).permutation(3000), 3000), 0.999
    ),
    "grid": lambda: slippery_grid(150, 0.999),
    "grid at discount 1": lambda: slippery_grid(100, 1.0),
    "rare exit": rare_exit,
}


@pytest.mark.parametrize("make", LARGE.values(), ids=LARGE)
def test_large_models_satisfy_the_bellman_equation_and_repeat(make):
    mdp = make()
    solution = td.solve(mdp)
    q = mdp.rewards + mdp.discount * (mdp.transitions @ solution.values).reshape(mdp.rewards.shape)
    assert abs(q.max(axis=1) - solution.values).max() <= 2 * solution.error_bound <= 2e-6
    assert td.policy_values(mdp, solution.policy) == pytest.approx(solution.values, abs=3e-6)
    np.testing.assert_array_equal(td.solve(mdp).values, solution.values)


def test_sparse_input_is_never_made_dense():
    transitions, rewards = large_chain(np.arange(100_000), 100_000)
    td.solve(td.MDP(*large_chain(np.arange(500), 500)))
    tracemalloc.start()
    td.solve(td.MDP(transitions, rewards))
    td.solve(td.MDP(transitions, transitions))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@settings(seeded, max_examples=200)
@given(models, st.sampled_from([-3, -1]), st.sampled_from([1, 1e6]))
def test_discount_1_agrees_with_a_linear_program(model, shift, scale):
    transitions, rewards, terminal, allowed = random_arrays(*model[:4], terminals=2)
    rewards = rewards + shift + 1e-3 * np.pi  # No loop sums to exactly 0.
    truth = linear_program(transitions, rewards, terminal, allowed)
    mdp = td.MDP(transitions, scale * rewards, 1.0, terminal, allowed)
    if truth is None:
        with pytest.raises(td.ModelError, match=r"state \d+ has no bound"):
            td.solve(mdp)
        return
    solution = td.solve(mdp)
    assert solution.values == pytest.approx(scale * truth, rel=1e-5, abs=1e-6 * scale)
    chances = np.eye(allowed.shape[1])[solution.policy.best]
    exact = direct_values(transitions, scale * rewards, 1.0, terminal, chances)
    assert abs(solution.values - exact).max() <= solution.error_bound


@each_method
def test_discount_1_from_a_first_policy_that_never_ends(method):
    stay = [(state, "stay", state, -1) for state in range(3)]
    mdp = by_hand([*stay, (0, "go", 1, -1), (1, "go", 2, -1), (2, "go", "end", -1)])
    assert values_of(mdp, 0, 1, 2, method=method, tolerance=1e-9).tolist() == [-3, -2, -1]


def test_resting_for_ever_can_be_best():
    solution = td.solve(by_hand([("here", "exit", "end", -1), ("here", "stay", "here", 0)]))
    assert (solution.values[0], solution.policy.act("here")) == (0, "stay")


def test_ties_are_broken_towards_ending():
    rows = [
        ("a", "wait", "a", 0),
        ("a", "swap", "b", 0),
        ("b", "swap", "a", 0),
        ("b", "cash", "end", 5),
    ]
    solution = td.solve(mdp := by_hand(rows))
    assert solution.policy.act_batch(["a", "b"]).tolist() == ["swap", "cash"]
    assert td.policy_values(mdp, solution.policy).tolist() == solution.values.tolist() == [5, 5, 0]
    assert solution.error_bound is None
    with pytest.raises(td.SettingError, match="cannot be proven"):
        td.solve(mdp, tolerance=1e-3)


@pytest.mark.parametrize(
    ("there", "back", "message"),
    [(1, 1, "gain for ever"), (2, -1, "gain for ever"), (1, -1, "no definite value")],
)
def test_loops_without_a_finite_total_are_refused(there, back, message):
    rows = [
        ("x", "go", "a", 0),
        ("a", "go", "b", there),
        ("b", "go", "a", back),
        ("a", "quit", "end", 0),
    ]
    with pytest.raises(td.ModelError, match=f"state '[ab]'.*{message}"):
        td.solve(by_hand(rows))
    assert td.solve(by_hand(rows), horizon=2).values[0] == there


def test_a_trap_that_costs_for_ever_is_refused():
    with pytest.raises(td.ModelError, match="state 'pit' has no bound"):
        td.solve(
            by_hand([("a", "quit", "end", 0), ("a", "jump", "pit", 0), ("pit", "sit", "pit", -1)])
        )


@pytest.mark.parametrize(("there", "back", "value"), [(0, 0, 7), (1, -2, -np.inf), (2, -1, np.inf)])
def test_the_value_of_a_policy_that_never_ends(there, back, value):
    rows = [
        ("x", "go", "a", 7),
        ("a", "go", "b", there),
        ("b", "go", "a", back),
        ("y", "go", "end", 3),
    ]
    values = td.policy_values(by_hand(rows), lambda _: "go")
    assert (values[0], values[3]) == (value, 3)


@settings(seeded, max_examples=40)
@given(models, st.sampled_from([0.9, 1.0]))
def test_a_horizon_is_so_many_plain_backups(model, discount):
    transitions, rewards, terminal, allowed = random_arrays(*model)
    solution = td.solve(td.MDP(transitions, rewards, discount, terminal, allowed), horizon=12)
    values = np.zeros(len(terminal), np.longdouble)
    for time in reversed(range(12)):
        q = np.where(allowed, rewards + discount * (transitions @ values), -np.inf)
        values, now = np.where(terminal, 0, q.max(axis=1)), solution.at(time)
        assert abs(now.values - values).max() <= solution.error_bound < 1e-9
        assert (q[np.arange(len(q)), now.policy.best] >= values - 1e-9)[~terminal].all()
    assert not solution.at(12).values.any()


@settings(seeded, max_examples=40)
@given(models)
def test_a_random_policys_values(model):
    transitions, rewards, terminal, allowed = random_arrays(*model)
    chances = np.random.default_rng(0).random(allowed.shape) * allowed
    chances /= chances.sum(axis=1, keepdims=True)
    mdp = td.MDP(transitions, rewards, 0.99, terminal, allowed)
    truth = direct_values(transitions, rewards, 0.99, terminal, chances).astype(float)
    assert td.policy_values(mdp, chances) == pytest.approx(truth, abs=1e-9)
    q = np.where(allowed, rewards + 0.99 * transitions @ truth, -np.inf)
    assert td.policy_q_values(mdp, chances)[~terminal] == pytest.approx(q[~terminal], abs=1e-9)
    lost = mdp.start @ (optimal_values(transitions, rewards, 0.99, terminal, allowed) - truth)
    assert td.suboptimality(mdp, chances) == pytest.approx(float(lost), abs=1e-6)


def test_costs_are_minimised_and_read_as_costs():
    # Staying costs 1 / (1 - 0.5) or 3 + 0.5 * 2; the third action is not allowed.
    mdp = td.MDP(np.ones((1, 3, 1)), costs=[[3, 1, 0]], discount=0.5, allowed=[[1, 1, 0]])
    solution = td.solve(mdp)
    assert solution.to_table().to_dict("records") == [
        {"state": 0, "action": 1, "value": 2, "margin": 2}
    ]
    assert solution.q_values.tolist() == [solution.policy.q_values(0).tolist()] == [[4, 2, np.inf]]
    assert (td.policy_values(mdp, [0]), td.suboptimality(mdp, [0])) == ([6], 4)
    assert td.evaluate(solution.policy, mdp, episodes=1, max_episode_steps=5).mean == -5


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([2], "takes state 0, action 2, which the model does not allow"),
        ([3], "not an action index below 3"),
        ([[0.5, 0.4, 0]], "not probabilities that sum to 1"),
        ([0, 0], "has shape"),
        ({}, "no action for state 0"),
        (partial(next, itertools.cycle([0, 1])), "two different actions"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(td.ModelError, match=message):
        td.policy_values(td.MDP(np.ones((1, 3, 1)), [[3, 1, 0]], allowed=[[1, 1, 0]]), policy)


def test_policies_are_matched_by_label_also_after_saving(tmp_path):
    mdp = td.problems.stock_ordering(capacity=8)
    shuffled = td.MDP.from_table(
        mdp.to_table().sample(frac=1, random_state=0), discount=mdp.discount, start_state=0
    )
    assert shuffled.states != mdp.states
    assert shuffled.actions != mdp.actions
    td.solve(shuffled).policy.save(tmp_path / "policy.safetensors")
    loaded, solution = td.load(tmp_path), td.solve(mdp)
    assert [loaded.act(stock) for stock in range(9)] == [solution.policy.act(s) for s in range(9)]
    assert td.suboptimality(mdp, loaded) == 0
    rule = solution.policy.act
    assert len({td.evaluate(p, mdp, episodes=3).mean for p in (loaded, solution.policy, rule)}) == 1


def test_a_dqn_is_scored_exactly_and_keeps_the_labels(tmp_path):
    from toys import small_dqn, train

    mdp = random_model(0, states=8, actions=3, discount=0.7)
    named = td.MDP(
        mdp.transitions, mdp.rewards, 0.7, allowed=mdp.allowed, states="abcdefgh", actions="xyz"
    )
    train(small_dqn(discount=None), named, 12_000, out=tmp_path)
    policy, solution = td.load(tmp_path), td.solve(named)
    assert policy.q_values("c", mdp.allowed[2]) == pytest.approx(solution.q_values[2], abs=0.25)
    backwards = td.MDP.from_table(named.to_table()[::-1], discount=0.7)
    assert td.suboptimality(backwards, policy) == pytest.approx(
        td.suboptimality(named, policy), abs=1e-9
    )
    chances = [policy.probabilities(state, mdp.allowed[state]) for state in range(8)]
    for sample, plain in ((False, np.argmax(chances, axis=1)), (True, chances)):
        assert td.policy_values(named, policy, sample) == pytest.approx(
            td.policy_values(mdp, plain)
        )


def test_solving_imports_no_jax_and_acting_no_numba(tmp_path):
    path = str(tmp_path / "policy.safetensors")
    solving = (
        f"td.solve(td.problems.dyna_maze()).policy.save({path!r}); assert 'jax' not in sys.modules"
    )
    acting = f"assert td.load({path!r}).act((1, 8)) == 'up'; assert 'numba' not in sys.modules"
    for code in (solving, acting):
        subprocess.run([sys.executable, "-c", f"import sys, tdlearn as td; {code}"], check=True)
