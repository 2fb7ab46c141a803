"""Many copies of a `JaxEnv` at once."""

import copy
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from tdlearn.arrays import Array
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.environments.pool import Pool, Seen, Step
from tdlearn.environments.twins import TWINS
from tdlearn.errors import EnvError
from tdlearn.identity import fingerprint
from tdlearn.spaces import nesting

_CONTRACT = (
    "reset(key) must return (state, observation), and step(state, action, key) must return (state, "
    "observation, reward, terminated, truncated), with a state of the same shape and scalars for "
    "the last three. Both are traced by JAX, so use jnp.where in place of `if`."
)


class JaxBatch:
    """A `JaxEnv` with its functions checked and batched.

    Two of these are equal when they compute the same thing. So compiled programs serve a new
    instance of an environment, and never serve one whose attributes have changed.
    """

    def __init__(self, env: JaxEnv) -> None:
        # Tracing may come later, by when the user may have changed the attributes of theirs.
        self.env = env = copy.copy(env)
        key = jax.eval_shape(jax.random.key, 0)
        action = nesting.build(env.action_space, _example)
        try:
            fresh, _ = jax.eval_shape(lambda key: env.reset(key), key)
            stepped = jax.eval_shape(lambda *given: self._first_step(*given), action, key)[0]
            self._state_types = jax.tree.map(_common_type, fresh, stepped)
        except (TypeError, ValueError, jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise EnvError(f"{type(env).__name__} failed: {error}\n{_CONTRACT}") from error
        # JAX caches traces by function, hence a new function for each one here.
        whole = jax.jit(lambda action, key: (env.reset(key), self._first_step(action, key)))
        traced = whole.trace(action, key)
        text = traced.lower().as_text()
        # The text leaves out large arrays, and whatever a callback does in Python.
        called_back = env if "callback" in text else None
        self._fingerprint = fingerprint(text, list(_constants(traced.jaxpr)), called_back)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, JaxBatch)
            and type(self.env) is type(other.env)
            and self._fingerprint == other._fingerprint
        )

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def reset(self, keys: Array) -> tuple[Any, Any]:
        state, observation = jax.vmap(self.env.reset)(keys)
        return self._settled(state), observation

    def step(self, state: Any, actions: Any, keys: Array) -> tuple[Any, Any, Array, Array, Array]:
        state, *rest = jax.vmap(self._step)(state, actions, keys)
        return self._settled(state), *rest

    def _first_step(self, action: Any, key: Array) -> tuple[Any, Any, Array, Array, Array]:
        return self._step(jax.tree.map(jnp.asarray, self.env.reset(key)[0]), action, key)

    def _step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Array, Array, Array]:
        state, observation, reward, terminated, truncated = self.env.step(state, action, key)
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        terminated, truncated = (jnp.asarray(x, bool).reshape(()) for x in (terminated, truncated))
        return state, observation, reward, terminated, truncated

    def _settled(self, state: Any) -> Any:
        def settle(part: Array, dtype: Any) -> Array:
            return part if dtype is _KEY else part.astype(dtype)

        return jax.tree.map(settle, state, self._state_types)


_KEY = object()


def _constants(part: Any) -> Iterator[Any]:
    """The arrays in a traced program, and in the programs that it calls."""
    if isinstance(part, list | tuple):
        for item in part:
            yield from _constants(item)
    elif hasattr(part, "eqns"):
        yield from getattr(part, "consts", ())
        program = getattr(part, "jaxpr", part)
        used = [variable for equation in program.eqns for variable in equation.invars]
        yield from (v.val for v in [*used, *program.outvars] if np.ndim(getattr(v, "val", 0)))
        yield from _constants([list(equation.params.values()) for equation in program.eqns])


def _common_type(fresh: Any, stepped: Any) -> Any:
    """One type for a part of the state, as a reset may give 0 where a step gives 0.5."""
    if fresh.shape != stepped.shape:
        raise ValueError(f"a part of the state changed shape from {fresh.shape} to {stepped.shape}")
    if jnp.issubdtype(fresh.dtype, jax.dtypes.prng_key):
        return _KEY
    return jnp.result_type(fresh.dtype, stepped.dtype)


def _example(leaf: nesting.Leaf) -> Array:
    return np.zeros(leaf.space.shape, jax.dtypes.canonicalize_dtype(leaf.space.dtype))


def batched(env: JaxEnv) -> JaxBatch:
    # Twins never change, so they are traced once.
    name = next((name for name, twin in TWINS.items() if twin is env), None)
    return JaxBatch(env) if name is None else _batched_twin(name)


@lru_cache
def _batched_twin(name: str) -> JaxBatch:
    return JaxBatch(TWINS[name])


@jax.jit(static_argnums=0)
def start_episodes(batch: JaxBatch, seeds: Array) -> tuple[Any, Any]:
    keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed)))(seeds)
    state, observation = batch.reset(keys[:, 0])
    return (state, keys[:, 1]), observation


@jax.jit(static_argnums=0)
def step_episodes(batch: JaxBatch, world: tuple[Any, Array], actions: Any) -> tuple[Any, list[Any]]:
    keys = jax.vmap(jax.random.split)(world[1])
    state, *outcome = batch.step(world[0], actions, keys[:, 0])
    return (state, keys[:, 1]), outcome


class JaxPool(Pool):
    """Steps a `JaxEnv` from Python, so that any policy or plain function can be scored on it."""

    def __init__(self, env: JaxEnv, size: int) -> None:
        self.size = size
        self._batch = batched(env)
        self._stack_actions = nesting.stacker(env.action_space, "action")
        self._world: Any = None

    def reset(self, seeds: Sequence[int]) -> Seen:
        self._world, observations = start_episodes(
            self._batch, np.resize(np.array(seeds), self.size)
        )
        return Seen(self._to_numpy(observations, slice(len(seeds))), None)

    def step(self, actions: Any, playing: Sequence[int] | None = None) -> Step:
        if playing is None:
            raise ValueError("A JaxPool only plays single episodes. Training is compiled.")
        filled = [actions[0]] * self.size
        for index, action in zip(playing, actions, strict=True):
            filled[index] = action
        self._world, outcome = step_episodes(self._batch, self._world, self._stack_actions(filled))
        rows = np.array(playing)
        seen = Seen(self._to_numpy(outcome[0], rows), None)
        rewards, terminated, truncated = (np.asarray(part)[rows] for part in outcome[1:])
        return Step(seen, rewards, terminated, truncated, seen, [{} for _ in playing])

    def _to_numpy(self, observations: Any, rows: Any) -> Any:
        space = self._batch.env.observation_space
        return nesting.build(space, lambda leaf: np.asarray(leaf.of(observations))[rows])


class AsGymnasium(gym.Env[Any, Any]):
    """One copy of a `JaxEnv`, for agents that are not compiled by JAX."""

    def __init__(self, env: JaxEnv) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._pool = JaxPool(env, 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seen = self._pool.reset([int(self.np_random.integers(2**31))])
        return seen.row(self.observation_space, 0)[0], {}

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        step = self._pool.step([action], [0])
        observation, _ = step.reached.row(self.observation_space, 0)
        return observation, step.rewards[0], step.terminated[0], step.truncated[0], {}
