"""The exact values of a Markov chain: (I - γP) v = r, solved to rounding error."""

import numpy as np

from tdlearn import threads
from tdlearn.errors import ModelError
from tdlearn.solvers import banded, sweeps
from tdlearn.solvers.bellman import UNIT_ROUNDOFF, Chain

_KRYLOV_STEPS, _QUICK_KRYLOV_STEPS = 40, 16


class Evaluator:
    """Picks a method to suit the chain, and remembers when iterating has failed.

    Queues and stock have a narrow band, where elimination is cheapest. Chains that mix fast would
    fill a factorisation in, but yield to a few Krylov steps. Grids are the other way round.
    """

    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._iterating_fails = self._iterating_is_slow = False
        self.work = 0.0
        """What the last solve cost, in entries of a sweep."""

    def forecast(self, chain: Chain) -> float:
        """What the next solve will cost, in entries of a sweep."""
        count = len(chain.rewards)
        if chain.band:
            return chain.band.work
        if self._iterating_is_slow:
            return max(self.work, 25 * count**1.5)  # A factorisation, were the model a grid.
        return self.work or _QUICK_KRYLOV_STEPS * (len(chain.rows.probabilities) + count)

    def as_forecast(self, chain: Chain, guess: np.ndarray) -> np.ndarray | None:
        """The values, or None if they turn out to cost far more than was forecast."""
        if chain.band or self._iterating_is_slow:
            return self.values(chain, guess)
        self.work = 0.0
        values = self._iterate(chain, guess, _QUICK_KRYLOV_STEPS, least_gain=10)
        self._iterating_is_slow = values is None
        return values

    def values(self, chain: Chain, guess: np.ndarray | None = None) -> np.ndarray:
        values, self.work = None, 0.0
        guess = np.zeros(len(chain.rewards)) if guess is None else guess
        if chain.band:
            below, above, self.work = chain.band
            rewards = chain.rewards.reshape(-1, 1)
            values = banded.eliminate(
                chain.rows, rewards, self._discount, guess, below, above, True
            )
        elif not self._iterating_fails:
            values = self._iterate(chain, guess, _KRYLOV_STEPS, least_gain=3)
        if values is None:
            values, self._iterating_fails = self._factorise(chain), True
        if not np.isfinite(values).all():
            raise ModelError(
                "A policy's values are beyond float64: they overflow, or its episodes last too "
                "long. Use a lower discount, or state the rewards in larger units."
            )
        return values

    def _iterate(
        self, chain: Chain, values: np.ndarray, steps: int, least_gain: float
    ) -> np.ndarray | None:
        """Rounds of Krylov steps, for as long as each cuts the residual by `least_gain`."""
        from scipy.sparse.linalg import LinearOperator, gmres

        count, parts = len(values), threads.split(chain.rows.starts)
        entries, nothing = len(chain.rows.probabilities) + count, np.zeros(count)

        def step(rewards: np.ndarray, vector: np.ndarray) -> np.ndarray:
            result = np.empty(count)
            threads.each(sweeps.follow, parts, chain.rows, rewards, self._discount, vector, result)
            self.work += entries + steps * count / 4
            return result

        system = LinearOperator((count, count), lambda x: x - step(nothing, x), dtype=np.float64)
        roundoff = (4 + np.sqrt(np.diff(chain.rows.starts).max())) * UNIT_ROUNDOFF
        before = np.inf
        while True:
            residual = step(chain.rewards, values) - values
            floor = roundoff * (abs(values).max() + abs(chain.rewards).max())
            if (largest := abs(residual).max()) <= floor:
                return values
            length = largest * np.linalg.norm(residual / largest)
            if not length * least_gain <= before:
                return values if largest <= 8 * floor else None
            wanted = min(max(1e-11, 0.1 * floor / length), 0.05)
            change, _ = gmres(system, residual / largest, rtol=wanted, restart=steps, maxiter=1)
            values, before = values + largest * change, length

    def _factorise(self, chain: Chain) -> np.ndarray:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        count = len(chain.rewards)
        system = (sparse.eye_array(count) - self._discount * chain.rows.matrix(count)).tocsc()
        try:
            factors = splu(system)
        except RuntimeError:  # Singular in floating point.
            return np.full(count, np.nan)
        values = factors.solve(chain.rewards)
        self.work = 60.0 * factors.nnz
        return values + factors.solve(chain.rewards - system @ values)
