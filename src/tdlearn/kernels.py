"""The JAX form of a dense layer's product, arranged for XLA's CPU backend.

There, a call into the matrix library costs about 0.7 µs however small the matrices, which is most
of a small network's time, and a transposed left operand falls back to a slower library.
"""

import jax
from jax import Array

_THIN = 8
_FUSED_PRODUCTS = 4096  # Up to here, plain arithmetic fused into its neighbours is quicker.
_CACHED_PRODUCTS = 100_000  # From here too, as fusing saves a pass over a large result.


@jax.custom_vjp
def matmul(x: Array, w: Array) -> Array:
    """x @ w, for x of shape (..., k) and w of shape (k, n)."""
    return _product(x, w)


def _product(x: Array, w: Array) -> Array:
    inner, outputs = w.shape
    products = x.size * outputs
    if inner <= _THIN and not _FUSED_PRODUCTS < products < _CACHED_PRODUCTS:
        return sum((x[..., i, None] * w[i] for i in range(1, inner)), x[..., :1] * w[0])
    if outputs <= _THIN and products <= _FUSED_PRODUCTS // 4:
        return (x[..., None, :] * w.T).sum(axis=-1)
    return x @ w


def _transposed(x: Array) -> Array:
    """x.T laid out in memory, where XLA cannot fold it back into the product."""
    return jax.lax.optimization_barrier(x.T.ravel()).reshape(x.shape[::-1])


def _backward(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, w = inputs
    rows, above = x.reshape(-1, w.shape[0]), gradient.reshape(-1, w.shape[1])
    of_w = (_transposed(above) @ rows).T if w.shape[1] <= _THIN else _transposed(rows) @ above
    return _product(gradient, w.T), of_w


matmul.defvjp(lambda x, w: (_product(x, w), (x, w)), _backward)
