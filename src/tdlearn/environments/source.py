"""Whatever the user passed as `env`, understood."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
from gymnasium.vector import VectorEnv

from tdlearn.environments import naming
from tdlearn.environments.atari import Atari, AtariGames
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.environments.model_env import ModelEnv
from tdlearn.environments.naming import NamedEnv
from tdlearn.environments.pool import Copies, Pool
from tdlearn.environments.remembering import RememberingJaxEnv, RememberingPool
from tdlearn.environments.vector import Vector
from tdlearn.errors import EnvError, SettingError
from tdlearn.spaces.labels import Labels
from tdlearn.spaces.masks import MASK_KEY
from tdlearn.spaces.window import Window

_ENV_TYPES = (gym.Env, VectorEnv, JaxEnv)


class Source:
    """Gives out pools of an environment, and on leaving closes the environments that it made.

    With `memory`, their observations are windows of that many steps.
    """

    def __init__(
        self, env: Any, max_episode_steps: int | None = None, memory: int | None = None
    ) -> None:
        self.given = env
        self._own_limit, self.memory = max_episode_steps, memory
        self._cleanup = contextlib.ExitStack()
        self._made: list[Any] = []
        self._make = _maker(env, max_episode_steps)
        first = env if self._make is None else self._another()
        self.is_model = _is_model(first)
        """Whether the user gave a `td.MDP`, and not an environment made of one."""
        if _is_model(first):
            self._make = functools.partial(first.to_env, max_episode_steps)
            first = self._another()
        _check_kind(first)
        self.first = first
        self._spare = [first]

        prefix = "single_" if isinstance(first, VectorEnv) else ""
        self.observation_space: gym.Space[Any] = _space(first, f"{prefix}observation_space")
        self.action_space: gym.Space[Any] = _space(first, f"{prefix}action_space")
        self._plain_space = self.observation_space
        self.discount: float | None = self.model and self.model.discount
        self.labels: Labels | None = self.model and self.model.labels
        """The names of a model's states and actions, also where observations are windows."""
        self.window = Window(self.observation_space, self.action_space, memory) if memory else None
        self.observation_space = self.window.space if self.window else self.observation_space
        declared = first if isinstance(first, JaxEnv | ModelEnv | Atari) else first.spec
        self.limit: int | None = max_episode_steps or getattr(declared, "max_episode_steps", None)
        """The time limit, where it is known."""
        self.imposed_limit = self.limit if isinstance(first, JaxEnv) else max_episode_steps
        """A limit that the environment may not keep by itself."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def label(self) -> str:
        name = self.given.name if isinstance(self.given, NamedEnv) else self.given
        return name if isinstance(name, str) else type(self.model or self.first).__name__

    @property
    def model(self) -> Any:
        """The `td.MDP` that the environment samples, if it is one."""
        base = getattr(self.first, "unwrapped", None)
        if not isinstance(base, ModelEnv):
            return None
        same_observations = base.observation_space == self.observation_space
        return base.mdp if same_observations and base.action_space == self.action_space else None

    @property
    def is_id(self) -> bool:
        return isinstance(self.given, str) and not naming.is_file_reference(self.given)

    @property
    def is_light(self) -> bool:
        """Whether a copy is known to cost next to nothing."""
        return self.is_model or self._is_classic

    @property
    def copyable(self) -> bool:
        """Whether there can be more than the one environment."""
        return self._make is not None or isinstance(self.first, JaxEnv)

    @property
    def fits_workers(self) -> bool:
        return self._make is not None and not isinstance(self.first, VectorEnv)

    def fresh(self) -> Any:
        """An environment that nothing has reset yet, or None if the user gave the only one."""
        return None if self._make is None else self._another()

    def gives_masks(self) -> bool:
        """Whether masks come beside the observations. This resets the environment."""
        if isinstance(self.first, JaxEnv):
            return False
        return MASK_KEY in self.first.reset()[1] or hasattr(self.first.unwrapped, "action_masks")

    def shares_object_with(self, other: "Source") -> bool:
        stateful = not isinstance(self.first, JaxEnv) and not isinstance(other.first, JaxEnv)
        return stateful and self.first.unwrapped is other.first.unwrapped

    def jax_env(self) -> JaxEnv | None:
        """The environment itself if it is written in JAX, or else its twin if it has one."""
        env = self._plain_jax_env()
        return RememberingJaxEnv(env, self.window) if env and self.window else env

    @property
    def _is_classic(self) -> bool:
        module = type(self.first.unwrapped).__module__ if self.is_id else ""
        return module.startswith("gymnasium.envs.classic_control")

    def _plain_jax_env(self) -> JaxEnv | None:
        if isinstance(self.first, JaxEnv):
            return self.first
        if self._is_classic:
            from tdlearn.environments.twins import twin_of

            return twin_of(self.given)
        return None

    def size(self, wanted: int | None, default: int) -> int:
        """How many environments to step together, given the user's `num_envs`."""
        if isinstance(self.first, VectorEnv):
            fixed = self.first.num_envs
        elif not self.copyable:
            fixed = 1
        else:
            return wanted or default
        if wanted not in (None, fixed):
            raise SettingError(
                f"num_envs is {wanted}, but {self.label} is an object that holds {fixed}. Leave "
                "num_envs out, or pass a class or function that makes a single environment."
            )
        return fixed

    def pool(self, size: int, workers: int = 1) -> Pool:
        """`size` environments that no earlier pool has."""
        return self._remembering(self._plain_pool(size, workers))

    def _plain_pool(self, size: int, workers: int) -> Pool:
        pool: Pool
        if isinstance(self.first, JaxEnv):
            from tdlearn.environments.jax_batch import JaxPool

            return JaxPool(self.first, size)
        if workers > 1:
            if self._make is None or not self.fits_workers:
                raise SettingError(
                    f"workers={workers} needs to make its own copies of {self.label}. Pass an id, "
                    "or a class or function that makes a single environment."
                )
            from tdlearn.environments.workers import Workers

            make = self._make
            if isinstance(self.given, str | NamedEnv) and not self.is_model:
                make = functools.partial(naming.portable(self.given).make, self._own_limit)
            pool = Workers(make, size, self._plain_space, self._own_limit, workers, self.given)
        elif isinstance(self.first, VectorEnv):
            pool = Vector(self._take(), self._own_limit)
        else:
            pool = Copies(self._take, size, self._plain_space, self._own_limit)
        self._cleanup.callback(pool.close)
        return pool

    def stepped_pool(self, size: int, workers: int) -> Pool:
        """Like `pool`, but for training, where episodes restart by themselves."""
        if isinstance(self.first, Atari) and self.copyable:
            return self._remembering(AtariGames(self.first, size, self._own_limit))
        if not isinstance(self.first, JaxEnv):
            return self.pool(size, workers)
        from tdlearn.environments.jax_batch import AsGymnasium

        make = functools.partial(AsGymnasium, self.first)
        return self._remembering(Copies(make, size, self._plain_space, self.limit))

    def _remembering(self, pool: Pool) -> Pool:
        return RememberingPool(pool, self.window) if self.window else pool

    def _take(self) -> Any:
        return self._spare.pop() if self._spare else self._another()

    def _another(self) -> Any:
        assert self._make is not None
        env = self._make()
        if isinstance(env, gym.Env | VectorEnv):
            if any(env.unwrapped is earlier.unwrapped for earlier in self._made):
                raise EnvError(
                    "The function that makes the environment returned the same object twice. "
                    "Build a new one in each call, or pass the object itself."
                )
            self._made.append(env)
            self._cleanup.callback(env.close)
        return env


def _maker(env: Any, limit: int | None) -> Callable[[], Any] | None:
    """A function that makes the environment, or None if `env` is a lone object."""
    if isinstance(env, str):
        env = naming.env(env)
    if isinstance(env, NamedEnv):
        return functools.partial(env.make, limit)
    if isinstance(env, _ENV_TYPES) or not callable(env):
        return None
    naming.check_arguments(getattr(env, "__name__", repr(env)), env, {})
    return env


def _is_model(env: Any) -> bool:
    return hasattr(env, "to_env")  # Not isinstance, since importing td.MDP imports Numba.


def _check_kind(env: Any) -> None:
    if isinstance(env, _ENV_TYPES):
        return
    if hasattr(env, "step_async"):
        raise EnvError(
            f"{type(env).__name__} looks like a Stable-Baselines3 VecEnv. Pass the id or the "
            "function that makes one environment, with num_envs, or a Gymnasium vector environment."
        )
    raise EnvError(
        f"{env!r} is not an environment. Pass a Gymnasium id, a td.env(...), a gymnasium.Env, a "
        "Gymnasium vector environment, a td.JaxEnv, a td.MDP, or a function that makes one."
    )


def _space(env: Any, name: str) -> gym.Space[Any]:
    space = getattr(env, name, None)
    if not isinstance(space, gym.Space):
        raise EnvError(
            f"{type(env).__name__}.{name} must be a Gymnasium space, but it is {space!r}."
        )
    return space
