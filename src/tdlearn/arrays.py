"""Support for code that is written once and runs on NumPy, JAX and ONNX arrays alike."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or tracer, or a value in an ONNX graph."""

_ZERO = np.zeros((), np.float32)
_ONE, _LINEAR_WITHIN, _LARGEST = np.float32(1), np.float32(10), np.finfo(np.float32).max


def namespace(array: Array) -> Any:
    """`numpy`, or its like for the library that `array` belongs to."""
    return np if type(array) is np.ndarray else array.__array_namespace__()


def clip(x: Array, low: Array, high: Array) -> Array:
    xp = namespace(x)  # NumPy's own `clip` takes several times as long on a few numbers.
    return xp.minimum(xp.maximum(x, low), high)


def squashed(x: Array) -> Array:
    """x itself from -10 to 10, and ±10 (1 + log(|x| / 10)) beyond, which joins it smoothly."""
    if type(x) is np.ndarray and np.vdot(x, x) <= _LINEAR_WITHIN**2:
        return x
    xp, inner = namespace(x), clip(x, -_LINEAR_WITHIN, _LINEAR_WITHIN)
    if xp is np and (inner == x).all():
        return x
    # An overflow to infinity counts as the largest number.
    times = clip(abs(x) * np.float32(1 / _LINEAR_WITHIN), _ONE, _LARGEST)
    return inner * (1 + xp.log(times))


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


def convolved(x: Array, weight: Array, stride: int, size: tuple[int, ...]) -> Array:
    """A convolution of (channel, y, x, batch), with a weight (out, in, y, x).

    The result has `size` rows and columns. Windows that pass the picture's far edges see zeros.
    """
    if type(x) is not np.ndarray:
        return _kernels(x).convolved(x, weight, stride, size)
    if any(extra := overhang(x.shape[1:3], weight.shape[-1], stride, size)):
        x = np.pad(x, [(0, 0), (0, extra[0]), (0, extra[1]), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], axis=(1, 2))
    patches = windows[:, ::stride, ::stride].transpose(0, 4, 5, 1, 2, 3)
    return np.tensordot(weight, patches.astype(np.float32, order="C"), 3)


def overhang(sides: tuple[int, ...], kernel: int, stride: int, size: tuple[int, ...]) -> list[int]:
    """How far the last of `size` windows reach past each of a picture's `sides`."""
    return [max(0, (n - 1) * stride + kernel - side) for side, n in zip(sides, size, strict=True)]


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
