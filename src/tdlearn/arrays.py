"""Support for code that is written once and runs on NumPy, JAX and ONNX arrays alike."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or tracer, or a value in an ONNX graph."""

_ZERO = np.zeros((), np.float32)


def namespace(array: Array) -> Any:
    """`numpy`, or its like for the library that `array` belongs to."""
    return np if type(array) is np.ndarray else array.__array_namespace__()


def clip(x: Array, low: Array, high: Array) -> Array:
    xp = namespace(x)  # NumPy's own `clip` takes several times as long on a few numbers.
    return xp.minimum(xp.maximum(x, low), high)


def cast(x: Array, dtype: Any) -> Array:
    """`x.astype(dtype)`, where JAX takes the 32-bit type for a 64-bit one."""
    return x if x.dtype == dtype else x.astype(_kernels(x).available(dtype))


def dense(x: Array, weight: Array, bias: Array) -> Array:
    """x @ weight + bias, in the quickest form for the kind of array."""
    if type(x) is np.ndarray:
        y = x.dot(weight)
        y += bias
        return y
    return _kernels(x).matmul(x, weight) + bias


def rows_of(weight: Array, index: Array) -> Array:
    """weight[index], for indices that are known to be in range."""
    return weight[index] if type(index) is np.ndarray else _kernels(index).rows_of(weight, index)


def convolved(x: Array, weight: Array, stride: int) -> Array:
    """An unpadded convolution of (channel, y, x, batch), with a weight (out, in, y, x)."""
    if type(x) is np.ndarray:
        windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], axis=(1, 2))
        patches = windows[:, ::stride, ::stride].transpose(0, 4, 5, 1, 2, 3)
        return np.tensordot(weight, patches.astype(np.float32, order="C"), 3)
    return _kernels(x).convolved(x, weight, stride)


def relu(x: Array) -> Array:
    if type(x) is np.ndarray:
        return np.maximum(x, _ZERO)
    return _kernels(x).relu(x)


def log_softmax(x: Array, axis: int = -1) -> Array:
    xp = namespace(x)
    shifted = x - _kernels(x).constant(x.max(axis=axis, keepdims=True))
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


class _NumPyKernels:
    constant, available = staticmethod(np.asarray), np.dtype


def _kernels(x: Array) -> Any:
    if isinstance(x, np.ndarray | np.generic):
        return _NumPyKernels
    if hasattr(xp := namespace(x), "convolved"):
        return xp

    from tdlearn import kernels

    return kernels
