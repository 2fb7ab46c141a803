import math

import pytest
from models import random_model

import tdlearn as td


def test_depth_1_is_the_ucb1_bandit():
    pays, pulls = {"a": 0.0, "b": 0.6, "c": 1.0}, []

    def outcomes(state, action):
        pulls.append(action)
        yield 1, state, pays[action]

    planner = td.UCT(
        outcomes,
        actions=lambda _: pays,
        discount=1,
        depth=1,
        simulations=200,
        exploration=math.sqrt(2),
    )
    assert planner.act(0) == "c"
    assert sorted(pulls[:3]) == ["a", "b", "c"]
    for time in range(3, 200):
        scores = {a: pays[a] + math.sqrt(2 * math.log(time) / pulls[:time].count(a)) for a in pays}
        assert pulls[time] == max(scores, key=scores.get)


def test_root_values_tend_to_backward_induction():
    mdp = random_model(5, states=6, actions=2, discount=0.9)
    solution, planner = td.solve(mdp, horizon=3), td.UCT(mdp, depth=3, simulations=20_000)
    for state in range(3):
        assert max(planner.q_values(state).values()) == pytest.approx(
            solution.values[state], abs=0.08
        )


def test_it_minimises_costs_and_is_scored_like_any_policy():
    mdp = td.problems.machine_replacement()
    values = td.solve(mdp).values
    planner = td.UCT(mdp, depth=1, simulations=4000, value=lambda level: values[level])
    assert td.suboptimality(mdp, planner) < 0.02 * td.suboptimality(mdp, lambda _: "replace")
    assert planner.q_values(9)["replace"] == pytest.approx(values[9])


def test_a_model_with_no_end_of_states():
    def outcomes(position, step):
        yield 0.9, position + step, float(position + step == 10**9 + 3)
        yield 0.1, position, 0.0

    planner = td.UCT(outcomes, actions=lambda _: [-1, 1], discount=0.8, simulations=400)
    assert (planner.act(10**9), planner.act(10**9 + 6)) == (1, -1)
    with pytest.raises(td.ModelError, match="must sum to 1"):
        td.UCT(lambda s, a: [(0.5, s, 0)], actions=lambda _: [0], discount=0.5).act(0)
