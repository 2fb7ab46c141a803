"""The compiled half of a `Learner`: an agent's state, and one call to learn from each block."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from tdlearn.agents.base import Agent
from tdlearn.arrays import Array
from tdlearn.checkpoints import Saved
from tdlearn.runners import bundle, trees
from tdlearn.runners.base import HeadStart
from tdlearn.runners.bundle import Bundle
from tdlearn.runners.program import Moment, Program, all_finite, compiler_options, diverged
from tdlearn.seeds import Stream, entropy
from tdlearn.spaces.task import Block, Task

_BLOCKS_DRAWN_AHEAD = 32


class Plan(NamedTuple):
    """All that can be known of a block before it is played."""

    moment: Moment
    acting_noise: Array
    learning_noise: Any


class Inbox(NamedTuple):
    block: Block
    plan: Array
    """A bundled `Plan`."""


class Outbox(NamedTuple):
    finite: Array
    metrics: dict[str, Array]
    actor: Any
    """None unless it acts in NumPy."""


class _Calls:
    """The compiled functions of one program, and the forms of their buffers."""

    def __init__(self, program: Program, in_numpy: bool) -> None:
        def plan(seed_words: Array, moment: Moment) -> Plan:
            return Plan(moment, *program.draw(seed_words, moment))

        @jax.jit(inline=True)
        def learn(state: Any, buffer: Array) -> tuple[Any, Outbox, Any]:
            block, bundled_plan = self.inbox.open(buffer)
            moment, _, noise = self.plan.open(bundled_plan)
            agent, due = program.agent_at(moment.reals), program.due_at(moment)
            state, metrics = agent.learn(program.task, state, block, noise, due)
            actor = program.blank_agent.actor(state)
            outbox = Outbox(all_finite(actor), metrics, actor if in_numpy else None)
            return state, outbox, None if in_numpy else actor

        def learn_bundled(state: Any, buffer: Array) -> tuple[Any, Array, Any]:
            state, outbox, actor = learn(state, buffer)
            return state, bundle.close(outbox), actor

        self.plan = Bundle.of(jax.eval_shape(plan, np.zeros(2, np.uint32), program.blank_moment()))
        self.blank_inbox = Inbox(
            program.task.blank_block(program.block_length), self.plan.allocate()
        )
        self.inbox = Bundle.of(self.blank_inbox)
        self.outbox = lambda state: Bundle.of(learn.eval_shape(state, self.inbox.allocate())[1])
        self.plans = jax.jit(jax.vmap(lambda *given: bundle.close(plan(*given)), (None, 0)))
        jit = partial(jax.jit, compiler_options=compiler_options(program.task))
        self.learn = jit(learn_bundled, donate_argnums=0)
        self.act = jit(lambda reals, *given: program.agent_at(reals).act(*given))


_calls = lru_cache(maxsize=64)(_Calls)


class Engine:
    """Fill `block`, acting with `act(actor, ..., noise[time], ...)`; then call `learn`."""

    def __init__(
        self, agent: Agent, program: Program, seed: int, head_start: HeadStart, task: Task
    ) -> None:
        self._agent, self._program = agent, program
        self._state, self.state_bytes = program.start(agent, seed, head_start, task)
        self._seed_words = entropy(seed, Stream.AGENT)
        self._in_numpy = agent.acts_in_numpy(program.task)
        calls = self._calls = _calls(program, self._in_numpy)
        self._blocks = self._steps = 0

        self._inbox_buffer = calls.inbox.copy_of(calls.blank_inbox)
        self.block, self._plan_buffer = calls.inbox.open(self._inbox_buffer)
        self._moment, self.noise, _ = calls.plan.open(self._plan_buffer)
        outbox = calls.outbox(self._state)
        self._outbox_buffer = outbox.allocate()
        _, self._metrics, self.actor = outbox.open(self._outbox_buffer)
        self.sound = True
        """False while it learns, and so after learning has diverged or been broken off."""
        self._plans: list[np.ndarray] = []
        self._take_up()

    def saved(self) -> Saved:
        return {"state": trees.saved(self._state), "blocks": self._blocks, "steps": self._steps}

    def load(self, saved: Saved) -> None:
        self._state = trees.restored(self._state, saved["state"])
        self._blocks, self._steps = saved["blocks"], saved["steps"]
        self._take_up()

    def set_agent(self, agent: Agent) -> None:
        """Go on with other real-valued settings."""
        self._agent, self._plans = agent, []
        self.act = self._next_block()

    def cut(self, which: np.ndarray) -> None:
        """Tell the agent that these environments' episodes were truncated after the last block."""
        self._state = self._program.change(
            self._state, self._moment.reals, lambda now, state: now.cut(state, which)
        )

    def learn(self, steps: int) -> dict[str, Any]:
        """Learn from `block`, which took the run to `steps`, and return the agent's metrics."""
        if steps != self._steps + self._program.block_steps:
            # Filler steps made the block short, so the plans counted on too many steps.
            ends = np.array([[self._steps], [steps]])
            self._moment.counts[:] = self._program.moments(self._agent, self._blocks, *ends).counts
            self._plans = []
        self.sound = False
        self._state, outbox, actor = self._calls.learn(self._state, self._inbox_buffer)
        outbox = np.asarray(outbox)
        if not outbox[0]:  # `finite`. The last sound actor stays in place.
            raise diverged(steps)
        self._outbox_buffer[:] = outbox
        self.actor = self.actor if self._in_numpy else actor
        self._blocks, self._steps = self._blocks + 1, steps
        self.act, self.sound = self._next_block(), True
        return {name: value.item() for name, value in self._metrics.items()}

    def _take_up(self) -> None:
        """Get ready to act from the state as it is."""
        actor = self._agent.actor(self._state)
        if self._in_numpy:
            jax.tree.map(np.copyto, self.actor, actor)
        else:
            self.actor = jax.tree.map(lambda leaf: leaf.copy(), actor)
        self._plans = []
        self.act = self._next_block()

    def _next_block(self) -> Callable[..., tuple[np.ndarray, Any]]:
        """Put the next plan in place, and return the function that acts under it."""
        program = self._program
        if not self._plans:
            count = max(1, min(_BLOCKS_DRAWN_AHEAD, 2**18 // len(self._plan_buffer)))
            moments = program.full_blocks(self._agent, self._blocks, self._steps, count)
            self._plans = list(np.asarray(self._calls.plans(self._seed_words, moments))[::-1])
        self._plan_buffer[:] = self._plans.pop()
        if self._in_numpy:
            return program.agent_at(self._moment.reals).act

        def act(*given: Any) -> tuple[np.ndarray, Any]:
            actions, carry = compiled(reals, *given)
            return np.asarray(actions), carry

        compiled, reals = self._calls.act, jax.device_put(self._moment.reals.copy())
        return act
