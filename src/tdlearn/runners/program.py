"""An agent bound to a task, in the form that both runners compile."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn import identity
from tdlearn.agents.base import Agent
from tdlearn.arrays import Array
from tdlearn.errors import DivergenceError, SettingError
from tdlearn.memory import free_bytes
from tdlearn.policies.base import Policy
from tdlearn.runners.base import HeadStart, check_kind
from tdlearn.seeds import Stream, entropy
from tdlearn.spaces.task import Block, Task


class Moment(NamedTuple):
    """Where a block stands in its run. The host works it out, in 64 bits."""

    reals: Array
    """float32: the real-valued settings."""
    counts: Array
    """int32: the block's number, then whatever is due."""


@dataclass(frozen=True)
class Program:
    """All that compiled code depends on. Equal programs share their compiled code."""

    blank_agent: Agent
    """The agent without its real-valued settings, which arrive in a `Moment`."""
    task: Task
    real_names: tuple[str, ...]
    due_names: tuple[str, ...]
    code: str
    """A digest of the user's own code in the agent, and of the data that this code reads."""

    @classmethod
    def of(cls, agent: Agent, task: Task) -> Self:
        zero = np.zeros(1, np.int64)
        reals = tuple(agent.reals_at(zero))
        blank = agent.with_values(dict.fromkeys(reals))
        code = identity.fingerprint(type(agent), blank.settings())
        return cls(blank, task, reals, tuple(agent.due(zero, zero)), code)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.blank_agent, self.task))

    @cached_property
    def block_length(self) -> int:
        return self.blank_agent.block_length(self.task.num_envs)

    @cached_property
    def block_steps(self) -> int:
        return self.block_length * self.task.num_envs

    def blank_moment(self) -> Moment:
        reals, counts = len(self.real_names), 1 + len(self.due_names)
        return Moment(np.zeros(reals, np.float32), np.zeros(counts, np.int32))

    def full_blocks(self, agent: Agent, first: int, steps: int, count: int) -> Moment:
        """The moments of `count` blocks with no filler steps, from block `first` and `steps`."""
        before = steps + self.block_steps * np.arange(count)
        return self.moments(agent, first, before, before + self.block_steps)

    def moments(self, agent: Agent, first: int, before: np.ndarray, after: np.ndarray) -> Moment:
        """A row for each of the blocks from number `first`, given the steps at their two ends."""
        reals = np.empty((len(before), len(self.real_names)), np.float32)
        for column, values in enumerate(agent.reals_at(before).values()):
            reals[:, column] = values
        counts = np.empty((len(before), 1 + len(self.due_names)), np.int32)
        counts[:, 0] = np.arange(first, first + len(before))
        for column, values in enumerate(agent.due(before, after).values(), start=1):
            counts[:, column] = values
        return Moment(reals, counts)

    def agent_at(self, reals: Any) -> Agent:
        return self.blank_agent.with_values(dict(zip(self.real_names, reals, strict=True)))

    def draw(self, seed_words: Array, moment: Moment) -> tuple[Array, Any]:
        return self.agent_at(moment.reals).draw(self.task, block_key(seed_words, moment))

    def due_at(self, moment: Moment) -> dict[str, Array]:
        return dict(zip(self.due_names, moment.counts[1:], strict=True))

    def first_carries(self) -> Any:
        carry, count = self.blank_agent.first_carry(self.task), self.task.num_envs
        return jax.tree.map(lambda part: jnp.repeat(jnp.asarray(part)[None], count, 0), carry)

    def start(self, agent: Agent, seed: int, head_start: HeadStart, task: Task) -> tuple[Any, int]:
        """The agent's first state and its size in bytes, provided that it fits in memory.

        `task` is the program's own with the origin of its observations, as in `policy`.
        """
        arguments = self, entropy(seed, Stream.WEIGHTS), self.full_blocks(agent, 0, 0, 1).reals[0]
        size = bytes_in(_start.eval_shape(*arguments))
        if size > (free := free_on_device()):
            raise SettingError(
                f"{type(agent).__name__} needs {size / 1e9:,.1f} GB for its replay and networks, "
                f"but {free / 1e9:,.1f} GB of memory is free. Lower replay_size (now "
                f"{getattr(agent, 'replay_size', None)}), or use smaller observations or networks."
            )
        state = _start(*arguments)
        if (policy := head_start.policy) is not None:
            check_kind(agent, policy, type(self.policy(agent, agent.actor(state), 0, task)))
            state = self.change(
                state, arguments[2], lambda now, state: now.adopt(self.task, state, policy)
            )
        if head_start.log is not None:
            for block in head_start.log.blocks(task, self.block_length):
                state = _remember(self, state, arguments[2], block)
        return state, size

    def change(self, state: Any, reals: Array, function: Callable[[Agent, Any], Any]) -> Any:
        """`function(agent, state)`, compiled so that a large replay is changed in place."""
        return jax.jit(
            lambda state, reals: function(self.agent_at(reals), state), donate_argnums=0
        )(state, reals)

    def policy(self, agent: Agent, actor: Any, steps: int, task: Task) -> Policy:
        reals = agent.reals_at(np.array([steps]))
        now = agent.with_values({name: np.asarray(value).item() for name, value in reals.items()})
        return now.policy(task, jax.tree.map(np.array, actor))


@jax.jit(static_argnums=0)
def _start(program: Program, seed_words: Array, reals: Array) -> Any:
    state = program.agent_at(reals).start(program.task, key_from(seed_words))
    # A weakly typed leaf would make the second block compile again.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)


@jax.jit(static_argnums=0, donate_argnums=1)
def _remember(program: Program, state: Any, reals: Array, block: Block) -> Any:
    return program.agent_at(reals).remember(program.task, state, block)


def key_from(seed_words: Array) -> Array:
    return jax.random.wrap_key_data(seed_words, impl="threefry2x32")


def block_key(seed_words: Array, moment: Moment) -> Array:
    return jax.random.fold_in(key_from(seed_words), moment.counts[0])


def restarted(ended: Array, fresh: Any, old: Any, xp: Any = jnp) -> Any:
    """`fresh` for the environments whose episode ended, and `old` for the others."""

    def pick(new: Array, kept: Array) -> Array:
        return xp.where(ended.reshape(-1, *[1] * (kept.ndim - 1)), new, kept)

    return jax.tree.map(pick, fresh, old)


def bytes_in(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def all_finite(tree: Any) -> Array:
    return jnp.all(jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]))


def diverged(steps: int) -> DivergenceError:
    return DivergenceError(
        f"Learning diverged: the weights are no longer finite by step {steps:,}. Lower "
        "learning_rate or set max_grad_norm, and check any loss, network or optimiser of your own."
    )


def compiler_options(task: Task) -> dict[str, Any]:
    if jax.default_backend() == "gpu":
        # With XLA's Triton products, SAC's weights grow without bound (JAX 0.11.2, on an H100).
        return {"xla_gpu_enable_triton_gemm": False}
    if jax.default_backend() != "cpu":
        return {}
    # Convolutions need their barriers to stand until loops have been fused.
    barriers = {"xla_disable_hlo_passes": "cse_barrier_expander"}
    # Level 3 takes twice as long to compile, and runs no quicker.
    options = {"xla_backend_optimization_level": 2, "xla_cpu_prefer_vector_width": 512}
    return options | (barriers if task.observations.image_shapes else {})


def free_on_device() -> int:
    device = jax.local_devices()[0].memory_stats()
    if device and "bytes_limit" in device:
        return int(device["bytes_limit"] - device["bytes_in_use"])
    return free_bytes()
