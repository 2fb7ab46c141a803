"""The discount of an agent that was given none, which follows the length of its episodes.

The score is an episode's plain total, so a discount is only there to steady learning. It must look
far enough ahead that it does not turn down a payoff at the episode's end.
"""

from typing import Any

import numpy as np

from tdlearn.episodes import Episodes

_EPISODES_AHEAD, _FIXED_EPISODES_AHEAD = 2, 20
_STEPS_FOR_A_STEP_AHEAD = 100  # A value that looks further ahead than this allows is never learned.
_FIRST_REVISION = 500
_FIXED_WITHIN, _FIXED_SHARE = 0.1, 0.9


class Horizon:
    """γ = 1 - 1 / h, where h is twice the length of an episode, or 20 times a fixed length.

    It is revised after ½, ¼, ⅛, ... of the planned steps, and never falls below the first discount.
    """

    def __init__(self, planned_steps: int, first_discount: float, longest_open: int) -> None:
        """`longest_open` limits h where episodes have no fixed end, and so values no bound."""
        self._longest_open = longest_open
        self.discount = self._first_discount = first_discount
        self._longest = planned_steps / _STEPS_FOR_A_STEP_AHEAD
        halved = (planned_steps >> times for times in range(1, planned_steps.bit_length()))
        self._revisions = [steps for steps in halved if steps >= _FIRST_REVISION]
        # Episodes, their lengths, the squares of those, and terminations.
        self._totals, self._totals_then, self._length = np.zeros(4), np.zeros(4), 0.0

    @property
    def next_revision(self) -> float:
        """The step count from which the discount is next revised."""
        return self._revisions[-1] if self._revisions else np.inf

    def add(self, episodes: Episodes, steps: int) -> bool:
        """Count the episodes that took the run to `steps`. Returns whether the discount changed."""
        counted = episodes.number, episodes.lengths, episodes.squared_lengths, episodes.terminations
        self._totals = self._totals + list(map(np.sum, counted))
        if steps < self.next_revision:
            return False
        self._revisions = [later for later in self._revisions if later > steps]
        _, lengths, squares, _ = self._totals - self._totals_then
        self._totals_then, before = self._totals, self.discount
        # Weighted by length, so that many short episodes do not hide the long ones. It never
        # shrinks, or an agent that learned to give up early would lose sight of what it gave up.
        self._length = max(self._length, squares / max(lengths, 1))
        if self._have_fixed_length():
            wanted = _FIXED_EPISODES_AHEAD * self._length
        else:
            wanted = min(_EPISODES_AHEAD * self._length, self._longest_open)
        horizon = max(1.0, min(wanted, self._longest))
        self.discount = max(self._first_discount, round(float(1 - 1 / horizon), 7))
        return self.discount != before

    def saved(self) -> dict[str, Any]:
        return {
            "discount": self.discount,
            "revisions": self._revisions,
            "totals": self._totals,
            "totals_at_last_revision": self._totals_then,
            "length": self._length,
        }

    def load(self, saved: dict[str, Any]) -> None:
        self.discount, self._revisions = saved["discount"], saved["revisions"]
        self._totals, self._totals_then = saved["totals"], saved["totals_at_last_revision"]
        self._length = saved["length"]

    def _have_fixed_length(self) -> bool:
        """Whether episodes terminate after about the same time, which bounds values by itself."""
        count, lengths, squares, terminations = self._totals
        is_steady = count * squares <= (1 + _FIXED_WITHIN**2) * lengths**2
        return bool(is_steady and terminations >= _FIXED_SHARE * count)
