"""Building a `BlockLoop` for an environment, and compiling it once for all runs of its shape."""

import dataclasses
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from tdlearn.agents.base import Agent
from tdlearn.arrays import Array
from tdlearn.environments.jax_batch import JaxBatch, batched, start_episodes
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.runners.base import HeadStart
from tdlearn.runners.block_loop import BlockLoop, World
from tdlearn.runners.program import Program, bytes_in, compiler_options, key_from
from tdlearn.spaces.stacking import measured_new_planes
from tdlearn.spaces.task import Task

_MOST_BLOCKS_A_CALL = 64
_DRAWN_BYTES_A_CALL = 2**20
_PROBES = 32


def block_loop(agent: Agent, task: Task, env: JaxEnv, head_start: HeadStart) -> BlockLoop:
    task, copies = dataclasses.replace(task, masked=task.mask_in_observation), batched(env)
    if agent.centres_observations:
        task = task.centred_at(head_start.origin(task, lambda: _first_observations(copies, task)))
    if task.observations.image_shapes:
        task = dataclasses.replace(task, new_planes=_new_planes(copies, task))
    return BlockLoop(Program.of(agent, task), copies)


@jax.jit(static_argnums=0)
def first_world(loop: BlockLoop, seed_words: Array) -> World:
    key = jax.random.fold_in(key_from(seed_words), np.uint32(2**32 - 1))
    return loop.new_episodes(jax.random.split(key, loop.program.task.num_envs))


@lru_cache
def run_blocks(loop: BlockLoop) -> Any:
    options = compiler_options(loop.program.task)
    return jax.jit(loop.run_blocks, donate_argnums=(0, 1), compiler_options=options)


@lru_cache
def blocks_a_call(loop: BlockLoop) -> int:
    drawn = jax.eval_shape(loop.draw, np.zeros((2, 2), np.uint32), loop.program.blank_moment())
    return int(np.clip(_DRAWN_BYTES_A_CALL // bytes_in(drawn), 1, _MOST_BLOCKS_A_CALL))


@lru_cache
def _first_observations(env: JaxBatch, task: Task) -> Any:
    """A batch of one to take an origin from, which is the same for every seed, or else None.

    JAX's real numbers are float32 already, so only whole numbers can gain by an origin.
    """
    boxes = [leaf for leaf in task.observations.vector_leaves if isinstance(leaf.space, spaces.Box)]
    if all(leaf.space.dtype.kind == "f" for leaf in boxes):
        return None
    return jax.device_get(start_episodes(env, np.zeros(1, np.int64))[1])


@lru_cache
def _new_planes(env: JaxBatch, task: Task) -> tuple[int, ...]:
    """Tries some first steps, to see which pictures are stacks of frames."""

    def first_steps(key: Array) -> list[tuple[Array, ...]]:
        keys, actions = jax.random.split(key, _PROBES), task.actions
        state, before = env.reset(keys)
        scores = jax.random.normal(key, (_PROBES, actions.count + actions.reals))
        action = actions.choose(scores, task.masks(before, xp=jnp))
        after = env.step(state, actions.to_env(action), keys)[1]
        return [task.observations.pack(raw, jnp).images for raw in (before, after)]

    return measured_new_planes(*jax.device_get(jax.jit(first_steps)(jax.random.key(0))))
