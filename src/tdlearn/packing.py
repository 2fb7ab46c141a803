"""Many small arrays as one. On a CPU, each separate write or gather costs about a microsecond."""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.arrays import Array


@dataclass(frozen=True)
class Packing:
    """Packs a pytree of arrays that share their leading axes into float32 rows.

    Integers must be below 2²⁴. Pictures and masks stay apart, since they would grow fourfold.
    """

    structure: Any
    parts: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]

    @classmethod
    def of(cls, example: Any, leading_axes: int) -> Self:
        leaves, structure = jax.tree.flatten(example)
        return cls(structure, tuple((leaf.shape[leading_axes:], leaf.dtype) for leaf in leaves))

    def pack(self, tree: Any) -> list[Array]:
        """The rows, followed by the arrays that stay apart."""
        columns, apart = [], []
        for leaf, (shape, dtype) in zip(jax.tree.leaves(tree), self.parts, strict=True):
            if _stays_apart(shape, dtype):
                apart.append(leaf)
            else:
                leading = leaf.shape[: leaf.ndim - len(shape)]
                columns.append(leaf.reshape(*leading, math.prod(shape)).astype(jnp.float32))
        return [jnp.concatenate(columns, axis=-1), *apart]

    def unpack(self, packed: list[Array]) -> Any:
        rows, *apart = packed
        leaves, start = [], 0
        for shape, dtype in self.parts:
            if _stays_apart(shape, dtype):
                leaves.append(apart.pop(0))
            else:
                end = start + math.prod(shape)
                leaves.append(rows[..., start:end].reshape(rows.shape[:-1] + shape).astype(dtype))
                start = end
        return jax.tree.unflatten(self.structure, leaves)


def _stays_apart(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return bool(shape) and dtype.itemsize == 1
