"""Measuring a run's snapshots against the exact optimum, where the model is known."""

import math
from collections.abc import Callable
from typing import Any

from tdlearn.errors import ModelError
from tdlearn.policies.base import Policy

_MOST_OUTCOMES_TO_SOLVE = 2_000_000


def suboptimality_in(model: Any) -> Callable[[Policy], float] | None:
    """A policy's exact suboptimality, unless the model is too large or has no finite optimum."""
    if model is None or len(model.outcomes.rows.probabilities) > _MOST_OUTCOMES_TO_SOLVE:
        return None

    from tdlearn.solvers.evaluation import optimal_start_value, value_lost

    try:
        optimum = optimal_start_value(model)
    except ModelError:
        return None

    def lost(policy: Policy) -> float:
        try:
            return value_lost(model, optimum, policy)
        except ModelError:  # This policy has no definite value.
            return math.nan

    return lost
