"""A block's share of updates, on replayed batches."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tdlearn.agents.replaying import BootstrappingAgent
from tdlearn.arrays import Array
from tdlearn.replay import Replay, Sample

_SAMPLES_AT_ONCE, _BYTES_AT_ONCE = 1024, 2**20


def burst(
    agent: BootstrappingAgent,
    replay: Replay,
    prepare: Callable[[Any, Sample, Any], Any],
    update: Callable[[Any, Any], tuple[Any, Array, Array]],
    carry: Any,
    draws: tuple[Array, Any],
    due: dict[str, Array],
) -> tuple[Replay, Any, dict[str, Array]]:
    """Make the updates that are due, on `draws`: slots (update, sample), and any noise.

    `prepare` gets the samples of a group of updates, as one large pass is far cheaper than many
    small ones. `update` gets one share of its result, and gives the next carry, and each sample's
    weighted loss and its error.
    """

    def prepared(carry: Any, some: tuple[Array, Any]) -> Any:
        sample = replay.sample(some[0], agent.n_step, agent.discount, agent.priority_correction)
        return prepare(carry, sample, some[1])

    slots, count = replay.slots(draws[0]), jnp.minimum(due["updates"], len(draws[0]))
    one = jax.eval_shape(prepared, carry, jax.tree.map(lambda x: x[:1], (slots, draws[1])))
    groups, size, grouped = _in_groups((slots, draws[1]), one)

    def run_group(group: Array, progress: Any) -> Any:
        batches = prepared(progress[0], jax.tree.map(lambda part: part[group], grouped))

        def run_one(index: Array, progress: Any) -> Any:
            carry, losses, error = update(progress[0], jax.tree.map(lambda x: x[index], batches))
            errors = progress[2].at[group * size + index].set(error) if agent.prioritized else None
            return carry, progress[1] + losses, errors

        if size == 1 and groups > 1:
            return run_one(0, progress)
        return jax.lax.fori_loop(0, jnp.minimum(count - group * size, size), run_one, progress)

    unused = jnp.full(slots.shape, -1, jnp.float32) if agent.prioritized else None
    start = carry, jnp.zeros(slots.shape[1], jnp.float32), unused
    if groups == 1:
        carry, losses, errors = run_group(0, start)
    else:
        carry, losses, errors = jax.lax.fori_loop(0, -(-count // size), run_group, start)
    if agent.prioritized:
        replay = replay.reprioritized(slots, errors, agent.priority_exponent)
    return replay, carry, {"updates": count, "loss": losses.mean() / jnp.maximum(count, 1)}


def _in_groups(draws: tuple[Array, Any], one_batch: Any) -> tuple[int, int, Any]:
    """The number and size of groups whose batches stay in the cache, and the draws of each."""
    most, samples = draws[0].shape
    fitting = _BYTES_AT_ONCE // sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(one_batch))
    groups = -(-most // max(1, min(fitting, _SAMPLES_AT_ONCE // samples)))
    size = -(-most // groups)

    def split(part: Array) -> Array:
        padding = [(0, groups * size - most)] + [(0, 0)] * (part.ndim - 1)
        return jnp.pad(part, padding).reshape(groups, size, *part.shape[1:])

    return groups, size, jax.tree.map(split, draws)
