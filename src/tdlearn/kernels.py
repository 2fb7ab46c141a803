"""The JAX forms of dense and convolutional layers, arranged for XLA's CPU backend.

There, a call into the matrix library costs about 0.7 µs however small the matrices, which is most
of a small network's time, and a transposed left operand falls back to a slower library.
"""

import itertools

import jax
import jax.numpy as jnp
from jax import Array

_THIN, _ALWAYS_FUSED = 8, 2
_FUSED_PRODUCTS = 4096  # Up to here, plain arithmetic fused into its neighbours is quicker.
_CACHED_PRODUCTS = 100_000  # From here too, as fusing saves a pass over a large result.


@jax.custom_vjp
def matmul(x: Array, w: Array) -> Array:
    """x @ w, for x of shape (..., k) and w of shape (k, n)."""
    return _product(x, w)


def _product(x: Array, w: Array) -> Array:
    inner, outputs = w.shape
    products = x.size * outputs
    if inner <= (_ALWAYS_FUSED if _FUSED_PRODUCTS < products < _CACHED_PRODUCTS else _THIN):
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

constant, available = jax.lax.stop_gradient, jax.dtypes.canonicalize_dtype
_kept = jax.lax.optimization_barrier  # Fused across a reshape, loops lose their vector form.


def rows_of(weight: Array, index: Array) -> Array:
    if jax.default_backend() != "cpu":  # There, a scattered gradient adds up in no fixed order.
        return jax.nn.one_hot(index, len(weight), dtype=weight.dtype) @ weight
    return jnp.asarray(weight).at[index].get(mode="clip")


def relu(x: Array) -> Array:
    return jnp.where(x <= 0, 0, x)


def convolved(x: Array, weight: Array, stride: int, size: tuple[int, ...]) -> Array:
    """The JAX form of `arrays.convolved`.

    On a CPU it is one matrix product, since XLA's own gradient is ten times slower inside a loop.
    With the batch last, neither that product nor its gradients need a large transpose.
    """
    (outputs, _, kernel, _), (rows, columns) = weight.shape, size
    if jax.default_backend() != "cpu":
        x = _fitted(x, (rows - 1) * stride + kernel, (columns - 1) * stride + kernel)
        layouts = ("CHWN", "OIHW", "CHWN")
        return jax.lax.conv_general_dilated(
            x.astype(weight.dtype), weight, (stride, stride), "VALID", dimension_numbers=layouts
        )
    reach = -(-kernel // stride)
    spread = _pixels_as_channels if x.dtype == jnp.uint8 and stride == 4 else _strides_as_channels
    x = spread(_fitted(x, stride * (rows + reach - 1), stride * (columns + reach - 1)), stride)
    weight = _fitted(weight.transpose(1, 2, 3, 0), stride * reach, stride * reach)
    weight, x = _strides_as_channels(weight, stride), x.astype(weight.dtype)
    offsets = list(itertools.product(range(reach), repeat=2))
    # Either the inputs or the outputs are laid out once for each offset: whichever is less.
    if outputs * x.shape[1] * x.shape[2] < len(x) * rows * columns:
        each = jnp.split(_mixed(weight.transpose(1, 2, 3, 0).reshape(-1, len(x)), x), len(offsets))
        shifted = [
            y[:, i : i + rows, j : j + columns] for y, (i, j) in zip(each, offsets, strict=True)
        ]
        return sum(shifted[1:], shifted[0])
    patches = jnp.concatenate([x[:, i : i + rows, j : j + columns] for i, j in offsets])
    return _mixed(weight.transpose(3, 1, 2, 0).reshape(outputs, -1), _kept(patches))


def _fitted(x: Array, rows: int, columns: int) -> Array:
    x = x[:, :rows, :columns]
    return jnp.pad(x, [(0, 0), (0, rows - x.shape[1]), (0, columns - x.shape[2]), (0, 0)])


def _strides_as_channels(x: Array, stride: int) -> Array:
    """Turns each stride × stride square into channels, which leaves a convolution of stride 1."""
    channels, rows, columns, batch = x.shape
    rows, columns = rows // stride, columns // stride
    x = _kept(x).reshape(channels, rows, stride, columns, stride, batch)
    return _kept(x.transpose(4, 0, 2, 1, 3, 5)).reshape(-1, rows, columns, batch)


def _pixels_as_channels(x: Array, stride: int) -> Array:
    """The same for bytes and a stride of 4. Pixels arrive batch first, and move four at a time."""
    channels, rows, columns, batch = x.shape
    x = _kept(x.transpose(3, 0, 1, 2)).reshape(batch, channels, rows // 4, 4, columns // 4, 4)
    words = _kept(_kept(jax.lax.bitcast_convert_type(x, jnp.int32)).transpose(1, 3, 2, 4, 0))
    pixels = (words >> jnp.arange(0, 32, 8).reshape(4, 1, 1, 1, 1, 1)) & 255
    return _kept(pixels.astype(jnp.float32)).reshape(-1, rows // 4, columns // 4, batch)


def _mixed(weight: Array, x: Array) -> Array:
    return _kept(_left_product(weight, x.reshape(len(x), -1)).reshape(-1, *x.shape[1:]))


@jax.custom_vjp
def _left_product(weight: Array, x: Array) -> Array:
    return weight @ x


_left_product.defvjp(
    lambda weight, x: (weight @ x, (weight, x)),
    lambda kept, above: (jnp.einsum("om,im->oi", above, kept[1]), _transposed(kept[0]) @ above),
)
