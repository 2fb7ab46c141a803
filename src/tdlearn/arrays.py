"""Support for code that is written once and runs on both NumPy and JAX arrays."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a JAX tracer."""

_ZERO = np.zeros((), np.float32)


def namespace(array: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever `array` belongs to."""
    return np if type(array) is np.ndarray else array.__array_namespace__()


def dense(x: Array, weight: Array, bias: Array, relu: bool) -> Array:
    """x @ weight + bias, rectified if `relu`, in the quickest form for the kind of array."""
    if type(x) is np.ndarray:
        y = x.dot(weight)
        y += bias
        return np.maximum(y, _ZERO, out=y) if relu else y

    from tdlearn.kernels import matmul

    y = matmul(x, weight) + bias
    return namespace(y).where(y <= 0, 0, y) if relu else y
