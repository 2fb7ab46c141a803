"""A block's noise for acting, which is drawn ahead and added to an actor's scores."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.arrays import Array
from tdlearn.spaces.actions import Actions


def action_noise(key: Array, shape: tuple[int, ...], actions: Actions) -> Array:
    """A Gumbel number for each option, and then a normal one for each real."""
    draws = [(jax.random.gumbel, actions.count), (jax.random.normal, actions.reals)]
    keys = jax.random.split(key)
    parts = [
        draw(k, (*shape, n), jnp.float32) for (draw, n), k in zip(draws, keys, strict=True) if n
    ]
    return jnp.concatenate(parts, axis=-1)


def exploring_bonuses(
    key: Array, shape: tuple[int, ...], actions: Actions, epsilon: Array
) -> Array:
    """With chance ε in each branch, a random bonus for each option that drowns out its value."""
    uniform = jax.random.uniform(key, (*shape, actions.branches + actions.count), jnp.float32)
    explores = actions.spread(uniform[..., : actions.branches]) < epsilon
    return jnp.where(explores, 1e30 * (1 - uniform[..., actions.branches :]), 0)


def with_weight_noise(
    key: Array, bonuses: Array, updates: int, size: int, shared_steps: int
) -> tuple[Array, Any]:
    """For noisy layers: `bonuses` with `size` normal numbers more, and the noise of the updates.

    An update has noise of its own for the prediction, the selection and the target.
    """
    keys, held = jax.random.split(key), np.arange(len(bonuses)) // shared_steps
    normal = jax.random.normal(keys[0], (held[-1] + 1, bonuses.shape[1], size))
    acting = jnp.concatenate([bonuses, normal[held]], axis=-1)
    return acting, list(jax.random.normal(keys[1], (3, updates, 1, size)))
