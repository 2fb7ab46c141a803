"""What a run was trained on, so that it is never resumed on another problem.

Code may be mended between launches, but data may not change.
"""

import functools
import inspect
import os
import time
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from tdlearn import identity, spelling
from tdlearn.checkpoints import Saved
from tdlearn.environments import naming
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.environments.source import Source
from tdlearn.errors import SettingError
from tdlearn.policies.loading import POLICY_FILE
from tdlearn.spaces.description import describe

_SMALLEST_TABLE = 16  # In an object that has been stepped, anything smaller may be its state.
_DAY = 86_400

Digests = dict[str, str]


class Problem:
    """Digests of a run's data by name. Build it before any environment is reset.

    What the user passed must be the same at each launch. So must the numbers and tables that an
    environment holds, such as prices that it read from a file, unless its code has changed.
    """

    def __init__(self, agent: Any, sources: dict[str, Source], inputs: dict[str, Any]) -> None:
        self._sources = sources
        objects = {k: v for k, v in agent.settings().items() if not spelling.is_spelled(v)}
        fixed = objects | {name: contents_of(given) for name, given in inputs.items()}
        self._fixed = _digests({name: value for name, value in fixed.items() if value is not None})
        self._code = identity.code_fingerprint([_code_of(source) for source in sources.values()])
        self._passed, self._held = self._look(fresh=False, at_launch=True)

    def saved(self) -> Saved:
        # Whatever has changed since the launch is state, and not data.
        passed, held = self._look(fresh=False)
        self._passed, self._held = _agreed(self._passed, passed), _agreed(self._held, held)
        classes = {role: _class_names(source)[0] for role, source in self._sources.items()}
        passed = self._fixed | self._passed
        return {"code": self._code, "classes": classes, "passed": passed, "held": self._held}

    def check(self, earlier: Saved, folder: Path) -> None:
        """Raise unless this is the problem that `earlier` describes."""
        then = earlier["passed"] | (earlier["held"] if earlier["code"] == self._code else {})
        now = self._fixed | self._passed | self._held
        if changed := [name for name in then if now.get(name, then[name]) != then[name]]:
            # What differs between two new copies, such as the time of day, is no data either.
            passed, held = self._look(fresh=True)
            again = self._fixed | passed | held
            changed = [name for name in changed if again.get(name) == now[name]]
        for role, source in self._sources.items():
            if earlier["classes"].get(role) not in (None, *_class_names(source)):
                changed.append(f"{role}'s class")
        if changed:
            raise SettingError(
                f"{folder} was started on another problem. These have changed: "
                f"{', '.join(changed)}. Give the same data, or start afresh elsewhere, with "
                "start_from= to keep the weights. If the change is harmless, go on with "
                'resume="force" or `tdlearn resume --force`.'
            )

    def _look(self, fresh: bool, at_launch: bool = False) -> tuple[Digests, Digests]:
        passed: dict[str, Any] = {}
        held: dict[str, Any] = {}
        for role, source in self._sources.items():
            env = (fresh and source.fresh()) or source.first
            passed |= {f"{role}'s {name}": x for name, x in passed_data(source, env).items()}
            least = _SMALLEST_TABLE if at_launch and _has_been_reset(source) else 0
            held |= {f"{role}'s {name}": x for name, x in held_data(source, env, least).items()}
        return _digests(passed), _digests(held)


def contents_of(given: Any) -> Any:
    """A log or a policy as it is, or the bytes of its file, or None if that is missing."""
    if not isinstance(given, str | os.PathLike):
        return given
    path = Path(given, POLICY_FILE) if Path(given).is_dir() else Path(given)
    return path.read_bytes() if path.exists() else None


def passed_data(source: Source, env: Any) -> dict[str, Any]:
    """An environment's spaces, time limit, model and arguments."""
    spaces = source.observation_space, source.action_space
    data = {"spaces": list(map(describe, spaces)), "time limit": source.limit}
    given, layers = source.given, _layers(env)
    if isinstance(given, functools.partial):
        arguments = {str(i): x for i, x in enumerate(given.args, start=1)} | given.keywords
    else:
        arguments = given.arguments if isinstance(given, naming.NamedEnv) else {}
    if spec := getattr(layers[0], "spec", None):
        arguments = spec.kwargs | arguments
    if source.labels:
        data["model"] = layers[-1].mdp
    for layer in filter(_is_own, layers):
        parameters = inspect.signature(type(layer).__init__).parameters
        kept = {k: v for k, v in _attributes(layer).items() if k.lstrip("_") in parameters}
        data |= {f"attribute {name}": value for name, value in kept.items() if value is not None}
    return data | {f"argument {k}": v for k, v in arguments.items() if k != "render_mode"}


def held_data(source: Source, env: Any, least_size: int = 0) -> dict[str, Any]:
    """The real numbers and tables in an environment, in its classes, and in their globals.

    Its own attributes count only if they have `least_size` entries.
    """
    data = {f"global {k}": v for k, v in identity.global_data(_code_of(source)).items()}
    for layer in _layers(env):
        kinds = [kind for kind in type(layer).__mro__[::-1] if _is_users_class(kind)]
        found = {name: value for kind in kinds for name, value in vars(kind).items()}
        found = {name: value for name, value in found.items() if _is_data(value)}
        if _is_own(layer) or isinstance(layer, gym.Wrapper):
            found |= {
                name: value
                for name, value in _attributes(layer).items()
                if isinstance(value, types.FunctionType) or _is_data(value)
                if _size(value) >= least_size
            }
        data |= {f"{type(layer).__name__}.{name}": value for name, value in found.items()}
    return data


def _layers(env: Any) -> list[Any]:
    """An environment's wrappers, and then itself. A list of copies stands for its first."""
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        return [env, *_layers(env.env)]
    return [env, *_layers(env.envs[0])] if isinstance(env, gym.vector.SyncVectorEnv) else [env]


def _attributes(layer: Any) -> dict[str, Any]:
    ours = gym.Env, gym.Space, gym.vector.VectorEnv, JaxEnv
    named = getattr(layer, "__dict__", {}).items()
    return {k: v for k, v in named if not isinstance(v, ours) and k.lstrip("_") != "render_mode"}


def _has_been_reset(source: Source) -> bool:
    """Whether the user gave one object and has played it. Gymnasium seeds it on its first reset."""
    return (
        not source.copyable and getattr(_layers(source.first)[-1], "_np_random", None) is not None
    )


def _is_own(layer: Any) -> bool:
    """Gymnasium's and tdlearn's environments are settled by their arguments."""
    return type(layer).__module__.partition(".")[0] not in ("gymnasium", "tdlearn")


def _is_users_class(kind: type) -> bool:
    return identity.is_users(inspect.getmodule(kind))


def _code_of(source: Source) -> list[Any]:
    given = source.given
    maker = naming.env(given) if isinstance(given, str) else given if callable(given) else None
    return [maker, *map(type, _layers(source.first))]


def _class_names(source: Source) -> list[str]:
    return [kind.__name__ for kind in type(_layers(source.first)[-1]).__mro__]


def _is_data(value: Any, depth: int = 0) -> bool:
    """Whether a value is a real number or a table, and not something that each launch has anew.

    So a process id, a list of folders and the time of the launch are not data.
    """
    if isinstance(value, Mapping | list | tuple):
        items = list(value.values() if isinstance(value, Mapping) else value)
        return bool(items) and all(_is_data(item, depth + 1) for item in items)
    if isinstance(value, float):
        return depth > 0 or not abs(value - time.time()) < _DAY
    if isinstance(value, int | str):
        return depth > (1 if isinstance(value, str) else 0)
    return hasattr(type(value), "__array__")


def _size(value: Any) -> int:
    return getattr(value, "size", None) or (len(value) if hasattr(value, "__len__") else 1)


def _digests(values: dict[str, Any]) -> Digests:
    return {name: identity.data_fingerprint(value) for name, value in values.items()}


def _agreed(first: Digests, second: Digests) -> Digests:
    return {name: digest for name, digest in first.items() if second.get(name) == digest}
