"""Running a Numba kernel over a range of states on every core.

Plain threads serve, as the kernels release the interpreter lock. Numba's own parallel loops take
several times longer to compile, and their default pool aborts if two threads call it at once.
"""

import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np

_ENTRIES_A_THREAD = 100_000  # Waking a thread costs about as much as this many products.
_MOST_THREADS = 8  # Memory, not arithmetic, is the limit beyond this.

kernel: Any = numba.njit(nogil=True, cache=True, error_model="numpy")
"""Compiles a function, and keeps the result on disk."""


def split(starts: np.ndarray) -> list[tuple[int, int]]:
    """Ranges of states with equal shares of work, given where each state's entries start."""
    entries = int(starts[-1])
    count = max(1, min(_thread_count(), entries // _ENTRIES_A_THREAD))
    cuts = np.searchsorted(starts, (np.arange(1, count) * entries // count).astype(starts.dtype))
    return list(itertools.pairwise(sorted({0, *cuts.tolist(), len(starts) - 1})))


def each(function: Callable[..., Any], parts: Sequence[tuple[Any, ...]], *shared: Any) -> list[Any]:
    """`function(*shared, *part)` for all parts at once."""
    others = [_pool().submit(function, *shared, *part) for part in parts[1:]]
    return [function(*shared, *parts[0]), *(other.result() for other in others)]


def _thread_count() -> int:
    return min(_MOST_THREADS, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count(), thread_name_prefix="tdlearn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
