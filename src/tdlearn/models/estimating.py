"""The model that best explains counted transitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tdlearn.errors import ModelError
from tdlearn.models.draft import END, Draft, from_outcomes, settle_endings


class Counts(NamedTuple):
    """Distinct transitions, by index, and how often each was seen."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    ends: np.ndarray
    times: np.ndarray

    def loose(self, states: int) -> np.ndarray:
        """The transitions that go on into a state which was never left."""
        return ~self.ends & (np.bincount(self.state, minlength=states) == 0)[self.next_state]

    def without_loose(self, states: int) -> "Counts":
        counts = self
        while (loose := counts.loose(states)).any():
            counts = Counts(*(column[~loose] for column in counts))
        return counts


def draft(states: Sequence[Any], actions: Sequence[Any], counts: Counts) -> Draft:
    """An action is allowed where it was tried. A state where none was tried is terminal."""
    if len(counts.state) == 0:
        raise ModelError("There are too few steps for a model: all lead towards unexplored states.")
    acted_in = np.bincount(counts.state, minlength=len(states)) > 0
    next_state, entered = settle_endings(len(states), counts.next_state, counts.ends, acted_in)
    if len(states) in entered:
        states, acted_in = [*states, END], np.append(acted_in, False)
    pairs = counts.state * len(actions) + counts.action
    shares = counts.times / np.bincount(pairs, counts.times)[pairs]
    columns = counts.state, counts.action, next_state, shares, counts.reward
    return from_outcomes(states, actions, columns, ~acted_in)
