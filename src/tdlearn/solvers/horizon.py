"""Solving a model over a fixed number of steps, by backward induction."""

import numpy as np

from tdlearn.errors import SettingError
from tdlearn.memory import free_bytes
from tdlearn.models.outcomes import Outcomes
from tdlearn.solvers.bellman import Bellman
from tdlearn.solvers.certificate import Answer
from tdlearn.solvers.discounted import Report


def solve(outcomes: Outcomes, discount: float, horizon: int, report: Report) -> Answer:
    """Values (horizon + 1, S) and actions (horizon, S), by the number of steps already taken."""
    bellman = Bellman(outcomes, discount)
    if (size := 12 * horizon * bellman.states) > free_bytes():
        raise SettingError(
            f"A horizon of {horizon:,} over {bellman.states:,} states needs {size / 1e9:,.1f} GB, "
            "which is more than is free. Shorten it, or leave it out and rely on the discount."
        )
    values = np.zeros((horizon + 1, bellman.states))
    actions = np.empty((horizon, bellman.states), np.uint32)
    error = worst = largest = 0.0
    for time in reversed(range(horizon)):
        values[time], actions[time] = bellman.backup(values[time + 1]).values, bellman.policy
        largest = max(largest, abs(values[time]).max())
        error = discount * error + bellman.rounding(largest)
        worst = max(worst, error)
        report(horizon - time, None)
    return Answer(values, actions, horizon, float(worst))
