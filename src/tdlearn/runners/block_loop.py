"""Acting, stepping and learning as pure functions, which the compiled runner compiles."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tdlearn.agents.base import Agent
from tdlearn.arrays import Array
from tdlearn.environments.jax_batch import JaxBatch
from tdlearn.packing import Packing
from tdlearn.runners import faults
from tdlearn.runners.program import Moment, Program, all_finite, block_key, restarted
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Block


class World(NamedTuple):
    """Where each environment stands."""

    env_state: Any
    observation: Observation
    mask: Array | None
    age: Array
    carry: Any


class Drawn(NamedTuple):
    """All that is random in a block. Drawing it ahead keeps the generator out of the loops."""

    acting: Array
    step_keys: Array
    fresh: World
    """For each step, the episode that would start after it."""
    learning: Any


class Trace(NamedTuple):
    """What the host needs to know of a block."""

    reward: Array
    endings: Array
    """int8: 0 where an episode went on, 1 where it was truncated, and 2 where it terminated."""
    fault: Array
    metrics: dict[str, Array]


@dataclass(frozen=True)
class BlockLoop:
    program: Program
    env: JaxBatch

    def new_episodes(self, keys: Array) -> World:
        env_state, raw = self.env.reset(keys)
        age = jnp.zeros(len(keys), jnp.int32)
        return World(
            env_state, *self.program.task.read(raw, jnp), age, self.program.first_carries()
        )

    def draw(self, seeds: Array, moment: Moment) -> Drawn:
        acting, learning = self.program.draw(seeds[0], moment)
        step_keys, reset_keys = jax.random.split(
            block_key(seeds[1], moment), (2, *acting.shape[:2])
        )
        return Drawn(acting, step_keys, jax.vmap(self.new_episodes)(reset_keys), learning)

    def collect(
        self, agent: Agent, actor: Any, world: World, drawn: Drawn, limit: Array
    ) -> tuple[World, Block]:
        task = self.program.task
        packing = Packing.of(task.blank_block(1), leading_axes=2)

        def step(world: World, drawn_now: tuple[Array, Array, World]) -> tuple[World, list[Array]]:
            noise, keys, fresh = drawn_now
            action, carry = agent.act(actor, world.observation, world.mask, noise, world.carry)
            env_state, raw, reward, terminated, truncated = self.env.step(
                world.env_state, task.actions.to_env(action), keys
            )
            after = World(env_state, *task.read(raw, jnp), world.age + 1, carry)
            ended = terminated | truncated | (after.age >= limit)
            seen, reached = (world.observation, world.mask), (after.observation, after.mask)
            valid = jnp.ones_like(ended)
            transition = Block(*seen, action, reward, *reached, terminated, ended, valid)
            return restarted(ended, fresh, after), packing.pack(transition)

        world, rows = jax.lax.scan(step, world, (drawn.acting, drawn.step_keys, drawn.fresh))
        return world, packing.unpack(rows)

    def run_block(
        self, state: Any, world: World, drawn: Drawn, moment: Moment, limit: Array
    ) -> tuple[Any, World, Trace]:
        agent = self.program.agent_at(moment.reals)
        task, due = self.program.task, self.program.due_at(moment)
        world, block = self.collect(agent, agent.actor(state), world, drawn, limit)
        state, metrics = agent.learn(task, state, block, drawn.learning, due)
        endings = block.ended.astype(jnp.int8) + block.terminated
        return state, world, Trace(block.reward, endings, faults.first_in(block, task), metrics)

    def run_blocks(
        self, state: Any, world: World, seeds: Array, moments: Moment, count: Array, limit: Array
    ) -> tuple[Any, World, tuple[Trace, Any, Array]]:
        """Run the first `count` of the blocks in `moments`: one program serves any stretch."""
        drawn = jax.vmap(self.draw, (None, 0))(seeds, moments)

        def run(index: Array, state: Any, world: World) -> tuple[Any, World, Trace]:
            drawn_now, moment = jax.tree.map(lambda part: part[index], (drawn, moments))
            return self.run_block(state, world, drawn_now, moment, limit)

        run = jax.jit(run, inline=True)  # Traced once, for its shapes and for the loop.
        shapes = jax.eval_shape(run, jnp.int32(0), state, world)[2]
        traces = jax.tree.map(lambda x: jnp.zeros((len(moments.reals), *x.shape), x.dtype), shapes)

        def body(index: Array, carry: tuple[Any, World, Trace]) -> tuple[Any, World, Trace]:
            state, world, trace = run(index, *carry[:2])
            return state, world, jax.tree.map(lambda a, b: a.at[index].set(b), carry[2], trace)

        state, world, traces = jax.lax.fori_loop(jnp.int32(0), count, body, (state, world, traces))
        actor = self.program.blank_agent.actor(state)
        return state, world, (traces, actor, all_finite(actor))
