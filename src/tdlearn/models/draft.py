"""A model as some source stated it, before it is checked."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tdlearn.errors import ModelError
from tdlearn.spaces.labels import Labels, Names

MAX_PAIRS = 400_000_000
MAX_OUTCOMES = 2**31 - 1
END = "(end)"
"""The label of the state that is added when episodes can end without entering a terminal one."""


class Grid(NamedTuple):
    """Where the states of a grid world lie, for drawing."""

    cells: np.ndarray
    """(rows, columns) of state indices, with -1 for a wall."""
    arrows: str
    """One character for each action."""


@dataclass
class Draft:
    """The outcomes of pair s·A + a are entries starts[pair] to starts[pair + 1]."""

    labels: Labels
    starts: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    """One for each entry, or (S, A)."""
    allowed: np.ndarray
    terminal: np.ndarray
    start: np.ndarray | None = None
    in_costs: bool = False
    grid: Grid | None = None
    masks: np.ndarray | None = None


def from_outcomes(
    states: Sequence[Hashable],
    actions: Sequence[Hashable],
    columns: Sequence[Any],
    terminal: Any,
    start_state: int | None = None,
) -> Draft:
    """From the columns (state, action, next state, probability, reward), in any order of rows.

    States and actions are indices. A pair is allowed if it has a row.
    """
    state, action, next_state = (np.asarray(column, np.int64) for column in columns[:3])
    pair_count = len(states) * len(actions)
    if pair_count > MAX_PAIRS:
        raise ModelError(
            f"{len(states):,} states times {len(actions):,} different actions is over the limit of "
            f"{MAX_PAIRS:,} pairs. Let states share their action labels, such as 'first road' in "
            "place of the name of each road."
        )
    pairs = state * len(actions) + action
    order = np.argsort(pairs, kind="stable")
    counts = np.bincount(pairs, minlength=pair_count)
    is_terminal = np.zeros(len(states), bool)
    is_terminal[terminal] = True
    return Draft(
        Labels(Names(states), Names(actions)),
        np.concatenate([[0], counts.cumsum()]),
        next_state[order],
        np.asarray(columns[3], np.float64)[order],
        np.asarray(columns[4], np.float64)[order],
        allowed=counts.reshape(len(states), len(actions)) > 0,
        terminal=is_terminal,
        start=None if start_state is None else 1.0 * (np.arange(len(states)) == start_state),
    )


def settle_endings(
    count: int, next_state: np.ndarray, ends: np.ndarray, lived_in: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn "this transition ends the episode" into terminal states: (next states, terminal).

    An ending that leads to a state where episodes also go on is sent to a new state, `count`.
    """
    next_state = np.where(ends & lived_in[next_state], count, next_state)
    return next_state, np.unique(next_state[ends])


def reachable(origins: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The states that some path along the edges (sources, targets) reaches from `origins`."""
    from scipy.sparse import csgraph

    graph = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (len(origins),) * 2)
    return np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(origins), min_only=True))
