"""Environments that are named by a Gymnasium id or by `file.py:name`."""

import hashlib
import importlib.util
import inspect
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym

from tdlearn import checks
from tdlearn.environments import atari
from tdlearn.errors import EnvError, suggestion


@dataclass(frozen=True)
class NamedEnv:
    """A recipe for an environment, in a form that a config can record. Call it to make one."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    def __call__(self) -> Any:
        return self.make()

    def make(self, max_episode_steps: int | None = None) -> Any:
        """A new environment. `max_episode_steps` replaces the time limit that an id comes with."""
        if atari.is_atari(self.name):
            return atari.Atari(self.name, self.arguments)
        if not is_file_reference(self.name):
            limit = {} if max_episode_steps is None else {"max_episode_steps": max_episode_steps}
            return _make_registered(self.name, self.arguments | limit)
        found = self.find()
        if callable(found):
            check_arguments(self.name, found, self.arguments)
            return found(**self.arguments)
        if self.arguments:
            raise EnvError(f"{self.name} is not a class or function, so it takes no arguments.")
        return found

    def find(self) -> Any:
        return find_in_file(self.name)

    def identity_parts(self) -> Any:
        """What the name stands for in this process, wherever its file lies."""
        meaning = self.find() if is_file_reference(self.name) else registration(self.name)
        return self.name.rpartition(":")[2], self.arguments, meaning


@dataclass(frozen=True)
class FoundEnv(NamedEnv):
    """One that carries what its file defines, to a machine that does not have the file."""

    found: Any = None

    def find(self) -> Any:
        return self.found


def env(name: str, /, **arguments: Any) -> NamedEnv:
    """Name an environment and its arguments: `td.env("battery.py:Battery", year=2024)`.

    `name` is a Gymnasium id, or a Python file and a class or function in it.
    """
    if not isinstance(name, str):
        raise EnvError(
            f'td.env takes a Gymnasium id or "file.py:name", not {name!r}. '
            "To give a class its arguments, use functools.partial."
        )
    if is_file_reference(name):
        file, _, attribute = name.rpartition(":")
        name = f"{Path(file).expanduser().resolve()}:{attribute}"
    elif name.endswith(".py"):
        raise EnvError(f'Say which class or function in {name} to use, as "{name}:Name".')
    name = atari.standard_id(name)
    return NamedEnv(name, atari.protocol(name, arguments) if atari.is_atari(name) else arguments)


def portable(given: Any) -> Any:
    """An environment in a form that needs no file of the user's to be made."""
    named = env(given) if isinstance(given, str) else given
    if isinstance(named, NamedEnv) and is_file_reference(named.name):
        return FoundEnv(named.name, named.arguments, named.find())
    return named


def spec_of(name: str) -> Any:
    """The registered spec that `gymnasium.make(name)` would use, or None."""
    name = name.rpartition(":")[2]
    versions = [spec for id_, spec in gym.registry.items() if id_.rpartition("-v")[0] == name]
    return gym.registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)


def registration(name: str) -> Any:
    """What an id has been registered as, with the user's own class or function where it has one."""
    spec = None if atari.is_atari(name) else spec_of(name)
    return spec and (maker_of(spec), spec.kwargs, spec.max_episode_steps, spec.additional_wrappers)


def maker_of(spec: Any) -> Any:
    """The class or function behind a spec. For Gymnasium's and ale-py's own, only its name."""
    maker = spec.entry_point
    if not isinstance(maker, str) or maker.startswith(("gymnasium.", "ale_py.")):
        return maker
    return gym.envs.registration.load_env_creator(maker)


def is_file_reference(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py")


def find_in_file(reference: str) -> Any:
    """Run the file in `file.py:name` as a module, once for each version of it, and get `name`."""
    file, _, attribute = reference.rpartition(":")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        nearby = (other.name for other in path.parent.glob("*.py"))
        raise EnvError(f"There is no file {path}.{suggestion(path.name, nearby)}")
    source = path.read_bytes()
    module_name = "_tdlearn_user_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if module_name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # The file may import its neighbours.
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec is not None
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            # Python's bytecode cache would miss an edit made within the same second.
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[module_name]
            raise
    names = vars(sys.modules[module_name])
    if attribute not in names:
        raise EnvError(f"{path} defines no {attribute!r}.{suggestion(attribute, names)}")
    return names[attribute]


def check_arguments(label: str, make: Any, arguments: dict[str, Any]) -> None:
    """Raise unless `make(**arguments)` fits the signature of `make`."""
    try:
        signature = inspect.signature(make)
    except ValueError:
        return  # Compiled classes may have no signature.
    parameters = signature.parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        checks.known_names(label, arguments, list(parameters))
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise EnvError(
            f"Cannot make {label}: {error}. Arguments go in td.env(name, key=value), or in "
            "--env-set key=value."
        ) from error


def _make_registered(name: str, arguments: dict[str, Any]) -> gym.Env[Any, Any]:
    try:
        made = gym.make(name, **{"disable_env_checker": True} | arguments)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise EnvError(f"{name} needs a package that is not installed: {error}") from error
    except gym.error.Error as error:
        hint = "" if "Did you mean" in str(error) else suggestion(name, gym.registry)
        raise EnvError(
            f'Cannot make the environment {name!r}: {error}{hint} Use a Gymnasium id, or "file.py:'
            'name" for your own.'
        ) from error
    except TypeError as error:
        if not arguments or name not in gym.registry:
            raise
        maker: Any = gym.spec(name).entry_point
        maker = gym.envs.registration.load_env_creator(maker) if isinstance(maker, str) else maker
        own = arguments.keys() - inspect.signature(gym.make).parameters.keys()
        check_arguments(name, maker, gym.spec(name).kwargs | {key: arguments[key] for key in own})
        raise EnvError(f"Cannot make {name} with {arguments}: {error}") from error
    atari.refuse_raw(name, made)
    return made
