"""Ready-made finite models. Each function returns a `td.MDP`."""

from collections.abc import Callable
from typing import Any

from tdlearn.environments.naming import check_arguments
from tdlearn.models.mdp import MDP
from tdlearn.problems.grids import cliff_walking, dyna_maze, grid, gridworld_4x4, gridworld_5x5
from tdlearn.problems.practice import machine_replacement, stock_ordering
from tdlearn.problems.textbook import car_rental, gambler, maximization_bias, random_walk

__all__ = [
    "BY_NAME",
    "car_rental",
    "cliff_walking",
    "dyna_maze",
    "gambler",
    "grid",
    "gridworld_4x4",
    "gridworld_5x5",
    "machine_replacement",
    "maximization_bias",
    "random_walk",
    "stock_ordering",
]

BY_NAME: dict[str, Callable[..., MDP]] = {
    name.replace("_", "-"): globals()[name] for name in __all__ if name not in ("BY_NAME", "grid")
}
"""The problems by their names on the command line."""


def by_name(name: str, arguments: dict[str, Any]) -> MDP:
    """Build one of `BY_NAME`, with a clear error for an argument that it does not take."""
    check_arguments(name, BY_NAME[name], arguments)
    return BY_NAME[name](**arguments)
