"""`td.solve`."""

import sys
import time
from typing import Any

from tdlearn import checks
from tdlearn.errors import ModelError
from tdlearn.models.mdp import MDP
from tdlearn.solvers import discounted
from tdlearn.solvers.certificate import check_tolerance
from tdlearn.solvers.solution import Solution

_SHORT_NAMES = {
    "vi": "value_iteration",
    "pi": "policy_iteration",
    "mpi": "modified_policy_iteration",
}
_SECONDS_BETWEEN_LINES = 2.0


def solve(
    mdp: MDP,
    method: str = "auto",
    tolerance: float | None = None,
    horizon: int | None = None,
    *,
    progress: bool = False,
    **unknown: Any,
) -> Solution:
    """The optimal values and policy of a finite model, with a proven bound on their error.

    Args:
        method: "auto", "value_iteration", "policy_iteration" or "modified_policy_iteration".
            A horizon and a discount of 1 each have one method of their own, whatever this says.
        tolerance: The largest error allowed in any value. It is met, or this raises. Left out, it
            is 1e-6, or the least that float64 can prove for the model.
        horizon: Plan for exactly this many steps.
        progress: On a long solve, print the bound so far to standard error.
    """
    checks.known_names("td.solve", unknown, ["method", "tolerance", "horizon", "progress"])
    check_model(mdp)
    spelled = str(method).lower().replace("-", "_").replace(" ", "_")
    method = checks.one_of(discounted.METHODS)("method", _SHORT_NAMES.get(spelled, spelled))
    tolerance = checks.optional(checks.positive)("tolerance", tolerance)
    horizon = checks.optional(checks.whole(1))("horizon", horizon)
    report = _reporter() if progress else lambda *_: None

    if horizon is not None:
        from tdlearn.solvers.horizon import solve as solve_backwards

        answer = solve_backwards(mdp.outcomes, mdp.discount, horizon, report)
    elif mdp.discount == 1:
        from tdlearn.solvers.undiscounted import solve as solve_to_the_end

        answer = solve_to_the_end(mdp.outcomes, mdp.terminal, mdp.labels.states, report)
    else:
        answer = discounted.solve(
            mdp.outcomes, mdp.terminal, mdp.discount, method, tolerance, report
        )
    check_tolerance(tolerance, answer.error_bound)
    return Solution(mdp, answer, None if horizon is None else 0)


def check_model(mdp: Any) -> None:
    if not isinstance(mdp, MDP):
        raise ModelError(
            f"Expected a td.MDP, but got {type(mdp).__name__}. Build one with td.MDP(...), or with "
            "its from_function, from_table, from_log or from_env."
        )


def _reporter() -> discounted.Report:
    due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def report(iteration: int, bound: float | None) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            so_far = "" if bound is None else f": values are within {bound:.2g}"
            print(f"Iteration {iteration:,}{so_far}", file=sys.stderr, flush=True)

    return report
