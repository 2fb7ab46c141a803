"""Passes over a rollout, in shuffled batches."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.arrays import Array
from tdlearn.packing import Packing
from tdlearn.spaces.observations import Observation

Carry = TypeVar("Carry")


def shuffled(key: Array, samples: int, batch_size: int, epochs: int) -> Array:
    """Indices (update, sample) that cover all the samples once an epoch, in batches.

    Each epoch turns the positions and the values of one fixed shuffle by random amounts, which
    costs a small part of what sorting does. A last batch that is short is filled from the first.
    """
    batches = -(-samples // batch_size)
    positions = np.arange(batches * -(-samples // batches))
    fixed = jnp.asarray(np.random.default_rng(0).permutation(samples), jnp.int32)
    first, second = jax.random.randint(key, (2, epochs, 1), 0, samples)
    indices = (fixed[(positions + first) % samples] + second) % samples
    return indices.reshape(epochs * batches, -1)


def run_epochs(
    update: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, data: Any, indices: Array
) -> tuple[Carry, Any]:
    """Update on batches of `data`, whose arrays are (time, environment, ...).

    Also gives the mean of each array that `update` returns beside the carry.
    """
    packing = Packing.of(data, leading_axes=2)
    tables = [table.reshape(-1, *table.shape[2:]) for table in packing.pack(data)]

    def run_one(carry: Carry, rows: Array) -> tuple[Carry, Any]:
        batch = [table.at[rows].get(mode="promise_in_bounds") for table in tables]
        return update(carry, packing.unpack(batch))

    carry, measures = jax.lax.scan(run_one, carry, indices)
    return carry, jax.tree.map(jnp.mean, measures)


def in_pieces(function: Callable[..., Any], observation: Observation, *others: Any) -> Any:
    """A function of a block's observations. Pictures go a step at a time, to stay in the cache."""
    if not observation.images:
        return function(observation, *others)
    return jax.lax.map(lambda given: function(*given), (observation, *others))
