"""What one backup proves about a discounted model."""

from typing import NamedTuple

import numpy as np

from tdlearn.errors import SettingError
from tdlearn.solvers.bellman import UNIT_ROUNDOFF, Backup, Bellman

DEFAULT_TOLERANCE = 1e-6


class Answer(NamedTuple):
    values: np.ndarray
    policy: np.ndarray
    iterations: int
    error_bound: float | None


class Certificate:
    """MacQueen's bounds. With Δ = Tv - v and c = γ / (1 - γ), for any v whatever:

        Tv + c min Δ  ≤  v*  ≤  Tv + c max Δ

    So the midpoint errs by at most c (max Δ - min Δ) / 2, plus rounding / (1 - γ). However v was
    found, only this decides when to stop. A terminal state counts with Δ = 0.
    """

    def __init__(self, bellman: Bellman, backup: Backup, tolerance: float | None) -> None:
        discount = bellman.discount
        self.backup, self._horizon = backup, discount / (1 - discount)
        self.span = backup.high - backup.low
        self.shift = self._horizon * (backup.low + backup.high) / 2
        """From Tv to the midpoint."""
        self._slack = self._horizon * self.span / 2
        top, bottom = backup.values.max(), backup.values.min()
        in_backup = max(top - min(backup.low, 0), max(backup.high, 0) - bottom)
        size = max(abs(top + self.shift), abs(bottom + self.shift)) + self._slack
        self.noise = bellman.rounding(size + in_backup)
        """Changes in value up to this size may be rounding."""
        self.floor = self.noise / (1 - discount)
        if self._slack < 100 * self.floor and self.floor > (tolerance or DEFAULT_TOLERANCE) / 4:
            per_step = bellman.arithmetic_error(in_backup)
            per_step += (bellman.row_sum_error + 8 * UNIT_ROUNDOFF) * size
            self.floor = min(self.floor, per_step / (1 - discount))
        self.tie = self.floor * (1 - discount) / 4
        """An action keeps its place against any that gains less than this."""
        self.bound = self._slack + self.floor
        reachable = self.floor < 0.8 * DEFAULT_TOLERANCE
        self._goal = tolerance or (DEFAULT_TOLERANCE if reachable else 2 * self.floor)

    @property
    def met(self) -> bool:
        return self.bound <= self._goal

    @property
    def hopeless(self) -> bool:
        """Whether rounding alone exceeds the tolerance."""
        return self._slack <= self.floor and self._goal <= self.floor

    @property
    def wanted_span(self) -> float:
        """A span of Δ that would meet the tolerance."""
        return 2 * max(self._goal - self.floor, self.floor / 4) / max(self._horizon, 1e-300)

    def lower_values(self) -> np.ndarray:
        """Values that no backup lowers, as in-place methods need."""
        return self.backup.values + self._horizon * self.backup.low


def check_tolerance(tolerance: float | None, bound: float | None) -> None:
    if tolerance is not None and bound is None:
        raise SettingError(
            f"The tolerance {tolerance:g} cannot be proven: at discount 1, this model's best "
            "actions can loop for ever at no cost. Leave tolerance out to get the exact values of "
            "a policy that no action improves."
        )
    if tolerance is not None and bound is not None and bound > tolerance:
        raise SettingError(
            f"The tolerance {tolerance:g} is below the {bound:.2g} that float64 can prove for this "
            "model. Raise it, or leave it out."
        )
