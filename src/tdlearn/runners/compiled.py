"""The compiled runner: acting, stepping and learning in one JAX program."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.agents.base import Agent
from tdlearn.arrays import Array
from tdlearn.checkpoints import Saved
from tdlearn.environments.jax_batch import JaxBatch, batched
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.policies.base import Policy
from tdlearn.runners import faults, trees
from tdlearn.runners.base import EpisodeCounter, HeadStart, Stretch
from tdlearn.runners.block_loop import BlockLoop, Trace, World
from tdlearn.runners.program import Moment, Program, bytes_in, compiler_options, diverged, key_from
from tdlearn.seeds import Stream, entropy
from tdlearn.spaces.stacking import measured_new_planes
from tdlearn.spaces.task import Task

_MOST_BLOCKS_A_CALL = 64
_DRAWN_BYTES_A_CALL = 2**20
_PROBES = 32
_NO_LIMIT = 2**31 - 1


class Played(NamedTuple):
    trace: Trace
    actor: Any
    finite: Array


class CompiledRunner:
    """Runs an agent on a `JaxEnv`."""

    name = "compiled"

    def __init__(
        self,
        agent: Agent,
        task: Task,
        env: JaxEnv,
        limit: int | None,
        seed: int,
        head_start: HeadStart,
    ) -> None:
        task = dataclasses.replace(task, masked=task.mask_in_observation)
        copies = batched(env)
        if task.observations.image_shapes:
            task = dataclasses.replace(task, new_planes=_new_planes(copies, task))
        self._agent, self._program = agent, Program.of(agent, task)
        self.loop = BlockLoop(self._program, copies)
        self._limit = np.int32(min(limit or _NO_LIMIT, _NO_LIMIT))
        self.seeds = np.stack([entropy(seed, Stream.AGENT), entropy(seed, Stream.ENVIRONMENT)])
        state, self.state_bytes = self._program.start(agent, seed, head_start)
        self._hold((state, _first_world(self.loop, self.seeds[1])))
        self._actor = jax.tree.map(np.array, agent.actor(state))
        self._episodes = EpisodeCounter(task.num_envs)
        self.block_steps, self.steps, self._sound = self._program.block_steps, 0, True

    @property
    def policy(self) -> Policy:
        return self._program.policy(self._agent, self._actor, self.steps)

    def advance(self, blocks: int) -> Stretch:
        self._sound = False
        standing, played = self.play(_compiled(self.loop), self.standing(), self.seeds, blocks)
        self._hold(standing)
        return self.take(played)

    def play(
        self, call: Callable[..., Any], standing: Any, seeds: Array, blocks: int
    ) -> tuple[Any, Played]:
        """Run `blocks` on from this runner's step. Any axes before the usual ones are kept."""
        most, axis = _blocks_a_call(self.loop), seeds.ndim - 2
        moments = self._program.full_blocks(
            self._agent, self.steps // self.block_steps, self.steps, -(-blocks // most) * most
        )
        # Calls return at once, so the next is queued while the last one runs.
        pieces = []
        for start in range(0, blocks, most):
            some = Moment(*(part[start : start + most] for part in moments))
            count = np.int32(min(most, blocks - start))
            *standing, (traces, actor, finite) = call(*standing, seeds, some, count, self._limit)
            pieces.append(traces)
        trace = jax.tree.map(
            lambda *parts: np.concatenate(parts, axis).take(range(blocks), axis), *pieces
        )
        return standing, Played(trace, actor, finite)

    def take(self, played: Played) -> Stretch:
        """Check and count what was played."""
        self._sound, trace, program = False, played.trace, self._program
        faults.raise_first(
            trace.fault, program.task, self.steps // self.block_steps, program.block_length
        )
        steps = self.steps + self.block_steps * np.arange(1, len(trace.fault) + 1)
        if not played.finite:
            raise diverged(steps[-1])
        self._actor, self.steps, self._sound = played.actor, int(steps[-1]), True
        episodes = self._episodes.count(trace.reward, trace.ended, np.ones_like(trace.ended))
        return Stretch(steps, *episodes, trace.metrics)

    def leftover(self) -> None:
        return None

    def saved(self) -> Saved | None:
        if not self._sound:
            return None
        return {
            "standing": trees.saved(self.standing()),
            "steps": self.steps,
            "unfinished": self._episodes.unfinished,
        }

    def load(self, saved: Saved) -> None:
        self._hold(standing := trees.restored(self.standing(), saved["standing"]))
        self._actor = jax.tree.map(np.array, self._agent.actor(standing[0]))
        self.steps, self._episodes.unfinished = saved["steps"], saved["unfinished"]

    def _hold(self, standing: Any) -> None:
        self.standing: Callable[[], Any] = lambda: standing
        """Gives the agent's state and the `World`."""


@jax.jit(static_argnums=0)
def _first_world(loop: BlockLoop, seed_words: Array) -> World:
    key = jax.random.fold_in(key_from(seed_words), np.uint32(2**32 - 1))
    return loop.new_episodes(jax.random.split(key, loop.program.task.num_envs))


@lru_cache
def _compiled(loop: BlockLoop) -> Any:
    options = compiler_options(loop.program.task)
    return jax.jit(loop.run_blocks, donate_argnums=(0, 1), compiler_options=options)


@lru_cache
def _blocks_a_call(loop: BlockLoop) -> int:
    drawn = jax.eval_shape(loop.draw, np.zeros((2, 2), np.uint32), loop.program.blank_moment())
    return int(np.clip(_DRAWN_BYTES_A_CALL // bytes_in(drawn), 1, _MOST_BLOCKS_A_CALL))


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
