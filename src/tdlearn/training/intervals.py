"""95% intervals for a mean return, also where returns are skewed or have rare extremes."""

import math

import numpy as np

_TAIL = 0.025
_UNSEEN_WEIGHT = 0.5  # As in Jeffreys' interval for a proportion.


def student_interval(values: np.ndarray, count: int | None = None) -> tuple[float, float]:
    """Student's interval, as if from `count` independent values. For one, it is unbounded."""
    from scipy.special import stdtrit

    count = count or len(values)
    if count < 2:
        return -math.inf, math.inf
    margin = stdtrit(count - 1, 1 - _TAIL) * math.sqrt(values.var() / (count - 1))
    return float(values.mean() - margin), float(values.mean() + margin)


def mean_interval(
    values: np.ndarray, lowest: float, highest: float, count: int | None = None
) -> tuple[float, float]:
    """Student's interval, widened on each side for skew and for an extreme that was not drawn.

    Each end is that of the Bayesian bootstrap (Rubin, 1981), with half a value more at the `lowest`
    or the `highest` that is known to occur. `count` says how many of the values are independent.
    """
    count = count or len(values)
    low, high = student_interval(values, count)
    if count < 2:
        return low, high
    weights = np.append(np.full(len(values), count / len(values)), _UNSEEN_WEIGHT)
    return (
        min(low, _lower_bound(np.append(values, lowest), weights)),
        max(high, 0.0 - _lower_bound(-np.append(values, highest), weights)),
    )


def _lower_bound(values: np.ndarray, weights: np.ndarray) -> float:
    """The 2.5% point of a mean with Dirichlet weights, from a gamma fitted to three moments."""
    from scipy.special import gammaincinv, ndtri

    total, unit = weights.sum(), np.ptp(values)
    if unit == 0:
        return float(values[0])
    mean = np.average(values, weights=weights)
    second, third = (np.average(((values - mean) / unit) ** n, weights=weights) for n in (2, 3))
    spread = math.sqrt(second / (total + 1))
    skew = 2 * third / ((total + 1) * (total + 2)) / spread**3
    if abs(skew) < 1e-3:
        reach = ndtri(_TAIL)
    else:
        shape = 4 / skew**2
        reach = (gammaincinv(shape, _TAIL if skew > 0 else 1 - _TAIL) - shape) * skew / 2
    return float(max(mean + unit * spread * reach, values.min()))


def rounded(mean: float, low: float, high: float) -> list[str]:
    """A mean and the ends of its interval as text, with no more digits than the interval supports.

    They end at the first digit of half its width, or at the second if the first is 1 or 2.
    """
    margin = (high - low) / 2
    if not (math.isfinite(margin) and margin > 1e-12 * abs(mean)):
        return [f"{number:.6g}" for number in (mean, low, high)]
    last = math.floor(math.log10(margin / 3))

    def spelled(number: float) -> str:
        number = round(number, -last) + 0.0
        if -7 < last < 7 or number == 0:
            return f"{number:,.{max(0, -last) if last > -7 else 0}f}"
        return f"{number:.{max(0, math.floor(math.log10(abs(number))) - last)}e}"

    return list(map(spelled, (mean, low, high)))
