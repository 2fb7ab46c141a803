"""JAX pytrees, to and from a checkpoint, without a second copy of a large replay."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.archive import PIECE_BYTES, OnDisk
from tdlearn.arrays import Array
from tdlearn.checkpoints import LARGE, Saved


def saved(tree: Any) -> Saved:
    """Each leaf by its path. A large one leaves out its last rows, if they are all zero."""
    leaves = jax.tree.leaves_with_path(tree)
    return {LARGE: {_name(path): _trimmed(np.asarray(_plain(leaf))) for path, leaf in leaves}}


def restored(tree: Any, arrays: Saved) -> Any:
    """`tree` with its saved values. Its own large leaves are used up."""

    def restore(path: Any, leaf: Array) -> Array:
        stored, like = arrays[LARGE][_name(path)], _plain(leaf)
        large = like.nbytes > PIECE_BYTES
        trimmed = large and stored.shape[0] < len(like)
        shape = (len(like), *stored.shape[1:]) if trimmed else stored.shape
        if (shape, stored.dtype) != (like.shape, like.dtype):
            raise ValueError(
                f"{_name(path)} is {stored.dtype}{stored.shape}, not {like.dtype}{like.shape}"
            )
        if like is not leaf:
            return jax.random.wrap_key_data(stored, impl=jax.random.key_impl(leaf))
        if not large:
            return jnp.array(stored)
        leaf, start = _cleared(leaf), 0
        for piece in stored.pieces() if isinstance(stored, OnDisk) else [stored]:
            leaf = _written(leaf, piece, start).block_until_ready()
            start = start + len(piece)
        return leaf

    return jax.tree.map_with_path(restore, tree)


@partial(jax.jit, donate_argnums=0, keep_unused=True)
def _cleared(array: Array) -> Array:
    return jnp.zeros_like(array)


@partial(jax.jit, donate_argnums=0)
def _written(array: Array, piece: Array, start: int) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(array, piece, start, 0)


def _trimmed(array: np.ndarray) -> np.ndarray:
    if array.nbytes <= PIECE_BYTES:
        return array
    rows, end = max(1, len(array) * (PIECE_BYTES // 8) // array.nbytes), len(array)
    while end > 0 and not array[max(0, end - rows) : end].view(np.uint8).max():
        end -= rows
    return array[: max(end, 0)]


def _plain(leaf: Array) -> Array:
    return jax.random.key_data(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
