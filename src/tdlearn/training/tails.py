"""The lowest and highest returns of training, which tell of outcomes too rare for a short test."""

import numpy as np

from tdlearn.checkpoints import Saved
from tdlearn.runners.base import Stretch

_SPANS_A_DOUBLING = 4


class Tails:
    """Keeps the extremes of each span of a run. Later spans are longer, so that they are few."""

    def __init__(self) -> None:
        self._lowest = np.full(64 * _SPANS_A_DOUBLING, np.inf)
        self._highest = -self._lowest

    def add(self, stretch: Stretch) -> None:
        spans = _span_of(stretch.steps)
        np.minimum.at(self._lowest, spans, stretch.episodes.lowest)
        np.maximum.at(self._highest, spans, stretch.episodes.highest)

    def around(self, steps: int) -> tuple[float, float] | None:
        """The extremes from half of `steps` to twice that, or None if no episode ended then.

        Earlier returns are those of a much poorer policy, and say little about this one.
        """
        middle = int(_span_of(np.array(max(steps, 2))))
        near = slice(middle - _SPANS_A_DOUBLING, middle + _SPANS_A_DOUBLING + 1)
        lowest, highest = float(self._lowest[near].min()), float(self._highest[near].max())
        return (lowest, highest) if lowest <= highest else None

    def saved(self) -> Saved:
        return {"lowest": self._lowest, "highest": self._highest}

    def load(self, saved: Saved) -> None:
        self._lowest, self._highest = saved["lowest"], saved["highest"]


def _span_of(steps: np.ndarray) -> np.ndarray:
    return (_SPANS_A_DOUBLING * np.log2(np.maximum(steps, 1))).astype(np.int64)
