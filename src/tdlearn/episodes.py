"""Totals over the training episodes that end in a block, in the one form that all runners give."""

from typing import Any, NamedTuple

import numpy as np


class Episodes(NamedTuple):
    """Each field is a number, or an array with an entry for each block."""

    number: Any
    returns: Any
    """Their sum, as with `lengths` and `squared_lengths`."""
    lengths: Any
    squared_lengths: Any
    terminations: Any
    """How many of them terminated, and were not just truncated."""
    lowest: Any
    """The lowest return, or infinity if no episode ended."""
    highest: Any


NO_EPISODES = (0.0, 0.0, 0.0, 0.0, 0.0, np.inf, -np.inf)


def blank_totals(blocks: int) -> np.ndarray:
    """A row of the fields of `Episodes` for each of some blocks, before any episode has ended."""
    return np.tile(NO_EPISODES, (blocks, 1))


def add_episode(totals: Any, earned: float, length: int, terminated: bool) -> None:
    """Count one episode into a row of totals. Numba compiles this too."""
    totals[0] += 1
    totals[1] += earned
    totals[2] += length
    totals[3] += float(length) ** 2
    totals[4] += terminated
    totals[5] = min(totals[5], earned)
    totals[6] = max(totals[6], earned)


def merged(first: Any, second: Any) -> np.ndarray:
    """One row of totals for the episodes of two."""
    sums = np.add(first[:5], second[:5])
    return np.r_[sums, min(first[5], second[5]), max(first[6], second[6])]
