"""The compiled runner: acting, stepping and learning in one JAX program."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from tdlearn.agents.base import Agent
from tdlearn.arrays import Array
from tdlearn.checkpoints import Saved
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.episodes import Episodes
from tdlearn.policies.base import Policy
from tdlearn.runners import compiling, faults, trees
from tdlearn.runners.base import HeadStart, Stretch
from tdlearn.runners.block_loop import Trace
from tdlearn.runners.episodes import EpisodeCounter
from tdlearn.runners.program import Moment, diverged
from tdlearn.seeds import Stream, entropy
from tdlearn.spaces.task import Task

_NO_LIMIT = 2**31 - 1


class Played(NamedTuple):
    trace: Trace
    actor: Any
    finite: Array


class CompiledRunner:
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
        self.loop = compiling.block_loop(agent, task, env, head_start)
        self._agent, self._program = agent, self.loop.program
        self._limit = np.int32(min(limit or _NO_LIMIT, _NO_LIMIT))
        self.seeds = np.stack([entropy(seed, Stream.AGENT), entropy(seed, Stream.ENVIRONMENT)])
        state, self.state_bytes = self._program.start(agent, seed, head_start, self._program.task)
        self._hold((state, compiling.first_world(self.loop, self.seeds[1])))
        self._actor = jax.tree.map(np.array, agent.actor(state))
        self._episodes = EpisodeCounter(task.num_envs)
        self.block_steps, self.steps, self._sound = self._program.block_steps, 0, True

    @property
    def policy(self) -> Policy:
        return self._program.policy(self._agent, self._actor, self.steps, self._program.task)

    def advance(self, blocks: int) -> Stretch:
        self._sound, call = False, compiling.run_blocks(self.loop)
        standing, played = self.play(
            call, self.standing(), self.seeds, self.moments(blocks), blocks
        )
        self._hold(standing)
        return self.take(played)

    def moments(self, blocks: int) -> Moment:
        """The moments of the next `blocks`, and of as many more as fill the last call."""
        most = compiling.blocks_a_call(self.loop)
        return self._program.full_blocks(
            self._agent, self.steps // self.block_steps, self.steps, -(-blocks // most) * most
        )

    def play(
        self, call: Callable[..., Any], standing: Any, seeds: Array, moments: Moment, blocks: int
    ) -> tuple[Any, Played]:
        """Run `blocks` more. `standing`, `seeds` and `moments.reals` may have an axis of seeds."""
        most, axis = compiling.blocks_a_call(self.loop), seeds.ndim - 2
        # Calls return at once, so the next is queued while the last one runs.
        pieces = []
        for start in range(0, blocks, most):
            some = Moment(*(part[..., start : start + most, :] for part in moments))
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
        ended, terminated = trace.endings > 0, trace.endings > 1
        totals = self._episodes.count(trace.reward, ended, terminated, np.ones_like(ended))
        return Stretch(steps, Episodes(*totals.T), trace.metrics)

    def set_discount(self, discount: float) -> None:
        self._agent = self._agent.with_values({"discount": discount})

    def leftover(self) -> None:
        return None

    def saved(self) -> Saved | None:
        if not self._sound:
            return None
        counts = {"steps": self.steps, "unfinished": self._episodes.unfinished}
        return {"standing": trees.saved(self.standing())} | counts

    def load(self, saved: Saved) -> None:
        self._hold(standing := trees.restored(self.standing(), saved["standing"]))
        self._actor = jax.tree.map(np.array, self._agent.actor(standing[0]))
        self.steps, self._episodes.unfinished = saved["steps"], saved["unfinished"]

    def _hold(self, standing: Any) -> None:
        self.standing: Callable[[], Any] = lambda: standing
        """Gives the agent's state and the `World`."""
