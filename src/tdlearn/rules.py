"""Update rules as pure functions. Each takes one transition or window, or any batch of them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tdlearn.policies.functions import allowed_only


def chosen(values: Float[Array, "*batch n"], index: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
    """values[index] along the last axis. Its gradient needs no scatter, which is slow."""
    return jnp.where(index[..., None] == jnp.arange(values.shape[-1]), values, 0).sum(axis=-1)


def q_target(
    reward: Float[Array, "*batch"],
    discount: Float[Array, "*batch"],
    next_q: Float[Array, "*batch actions"],
    next_mask: Bool[Array, "*batch actions"] | None = None,
    selector: Float[Array, "*batch actions"] | None = None,
) -> Float[Array, "*batch"]:
    """The Q-learning target, with the maximum taken over allowed actions only.

        y = r + discount · max_a Q(s', a)
        y = r + discount · Q(s', argmax_a selector(s', a))

    The second form is Double Q-learning (van Hasselt, Guez and Silver, 2016). `discount` is 0
    after a termination, but not after a time limit. A state that allows no action is worth 0.
    No gradient flows through y.
    """
    if selector is None:
        future = allowed_only(next_q, next_mask).max(axis=-1)
    else:
        future = chosen(next_q, allowed_only(selector, next_mask).argmax(axis=-1))
    if next_mask is not None:
        future = jnp.where(next_mask.any(axis=-1), future, 0)
    return jax.lax.stop_gradient(reward + discount * future)


def n_step_return(
    rewards: Float[Array, "*batch n"],
    terminated: Bool[Array, "*batch n"],
    stops: Bool[Array, "*batch n"],
    discount: float | Float[Array, ""],
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"], Int[Array, "*batch"]]:
    """Sum a window of rewards, up to and including the first step at which it `stops`.

    With m steps counted, this gives Σ_{k<m} γᵏ r_k, the discount for the bootstrap (γᵐ, or 0 if
    the last of them terminated), and m - 1.
    """
    n = rewards.shape[-1]
    steps = jnp.arange(n)
    last = jnp.where(stops, steps, n - 1).min(axis=-1)
    powers = jnp.cumprod(jnp.full(n, discount, rewards.dtype))
    weights = jnp.concatenate([jnp.ones(1, rewards.dtype), powers[:-1]])
    total = jnp.where(steps <= last[..., None], weights * rewards, 0).sum(axis=-1)
    return total, chosen(jnp.where(terminated, 0, powers), last), last


def squared(prediction: Array, target: Array) -> Array:
    """½ δ², whose minimiser is the mean of the targets."""
    return 0.5 * (prediction - target) ** 2


def huber(prediction: Array, target: Array) -> Array:
    """½ δ² up to |δ| = 1 and linear beyond, so that no sample's gradient exceeds 1."""
    error = prediction - target
    slope = jax.lax.stop_gradient(jnp.clip(error, -1, 1))
    return slope * (error - 0.5 * slope)


LOSSES = {"squared": squared, "huber": huber}
