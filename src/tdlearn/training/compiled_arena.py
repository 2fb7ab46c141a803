"""Playing whole episodes of a `JaxEnv` in one compiled call, for the snapshots of a long run."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.agents.exploring import action_noise
from tdlearn.arrays import Array
from tdlearn.environments.jax_batch import JaxBatch, batched, start_episodes, step_episodes
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.policies.base import Policy
from tdlearn.policies.q_policy import QPolicy
from tdlearn.policies.squashed import SquashedPolicy
from tdlearn.policies.stochastic import StochasticPolicy
from tdlearn.runners.program import compiler_options, key_from
from tdlearn.seeds import Stream, entropy
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.task import Task
from tdlearn.training.scores import Evaluation

# Where each kind of policy keeps its actor. A subclass might act in some other way.
_ACTORS = {QPolicy: "q", StochasticPolicy: "model", SquashedPolicy: "model"}


class _Episodes(NamedTuple):
    world: Any
    seen: tuple[Observation, Array | None]
    playing: Array
    returns: Array
    lengths: Array
    terminated: Array
    sound: Array


class CompiledArena:
    """Plays the episodes that `Arena` would, `size` at a time."""

    def __init__(self, env: JaxEnv, size: int, limit: int | None) -> None:
        self._env, self._size, self._limit = batched(env), size, limit

    def play(
        self, policy: Policy, seeds: Sequence[int], cap: int, sample: bool
    ) -> Evaluation | None:
        """None if it cannot play this policy, or met a fault that `Arena` must explain."""
        if type(policy) not in _ACTORS or policy.task.masked > policy.task.mask_in_observation:
            return None
        call, actor = _compiled(self._env, policy.task), getattr(policy, _ACTORS[type(policy)])
        longest, waves = np.int32(min(cap, self._limit or cap, 2**31 - 1)), []
        for start in range(0, len(seeds), self._size):
            some = np.array(seeds[start : start + self._size])
            words = entropy(seeds[start], Stream.AGENT)
            given = np.resize(some, self._size), len(some), longest, words, sample
            outcome = (np.asarray(part)[: len(some)] for part in call(actor, *given))
            returns, lengths, terminated, sound = outcome
            if not (sound.all() and np.isfinite(returns).all()):
                return None
            cut, infos = (lengths == cap) & ~terminated, [{}] * len(some)  # type: ignore[var-annotated]
            waves.append(Evaluation(returns.astype(float), lengths.astype(int), infos, cut, some))
        return Evaluation.joined(waves)


@lru_cache
def _compiled(env: JaxBatch, task: Task) -> Any:
    return jax.jit(partial(_play, env, task), compiler_options=compiler_options(task))


def _play(
    env: JaxBatch,
    task: Task,
    actor: Any,
    seeds: Array,
    count: Array,
    longest: Array,
    words: Array,
    sample: Array,
) -> tuple[Array, ...]:
    def step(now: _Episodes) -> _Episodes:
        observation, mask = now.seen
        sound = task.observations.usable(observation.vector).all(axis=-1)
        sound &= True if mask is None else task.actions.can_act(mask)
        key = jax.random.fold_in(key_from(words), now.lengths.max())
        noise = jnp.where(sample, action_noise(key, seeds.shape, task.actions), 0)
        action = task.actions.to_env(actor.act(observation, mask, noise))
        world, (raw, reward, terminated, truncated) = step_episodes(env, now.world, action)
        lengths = now.lengths + now.playing
        return _Episodes(
            world,
            task.read(raw, jnp),
            now.playing & ~(terminated | truncated) & (lengths < longest),
            now.returns + jnp.where(now.playing, reward, 0),
            lengths,
            now.terminated | (now.playing & terminated),
            now.sound & (sound | ~now.playing),
        )

    playing, zeros = jnp.arange(len(seeds)) < count, jnp.zeros(len(seeds), jnp.float32)
    world, raw = start_episodes(env, seeds)
    counts = zeros, zeros.astype(jnp.int32), zeros > 0, playing
    first = _Episodes(world, task.read(raw, jnp), playing, *counts)
    return jax.lax.while_loop(lambda now: now.playing.any(), step, first)[3:]
