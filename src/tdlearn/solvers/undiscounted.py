"""Solving a model at discount 1, where a small change in the values proves nothing.

This is policy iteration over policies that are sure to end. Where a policy could instead rest for
ever among actions that pay nothing, that counts as one more way to end, worth 0.
"""

import numpy as np

from tdlearn.errors import ModelError
from tdlearn.models.outcomes import Outcomes, Rows
from tdlearn.solvers.bellman import Bellman, action_values
from tdlearn.solvers.certificate import Answer
from tdlearn.solvers.discounted import Report
from tdlearn.solvers.graphs import Graph
from tdlearn.solvers.linear import Evaluator
from tdlearn.spaces.labels import Names

_FIX = "Use a discount below 1 or a horizon, or check the terminal states."
_TIE = 1000  # Actions within this many rounding errors of the best may be the best.
_MOST_SWEEPS = 50


class _Endless(Exception):
    def __init__(self, state: int) -> None:
        self.state = state


def solve(outcomes: Outcomes, terminal: np.ndarray, names: Names, report: Report) -> Answer:
    rewards, graph = outcomes.mean_rewards, Graph(outcomes.rows, len(terminal))
    allowed, actions = rewards > -np.inf, rewards.shape[1]
    resting = graph.endless(allowed & (abs(rewards) <= _noise(outcomes)))[0]
    can_rest = resting.any(axis=1)
    distances = graph.distances(allowed, terminal | can_rest)
    if (distances < 0).any():
        raise ModelError(
            "At discount 1, the value of state "
            f"{names[int(distances.argmin())]!r} has no bound: no "
            f"terminal state can be reached from it, and the rewards never stop. {_FIX}"
        )

    # Staying put at no cost adds nothing to resting, and would spoil the proof.
    idle = resting & ~graph.leaves(np.arange(len(terminal)))
    rest = np.where(can_rest, 0.0, -np.inf)
    model = _with_rest(outcomes, np.column_stack([np.where(idle, -np.inf, rewards), rest]))
    graph_with_rest = Graph(model.rows, len(terminal))
    first_policy = np.where(can_rest, actions, graph.towards(allowed, distances))
    try:
        bellman, values, iterations = _improve(model, graph_with_rest, first_policy, report)
    except _Endless as loop:
        raise ModelError(
            f"At discount 1, the value of state {names[loop.state]!r} has no bound: from there, a "
            f"policy can go round and gain for ever. {_FIX}"
        ) from None

    gaps = values[:, None] - action_values(model, 1.0, values)
    taken = gaps[np.arange(len(values)), bellman.policy][~terminal]
    residual = max(-gaps.min(), taken.max(), 0.0) + bellman.rounding(float(abs(values).max()))
    tied = gaps <= _TIE * residual
    loops = graph_with_rest.endless(tied)[0]
    if (paying := loops & (abs(model.mean_rewards) > _noise(outcomes))).any():
        raise ModelError(
            f"At discount 1, state {names[int(paying.any(axis=1).argmax())]!r} has no definite "
            f"value: a policy can go round for ever, with gains and losses that cancel. {_FIX}"
        )
    bound = None if loops.any() else _bound(model, graph_with_rest, bellman.policy, gaps, residual)
    policy = np.where(bellman.policy == actions, resting.argmax(axis=1), bellman.policy)
    return Answer(values, policy.astype(np.uint32), iterations, bound)


def _improve(
    model: Outcomes, graph: Graph, policy: np.ndarray, report: Report
) -> tuple[Bellman, np.ndarray, int]:
    """From a policy that ends to the best one, and its exact values.

    Actions switch only for a strict gain. So a new policy that never ends has a gaining loop.
    """
    bellman, evaluator = Bellman(model, 1.0), Evaluator(1.0)
    bellman.policy[:] = policy
    values, seen = None, set()
    while True:
        chain = bellman.chain()
        chosen = bellman.policy[:, None] == np.arange(model.mean_rewards.shape[1])
        if (graph.distances(chosen, np.diff(chain.rows.starts) == 0) < 0).any():
            raise _Endless(
                int(graph.endless(chosen & (model.mean_rewards > -np.inf))[0].any(axis=1).argmax())
            )
        values = evaluator.values(chain, values)
        repeated = (identity := hash(bellman.policy.tobytes())) in seen
        seen.add(identity)
        report(len(seen), None)
        noise = 4 * bellman.rounding(float(abs(values).max()))
        if repeated or not bellman.backup(values, noise).switches:
            return bellman, values, len(seen)
        # Sweeps carry a gain across the model, where switching alone moves it one state a round.
        values = values.copy()
        for _ in range(min(_MOST_SWEEPS, 1 + int(evaluator.work / (2 * bellman.entries)))):
            if not bellman.gauss_seidel(values, noise, alone=True):
                break


def _bound(
    model: Outcomes, graph: Graph, policy: np.ndarray, gaps: np.ndarray, residual: float
) -> float | None:
    """With N the most steps that tied actions can take on average, no action raises v + 2ρN, for
    ρ the largest residual, provided that the untied ones trail by 2ρN. So v* is within 2ρN of v.
    """
    margin = _TIE * residual
    while True:
        counting = np.where(gaps <= margin, 1.0, -np.inf)
        steps_model = model._replace(mean_rewards=counting, cancellation=0.0)
        try:
            bellman, steps, _ = _improve(steps_model, graph, policy, lambda *_: None)
        except (_Endless, ModelError):
            return None
        longest = float(steps.max())
        if not bellman.backup(steps).high + bellman.rounding(longest) < 0.5 or steps.min() < -0.5:
            return None
        bound = 2 * residual * (longest + 1)
        if not ((gaps > margin) & (gaps <= bound)).any():
            return float(bound)
        margin = 4 * bound


def _noise(outcomes: Outcomes) -> float:
    """A mean reward up to this size may be a true 0, as in a fair bet."""
    return outcomes.longest_row * 2.0**-52 * outcomes.cancellation


def _with_rest(outcomes: Outcomes, rewards: np.ndarray) -> Outcomes:
    """The model with one more action, which has no outcomes and so ends the episode."""
    starts, actions = outcomes.rows.starts, rewards.shape[1] - 1
    widened = np.column_stack([starts[:-1].reshape(-1, actions), starts[actions::actions]])
    rows = Rows(np.append(widened.ravel(), starts[-1]), *outcomes.rows[1:])
    return outcomes._replace(rows=rows, mean_rewards=rewards)
