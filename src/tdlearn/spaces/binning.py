"""Choosing bins for real-valued observations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from tdlearn import checks
from tdlearn.errors import SettingError
from tdlearn.spaces.cells import Cells, parts, whole_ranges

_CELLS, _FEWEST_BINS, _MOST_BINS = 4096, 3, 24
_UNBOUNDED = 1e30  # Spaces often say float32's largest number for "no bound".
_MOST_NUMBERS = 64


def check_bins(name: str, value: Any) -> int | tuple[int, ...]:
    count = checks.whole(1, 10**6)
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(count(f"Each count in {name}", one) for one in value)
    return count(name, value)


def check_bounds(name: str, value: Any) -> tuple[tuple[float, float], ...]:
    try:
        pairs = np.array(value, np.float64, ndmin=2)
    except (TypeError, ValueError):
        pairs = np.zeros((0, 0))
    if pairs.shape[1:] != (2,) or not (
        np.isfinite(pairs).all() and (pairs[:, 0] < pairs[:, 1]).all()
    ):
        checks.refuse(name, value, "a list of finite (low, high) pairs, such as [(-1, 1), (0, 5)]")
    return tuple((low, high) for low, high in pairs.tolist())


def choose_cells(
    space: Space[Any], bins: Any, bounds: Any, sample: Callable[[], Sequence[Any]] | None
) -> Cells:
    """Equal bins within `bounds`. Without them, `sample()` shows where observations fall."""
    binned = [leaf for leaf in parts(space) if whole_ranges(leaf.space) is None]
    count = sum(math.prod(leaf.space.shape) for leaf in binned)
    if count == 0:
        if bins is not None or bounds is not None:
            raise SettingError(f"bins and bounds are for real numbers, but {space} holds none.")
        return Cells(space)
    if count > _MOST_NUMBERS:
        raise SettingError(
            f"The table is too large: {space} has {count:,} real numbers to put in bins. "
            "Use an agent with a network, such as td.DQN."
        )
    default = min(max(round(_CELLS ** (1 / count)), _FEWEST_BINS), _MOST_BINS)
    counts = _for_each("bins", bins if isinstance(bins, tuple) else (bins or default,), count)
    if bounds is not None:
        ranges = _for_each("bounds", bounds, count)
        return Cells(
            space,
            [np.linspace(r[0], r[1], n + 1)[1:-1] for r, n in zip(ranges, counts, strict=True)],
        )

    lows, highs = (
        np.concatenate([getattr(leaf.space, end).ravel() for leaf in binned])
        for end in ("low", "high")
    )
    declared = [
        (float(lo), float(hi)) if max(-lo, hi) < _UNBOUNDED else None
        for lo, hi in zip(lows, highs, strict=True)
    ]
    if sample is None and None in declared:
        raise SettingError(
            f"{space} is unbounded, so give the range of each number as bounds=[(low, high), ...]."
        )
    seen = np.zeros((0, count))
    if sample is not None:
        checker = Cells(space, [np.zeros(0)] * count)
        observations = [one for one in sample() if checker.row(one) >= 0]
        seen = np.array(
            [np.concatenate([np.ravel(leaf.of(o)) for leaf in binned]) for o in observations]
        )
    return Cells(space, list(map(_edges, seen.T.astype(np.float64), declared, counts)))


def _edges(seen: np.ndarray, declared: tuple[float, float] | None, bins: int) -> np.ndarray:
    """Half the bins go where random play was seen, and half cover where better play may go."""
    low, high = declared or (seen.min(), seen.max())
    even = np.linspace(low, high, max(len(seen), 2))
    return np.unique(np.quantile(np.concatenate([seen, even]), np.arange(1, bins) / bins))


def _for_each(name: str, values: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    if len(values) not in (1, count):
        raise SettingError(
            f"{name} has {len(values)} entries, but an observation has {count} real numbers."
        )
    return values * (count // len(values))
