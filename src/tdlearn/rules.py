"""Update rules as pure functions. Each takes one transition or window, or any batch of them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tdlearn.spaces.actions import allowed_only

Scalar = float | Float[Array, ""]

_TERMS_AT_ONCE = 17
_LEAST_SPREAD, _MOST_SPREAD_PULL, _SPREAD_RATE = 0.01, 10.0, 0.005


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


def backwards(
    terms: Float[Array, "time *batch"], factors: Float[Array, "time *batch"]
) -> Float[Array, "time *batch"]:
    """x_t = terms_t + factors_t · x_{t+1}, with x = 0 after the last step."""

    def step(later: Array, now: Array) -> tuple[Array, Array]:
        return (now[0] + now[1] * later,) * 2

    pairs = jnp.stack([terms, factors], axis=1)
    return jax.lax.scan(step, jnp.zeros_like(terms[0]), pairs, reverse=True)[1]


def generalized_advantages(
    rewards: Float[Array, "time *batch"],
    values: Float[Array, "time *batch"],
    next_values: Float[Array, "time *batch"],
    terminated: Bool[Array, "time *batch"],
    ended: Bool[Array, "time *batch"],
    discount: Scalar,
    trace_decay: Scalar,
) -> Float[Array, "time *batch"]:
    """Generalised advantage estimation (Schulman et al., 2016).

        δ_t = r_t + γ (1 - terminated_t) V(s'_t) - V(s_t)
        A_t = δ_t + γ λ (1 - ended_t) A_{t+1}

    With V the largest action value, A + V is the λ-return of Peng's Q(λ).
    """
    errors = rewards + discount * jnp.where(terminated, 0, next_values) - values
    return backwards(errors, jnp.where(ended, 0, discount * trace_decay))


def retrace(
    rewards: Float[Array, "time *batch"],
    q_taken: Float[Array, "time *batch"],
    next_values: Float[Array, "time *batch"],
    traces: Float[Array, "time *batch"],
    terminated: Bool[Array, "time *batch"],
    ended: Bool[Array, "time *batch"],
    discount: Scalar,
) -> Float[Array, "time *batch"]:
    """Off-policy returns (Munos et al., 2016). Each step uses the *next* step's trace c.

    Qret_t = r_t + γ (1 - terminated_t) V(s'_t) + γ (1 - ended_t) c_{t+1} (Qret - Q)_{t+1}
    """
    errors = rewards + discount * jnp.where(terminated, 0, next_values) - q_taken
    factors = jnp.where(ended, 0, discount * jnp.roll(traces, -1, axis=0))
    return q_taken + backwards(errors, factors)


def clipped_surrogate(ratio: Array, advantage: Array, clip_range: Scalar) -> Array:
    """PPO's objective (Schulman et al., 2017): min(ρ A, clip(ρ, 1 - ε, 1 + ε) A)."""
    clipped = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
    return jnp.minimum(ratio * advantage, clipped * advantage)


def truncated_weight(log_ratio: Array, limit: Scalar) -> Array:
    """min(c, ρ), for the action that was taken (Wang et al., 2017)."""
    return jnp.exp(jnp.minimum(log_ratio, jnp.log(limit)))


def correction_weight(log_ratio: Array, limit: Scalar) -> Array:
    """max(0, 1 - c / ρ): what truncation leaves out, for actions drawn from the policy."""
    return -jnp.expm1(jnp.minimum(jnp.log(limit) - log_ratio, 0))


def within_trust_region(
    ascent: Float[Array, "*batch n"], divergence_slope: Float[Array, "*batch n"], limit: Scalar
) -> Float[Array, "*batch n"]:
    """The direction z nearest to g with k · z ≤ δ: g - max(0, (k · g - δ) / ‖k‖²) k."""
    excess = (ascent * divergence_slope).sum(axis=-1, keepdims=True) - limit
    length = (divergence_slope**2).sum(axis=-1, keepdims=True)
    return ascent - jnp.where(excess > 0, excess / length, 0) * divergence_slope


def categorical_projection(
    returns: Float[Array, "*batch m"],
    chances: Float[Array, "*batch m"],
    support: Float[Array, " n"],
) -> Float[Array, "*batch n"]:
    """Share each return's chance between its two nearest atoms (Bellemare et al., 2017).

    m_i = Σ_j p_j max(0, 1 - |clip(t_j) - z_i| / Δz)
    """
    last, width = len(support) - 1, support[-1] - support[0]
    places = jnp.clip(jnp.where(width > 0, (returns - support[0]) / width, 0.5), 0, 1) * last

    def share(place: Array, chance: Array) -> Array:
        return chance * jnp.maximum(0, 1 - abs(place - jnp.arange(last + 1)))

    return _summed_over_last_axis(share, places, chances)


def quantile_loss(
    quantiles: Float[Array, "*batch n"], returns: Float[Array, "*batch m"], threshold: Scalar
) -> Float[Array, "*batch"]:
    """Quantile regression (Dabney et al., 2018), with Huber's loss over κ in place of |u|.

    Σ_i mean_j |τ_i - 1[u_ij < 0]| Huber_κ(u_ij) / κ, u_ij = return_j - θ_i, τ_i = (i + ½) / n
    """
    fixed, n = jax.lax.stop_gradient(quantiles), quantiles.shape[-1]
    levels = (jnp.arange(n) + 0.5) / n

    def pull_and_loss(one: Array) -> tuple[Array, Array]:
        gap = one - fixed
        slope = jnp.clip(gap / threshold, -1, 1)
        pull = abs(levels - (gap < 0)) * slope
        return pull, pull * (gap - 0.5 * threshold * slope)

    # The gradient comes with the loss, so that no array of all the pairs is ever made.
    pull, loss = _summed_over_last_axis(pull_and_loss, jax.lax.stop_gradient(returns))
    return (loss - pull * (quantiles - fixed)).sum(axis=-1) / returns.shape[-1]


def _summed_over_last_axis(term: Callable[..., Any], *arrays: Array) -> Any:
    """Σ_j term(x[..., j, None], ...). On a CPU, this is many times quicker than a reduction."""
    columns = [jnp.moveaxis(x, -1, 0)[..., None] for x in jnp.broadcast_arrays(*arrays)]
    zeros = jax.tree.map(jnp.zeros_like, term(*(x[0] for x in columns)))

    def add(total: Any, given: list[Array]) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, term(*given)), None

    return jax.lax.scan(add, zeros, columns, unroll=_TERMS_AT_ONCE)[0]


def tanh_log_slope(x: Array) -> Array:
    """log(1 - tanh² x), in a form that does not round to log 0."""
    return 2 * (jnp.log(2.0) - x - jax.nn.softplus(-2 * x))


def squared(prediction: Array, target: Array) -> Array:
    """½ δ², whose minimiser is the mean of the targets."""
    return 0.5 * (prediction - target) ** 2


def spread_weighted(errors: Float[Array, "*batch"], log_spreads: Float[Array, "*batch"]) -> Array:
    """½ δ² / s, scaled so that 1 / s averages 1, plus a small term that moves s to E|δ| + 0.01.

    Where errors are always large, as beside a rare penalty, they would drown the fine differences
    between actions elsewhere. Unlike Huber's loss, this keeps the mean as its minimiser, as long
    as s is predicted without seeing the outcome.
    """
    spreads = jnp.maximum(jnp.exp(log_spreads), _LEAST_SPREAD)
    weights = jax.lax.stop_gradient(1 / spreads / (1 / spreads).mean())
    pull = jnp.minimum((abs(errors) + _LEAST_SPREAD) / spreads - 1, _MOST_SPREAD_PULL)
    return 0.5 * weights * errors**2 - _SPREAD_RATE * jax.lax.stop_gradient(pull) * log_spreads


def huber(prediction: Array, target: Array | float) -> Array:
    """½ δ² up to |δ| = 1 and linear beyond, so that no sample's gradient exceeds 1."""
    error = prediction - target
    slope = jax.lax.stop_gradient(jnp.clip(error, -1, 1))
    return slope * (error - 0.5 * slope)


LOSSES = {"squared": squared, "huber": huber}
