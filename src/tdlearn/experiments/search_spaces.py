"""What `td.tune` tries for each agent, unless it is told."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tdlearn import checks
from tdlearn.errors import SettingError
from tdlearn.schedules import Linear
from tdlearn.spelling import setting_to_toml

Space: TypeAlias = Callable[[Any], dict[str, Any]]
"""Gives settings, for an Optuna trial."""

# A pair is a range, searched on a log scale if it spans a factor of 10. A list is a choice.
_FOR_NETWORKS: dict[str, Any] = {
    "learning_rate": (1e-4, 1e-2),
    "entropy_weight": (1e-4, 0.1),
    "trace_decay": (0.5, 1.0),
    "epsilon": (0.01, 0.3),
    "target_every": [64, 256, 1000, 4000],
    "target_rate": (0.002, 0.05),
    "n_step": [1, 3, 8],
    "epochs": [2, 4, 8, 16],
    "clip_range": (0.1, 0.4),
    "replay_ratio": [1, 4, 8],
    "initial_std": (0.2, 1.5),
    "exploration_noise": (0.05, 0.6),
    "horizon": [10, 20, 40],
}
_FOR_TABLES: dict[str, Any] = {
    "learning_rate": (0.02, 1.0),
    "epsilon": (0.01, 0.5),
    "planning_steps": [2, 5, 20, 50],
}
_DISCOUNTS = [0.9, 0.97, 0.99, 0.997]


def default_ranges(agent: Any, has_own_discount: bool, has_reals: bool) -> dict[str, Any]:
    """The usual ranges of those settings that the agent has and that the user left alone."""
    ranges = (_FOR_TABLES if agent.is_tabular else _FOR_NETWORKS) | {"discount": _DISCOUNTS}
    settings = agent.settings()
    idle = {
        "discount": has_own_discount,
        "initial_std": not has_reals,
        "learning_rate": not isinstance(settings.get("optimizer"), str | None),
        "epsilon": settings.get("noisy"),
        "entropy_weight": settings.get("entropy_weight") is None,  # SAC tunes its own.
    }
    ranges = {
        k: v
        for k, v in ranges.items()
        if k in settings and not agent.is_given(k) and not idle.get(k)
    }
    if not ranges:
        raise SettingError(f"Nothing of this {type(agent).__name__} is left to tune. Give a space.")
    return ranges


def space_of(agent: Any, ranges: Mapping[str, Any]) -> Space:
    checks.known_names(type(agent).__name__, ranges, list(agent.settings()))
    for name, values in ranges.items():
        if isinstance(values, tuple):
            checks.interval(f"The range of {name}", values)
        elif not isinstance(values, list) or not values:
            checks.refuse(f"space[{name!r}]", values, "a pair (low, high) or a list of choices")
        for value in values:
            agent.replaced(**{name: value})

    def suggest(trial: Any, name: str, values: Any) -> Any:
        if isinstance(values, list):
            labels = [str(setting_to_toml(value)) for value in values]
            return values[labels.index(trial.suggest_categorical(name, labels))]
        low, high = values
        # The setting's check says which kind it is, since its default may be None.
        whole = type(getattr(agent.replaced(**{name: low}), name)) is int
        drawn = (trial.suggest_int if whole else trial.suggest_float)(
            name, low, high, log=0 < 10 * low <= high
        )
        value = drawn if whole else _tidied(drawn, low, high)
        return _in_place_of(getattr(agent, name), name, value)

    return lambda trial: {name: suggest(trial, name, values) for name, values in ranges.items()}


def _tidied(value: float, low: float, high: float) -> float:
    """`value` with three digits, or with more where the range is narrow beside its ends."""
    digits = 3 + max(0, math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))) - 1)
    return min(max(float(f"{value:.{digits}g}"), low), high)


def _in_place_of(current: Any, name: str, value: float) -> Any:
    """A schedule keeps its shape: ε gets a new end, and any other a new start."""
    if not isinstance(current, Linear) or not current.start:
        return value
    ends = (
        (max(current.start, value), value)
        if name == "epsilon"
        else (value, float(f"{value * current.end / current.start:.3g}"))
    )
    return Linear(*ends, current.steps, fraction=current.fraction, delay=current.delay)
