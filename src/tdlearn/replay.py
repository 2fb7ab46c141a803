"""Experience replay."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

from tdlearn import rules
from tdlearn.arrays import Array
from tdlearn.packing import Packing
from tdlearn.priorities import Priorities
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block, Task

Carry = TypeVar("Carry")

MAX_SIZE = 10**9  # Slots are numbered in 32 bits.
_LEAST_ERROR = 1e-6
_SAMPLES_AT_ONCE = 1024
_BYTES_AT_ONCE = 2**22


class Sample(NamedTuple):
    """Replayed windows of up to n steps."""

    observation: Observation
    action: Array
    reward: Array
    """The discounted sum over the window."""
    discount: Array
    """What the value of `next_observation` counts for: 0 after a termination."""
    next_observation: Observation
    next_mask: Array | None
    weight: Array
    """What its loss counts for: 0 for a filler step, and less for a slot that is drawn often."""


class Replay(eqx.Module):
    """A ring of the latest transitions, in order of time and then of environment."""

    tables: list[Array]
    head: Array
    filled: Array
    priorities: Priorities | None
    packing: Packing = eqx.field(static=True)
    num_envs: int = eqx.field(static=True)

    @classmethod
    def empty(cls, task: Task, size: int, block_length: int, prioritized: bool = False) -> Self:
        """Room for `size` transitions, rounded up to whole blocks so that no write wraps."""
        block_steps = block_length * task.num_envs
        capacity = -(-size // block_steps) * block_steps
        example = task.blank_block(1)._replace(mask=None)
        packing = Packing.of(example, leading_axes=2)
        tables = [jnp.zeros((capacity, *t.shape[2:]), t.dtype) for t in packing.pack(example)]
        zero = jnp.zeros((), jnp.int32)
        priorities = Priorities.empty(capacity) if prioritized else None
        return cls(tables, zero, zero, priorities, packing, task.num_envs)

    @property
    def capacity(self) -> int:
        return len(self.tables[0])

    def add(self, block: Block) -> Self:
        count = block.reward.size
        packed = self.packing.pack(block._replace(mask=None))
        tables = [
            jax.lax.dynamic_update_slice_in_dim(
                table, new.reshape(count, *new.shape[2:]), self.head, 0
            )
            for table, new in zip(self.tables, packed, strict=True)
        ]
        head = (self.head + count) % self.capacity
        filled = jnp.minimum(self.filled + count, self.capacity)
        priorities = self.priorities
        if priorities is not None:
            new = priorities.largest * block.valid.ravel()
            priorities = priorities.set(self.head + jnp.arange(count), new)
        return dataclasses.replace(
            self, tables=tables, head=head, filled=filled, priorities=priorities
        )

    def slots(self, draws: Array) -> Array:
        """Filled slots for uint32 draws of any shape: uniform, or by priority."""
        if self.priorities is None:
            return (draws % self.filled.astype(jnp.uint32)).astype(jnp.int32)
        return self.priorities.find(draws * jnp.float32(2**-32))

    def reprioritized(self, slots: Array, errors: Array, exponent: Array) -> Self:
        """p = (|δ| + tiny) ** exponent. A negative error stands for a sample that was not used."""
        assert self.priorities is not None
        fresh = (abs(errors) + _LEAST_ERROR) ** exponent
        values = jnp.where(errors < 0, self.priorities.of(slots), fresh)
        return dataclasses.replace(
            self, priorities=self.priorities.set(slots.ravel(), values.ravel())
        )

    def sample(self, slots: Array, n_step: int, discount: Array, correction: Array = 1.0) -> Sample:
        """The windows that start at `slots`, whose last axis is a batch.

        A window stays in its environment, and stops at an episode's end or at the newest step.
        Importance weights are (N P) ** -correction, over the largest in their batch.
        """
        first = last = self._at(slots)
        reward, bootstrap = first.reward, jnp.where(first.terminated, 0, discount)
        if n_step > 1:
            windows = (slots[..., None] + self.num_envs * jnp.arange(n_step)) % self.capacity
            steps = self._at(windows)
            newest = (self.head - 1 - windows) % self.capacity < self.num_envs
            reward, bootstrap, length = rules.n_step_return(
                steps.reward, steps.terminated, steps.ended | newest, discount
            )
            last = self._at(rules.chosen(windows, length))
        weight = first.valid
        if self.priorities is not None:
            drawn = self.priorities.of(slots)
            weight = (drawn.min(axis=-1, keepdims=True) / drawn) ** correction
        return Sample(
            first.observation,
            first.action,
            reward,
            bootstrap,
            last.next_observation,
            last.next_mask,
            weight,
        )

    def _at(self, slots: Array) -> Block:
        rows = [table.at[slots].get(mode="promise_in_bounds") for table in self.tables]
        return self.packing.unpack(rows)


def run_updates(
    prepare: Callable[[Carry, Array], Any],
    update: Callable[[Array, Carry, Any], Carry],
    carry: Carry,
    draws: Array,
    count: Array,
) -> Carry:
    """Call `update` with i and the prepared `draws[i]`, for each i below `count`.

    Batches are prepared many at a time, as one large pass is far cheaper than many small ones,
    but not so many that they leave the cache.
    """
    one = jax.tree.leaves(jax.eval_shape(prepare, carry, draws[0]))
    fitting = _BYTES_AT_ONCE // sum(leaf.size * leaf.dtype.itemsize for leaf in one)
    groups = -(-len(draws) // max(1, min(fitting, _SAMPLES_AT_ONCE // draws.shape[1])))
    size = -(-len(draws) // groups)
    grouped = jnp.pad(draws, ((0, groups * size - len(draws)), (0, 0))).reshape(groups, size, -1)

    def run_group(group: Array, carry: Carry) -> Carry:
        batches = prepare(carry, grouped[group])

        def run_one(index: Array, carry: Carry) -> Carry:
            return update(
                group * size + index, carry, jax.tree.map(lambda part: part[index], batches)
            )

        return jax.lax.fori_loop(0, jnp.minimum(count - group * size, size), run_one, carry)

    return (
        run_group(0, carry)
        if groups == 1
        else jax.lax.fori_loop(0, -(-count // size), run_group, carry)
    )
