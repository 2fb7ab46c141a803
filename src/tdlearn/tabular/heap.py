"""A priority queue of the numbers below some size, each of which is in it at most once."""

from typing import NamedTuple

import numpy as np

from tdlearn.tabular.core import compiled


class Heap(NamedTuple):
    """A binary heap from place 1. `items[0]` is its length, and a place of 0 means absent."""

    items: np.ndarray
    priorities: np.ndarray
    places: np.ndarray


def blank_heap(size: int) -> Heap:
    return Heap(np.zeros(size + 1, np.int64), np.zeros(size + 1), np.zeros(size, np.int64))


@compiled
def push(heap: Heap, item: int, priority: float) -> None:
    """An item that is already queued keeps the higher of its two priorities."""
    place = heap.places[item]
    if place == 0:
        place = heap.items[0] = heap.items[0] + 1
    elif heap.priorities[place] >= priority:
        return
    while place > 1 and heap.priorities[place // 2] < priority:
        _put(heap, place, heap.items[place // 2], heap.priorities[place // 2])
        place //= 2
    _put(heap, place, item, priority)


@compiled
def pop(heap: Heap) -> int:
    top, length = heap.items[1], heap.items[0] - 1
    item, priority, place = heap.items[length + 1], heap.priorities[length + 1], 1
    while 2 * place <= length:
        child = 2 * place
        child += child < length and heap.priorities[child + 1] > heap.priorities[child]
        if heap.priorities[child] <= priority:
            break
        _put(heap, place, heap.items[child], heap.priorities[child])
        place = child
    _put(heap, place, item, priority)
    heap.items[0], heap.places[top] = length, 0
    return top


@compiled
def _put(heap: Heap, place: int, item: int, priority: float) -> None:
    heap.items[place], heap.priorities[place], heap.places[item] = item, priority, place
