"""Statistics for few runs (Agarwal et al., 2021). Scores are (runs, tasks), one for each run."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tdlearn import pages
from tdlearn.training.intervals import rounded, student_interval

ENOUGH_SEEDS = 5
RESAMPLES = 20_000
_NUMBERS_AT_ONCE = 2**22


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.low):
            return pages.shown(self.value)
        return "{} ({} to {})".format(*rounded(*self))

    @classmethod
    def of_scores(cls, scores: np.ndarray) -> Self:
        """The interquartile mean."""
        return cls(
            float(interquartile_mean(scores)), *bootstrap_interval(interquartile_mean, scores)
        )


def mean(sample: ArrayLike) -> Estimate:
    """With Student's interval, unless there is only one number."""
    values = np.ravel(sample).astype(float)
    return Estimate(
        values.mean(), *(student_interval(values) if len(values) > 1 else [math.nan] * 2)
    )


def difference(first: ArrayLike, second: ArrayLike) -> Estimate:
    """Of two independent samples' means, with Welch's interval. A lone number counts as exact."""
    a, b = np.ravel(first), np.ravel(second)
    noisy = [(x.var(ddof=1) / len(x), len(x) - 1) for x in (a, b) if np.ptp(x) > 0]
    gap, variance, margin = float(a.mean() - b.mean()), sum(v for v, _ in noisy), 0.0
    if noisy:
        freedom = variance**2 / sum(v**2 / degrees for v, degrees in noisy)
        margin = special.stdtrit(freedom, 0.975) * math.sqrt(variance)
    return Estimate(gap, gap - margin, gap + margin)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of all runs and tasks, less a quarter from each end. Leading axes are kept."""
    pooled = np.sort(scores.reshape(*scores.shape[:-2], -1), axis=-1)
    cut = pooled.shape[-1] // 4
    return pooled[..., cut : pooled.shape[-1] - cut].mean(axis=-1)


def probability_of_improvement(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The chance that a run of `first` beats one of `second` on a random task. Ties count half."""
    from scipy.stats import rankdata

    ours, theirs = first.shape[-2], second.shape[-2]
    ranks = rankdata(np.concatenate([first, second], axis=-2), axis=-2)[..., :ours, :]
    return ((ranks.mean(axis=-2) - (ours + 1) / 2) / theirs).mean(axis=-1)


def bootstrap_interval(
    statistic: Callable[..., np.ndarray],
    *methods: np.ndarray,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> tuple[float, float]:
    """A 95% interval, from resampling each method's runs separately within each task.

    Plain percentiles are too narrow for few runs, so they are widened as Student's t widens a
    normal interval (Hesterberg, 2015). One run gives no interval.
    """
    runs, tasks = min(map(len, methods)), methods[0].shape[1]
    if runs < 2:
        return math.nan, math.nan
    rng = np.random.default_rng(seed)
    at_once = max(1, _NUMBERS_AT_ONCE // sum(m.size for m in methods))
    values = []
    for start in range(0, resamples, at_once):
        count = min(at_once, resamples - start)
        drawn = [m[rng.integers(len(m), size=(count, *m.shape)), np.arange(tasks)] for m in methods]
        values.append(statistic(*drawn))
    reach = special.stdtrit(tasks * (runs - 1), 0.975) * math.sqrt(runs / (runs - 1))
    low, high = np.quantile(np.concatenate(values), special.ndtr([-reach, reach]))
    return float(low), float(high)
