"""A pytree of arrays in one buffer. Each array that enters or leaves a compiled call costs 5 to
10 µs, which would otherwise be a large part of a block."""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.arrays import Array

_WORD = 4


@dataclass(frozen=True)
class Bundle:
    """Where each leaf of a pytree lies in a buffer of 32-bit words."""

    structure: Any
    parts: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]

    @classmethod
    def of(cls, example: Any) -> Self:
        leaves, structure = jax.tree.flatten(example)
        return cls(structure, tuple((leaf.shape, np.dtype(leaf.dtype)) for leaf in leaves))

    def allocate(self) -> np.ndarray:
        return np.zeros(sum(_words(*part) for part in self.parts), np.uint32)

    def open(self, buffer: Array) -> Any:
        """The pytree in a buffer. In NumPy its leaves are views, which can be written through."""
        leaves, start = [], 0
        for shape, dtype in self.parts:
            end = start + _words(shape, dtype)
            leaves.append(buffer[start:end].view(dtype)[: math.prod(shape)].reshape(shape))
            start = end
        return jax.tree.unflatten(self.structure, leaves)

    def copy_of(self, tree: Any) -> np.ndarray:
        """A NumPy buffer that holds `tree`."""
        buffer = self.allocate()
        jax.tree.map(np.copyto, self.open(buffer), tree)
        return buffer


def close(tree: Any) -> Array:
    """In compiled code, the buffer that holds `tree`."""
    words = []
    for leaf in jax.tree.leaves(tree):
        padding = -leaf.size % max(1, _WORD // leaf.dtype.itemsize)
        words.append(jnp.pad(leaf.ravel(), (0, padding)).view(jnp.uint32))
    return jnp.concatenate(words)


def _words(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return -(-math.prod(shape) * dtype.itemsize // _WORD)
