"""Running statistics, which free an agent from the units of observations and rewards."""

from typing import NamedTuple, Self

import jax.numpy as jnp

from tdlearn.arrays import Array
from tdlearn.spaces.observations import Scaling

_SMALLEST_UNIT = 1e-37  # The inverse of anything smaller is near the end of float32.


class Moments(NamedTuple):
    """The mean and standard deviation of each column of all the rows seen so far."""

    rows: Array
    mean: Array
    spread: Array
    """The standard deviation. Its square would leave float32 in very large or small units."""

    @classmethod
    def empty(cls, columns: int) -> Self:
        zeros = jnp.zeros(columns, jnp.float32)
        return cls(jnp.zeros((), jnp.float32), zeros, zeros)

    def including(self, values: Array, counted: Array, remembered: Array = jnp.inf) -> "Moments":
        """Merge in the rows of `values` where `counted` is true (Chan et al., 1979).

        All earlier rows together count for no more than `remembered`.
        """
        values, counted = values.reshape(counted.size, len(self.mean)), counted.ravel()
        earlier = jnp.minimum(self.rows, remembered)
        # Offsets from a value already seen are exactly 0 in a constant column, however large.
        origin = jnp.where(self.rows > 0, self.mean, values[0])
        offsets = jnp.where(counted[:, None], values - origin, 0)
        unit = jnp.maximum(abs(offsets).max(axis=0), self.spread)
        offsets, spread = offsets * inverse(unit), self.spread * inverse(unit)
        rows = earlier + counted.sum(dtype=jnp.float32)
        shift = offsets.sum(axis=0) / jnp.maximum(rows, 1)
        squares = (earlier * spread**2 + (offsets**2).sum(axis=0)) / jnp.maximum(rows, 1)
        spread = unit * jnp.sqrt(jnp.maximum(squares - shift**2, 0))
        return Moments(rows, origin + unit * shift, spread)

    def scaling(self) -> Scaling:
        """To mean 0 and variance 1. A column that has never varied is ignored."""
        return Scaling(self.mean[None], inverse(self.spread)[None])

    def root_mean_square(self) -> Array:
        return jnp.hypot(self.mean, self.spread)


def inverse(unit: Array) -> Array:
    """1 / unit, or 0 while nothing has been seen to set the unit."""
    return jnp.where(unit > _SMALLEST_UNIT, jnp.reciprocal(unit), 0)
