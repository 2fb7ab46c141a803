"""The discrete parts of an observation, as a network's input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tdlearn.arrays import Array, dense, namespace, rows_of

_VALUES_FOR_A_LOOK_UP = 64  # With fewer for each index, one matrix product is quicker.


@dataclass(frozen=True)
class OneHot:
    """From column `start` on, a vector has an index for each of `counts`.

    Each stands for that many inputs, of which one is 1. They stay indices up to the first layer.
    """

    start: int = 0
    counts: tuple[int, ...] = ()

    def expanded(self, vector: Array) -> Array:
        if not self.counts:
            return vector
        (column, index), end = self._inputs, self.start + len(self.counts)
        ones = (vector[..., column] == index).astype(np.float32)
        parts = [vector[..., : self.start], ones, vector[..., end:]]
        return namespace(vector).concatenate(parts, axis=-1)

    @cached_property
    def is_sparse(self) -> bool:
        return sum(self.counts) > _VALUES_FOR_A_LOOK_UP * len(self.counts)

    def dense(self, vector: Array, weight: Array, bias: Array) -> Array:
        """`expanded(vector) @ weight + bias`, from only the rows that the indices name."""
        start, end = self.start, self.start + len(self.counts)
        rows = vector[..., start:end].astype(np.int32) + self._first_rows
        total = rows_of(weight, rows).sum(axis=-2) + bias
        if start:
            total = dense(vector[..., :start], weight[:start], total)
        if vector.shape[-1] > end:
            total = dense(vector[..., end:], weight[start + sum(self.counts) :], total)
        return total

    @cached_property
    def _first_rows(self) -> np.ndarray:
        return (self.start + np.cumsum(self.counts) - self.counts).astype(np.int32)

    @cached_property
    def _inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Input i says that this column of the vector holds this index."""
        column = np.repeat(self.start + np.arange(len(self.counts)), self.counts)
        return column, np.concatenate(list(map(np.arange, self.counts))).astype(np.float32)
