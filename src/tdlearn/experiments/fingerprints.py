"""A digest of settings and of the user's own code, so that no stale run is ever reused."""

import functools
import hashlib
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tdlearn.environments import naming
from tdlearn.spaces.description import describe

_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)
_PLAIN = (
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    np.generic,
    np.dtype,
    Path,
    type(...),
)
_BOOKKEEPING = {
    "__module__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__annotations__",
    "_abc_impl",
    "__slotnames__",
    "__orig_bases__",
    "__parameters__",
    "__static_attributes__",
}


def fingerprint(*things: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(things, {}):
        digest.update(
            hashlib.sha256(
                piece if isinstance(piece, bytes) else piece.encode(errors="replace")
            ).digest()
        )
    return digest.hexdigest()[:12]


def is_users(module: Any) -> bool:
    """Whether a module is the user's own script, notebook or file, and not an installed one."""
    file = getattr(module, "__file__", None)
    if file is None:
        return module is None or module.__name__ == "__main__"
    return not file.startswith(_INSTALLED) and "site-packages" not in file


def _pieces(thing: Any, seen: dict[int, Any]) -> Iterator[str | bytes]:
    if isinstance(thing, _PLAIN):
        yield repr(thing)
    elif isinstance(thing, list | tuple):
        yield f"{len(thing)} items"
        for item in thing:
            yield from _pieces(item, seen)
    elif isinstance(thing, frozenset):  # Python shares equal ones as it sees fit.
        yield from _pieces(_parts(thing), seen)
    elif id(thing) in seen:
        yield f"again {seen[id(thing)][0]}"
    else:
        seen[id(thing)] = len(seen), thing  # Held, so that its id is not used again.
        yield from _pieces(_parts(thing), seen)


def _parts(thing: Any) -> Any:
    """What decides how `thing` behaves. What cannot be looked into never matches, which is safe."""
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, set | frozenset):
        return sorted(map(fingerprint, thing))
    if isinstance(thing, np.ndarray) or (
        hasattr(type(thing), "__array_namespace__") and not isinstance(thing, type)
    ):
        array = np.asarray(thing)
        return (
            array.shape,
            array.dtype,
            array.tolist() if array.dtype == object else hashlib.sha256(array.tobytes()).digest(),
        )
    if isinstance(thing, gym.Space):
        return describe(thing)
    if isinstance(thing, np.random.Generator):
        return thing.bit_generator.state
    if isinstance(thing, naming.NamedEnv):
        own = naming.find_in_file(thing.name) if naming.is_file_reference(thing.name) else None
        spec = gym.registry.get(thing.name)
        return thing.name.rpartition(":")[2], thing.arguments, own, spec and _registered(spec)
    if isinstance(thing, types.ModuleType):
        file = getattr(thing, "__file__", None)
        return Path(file).read_bytes() if file and is_users(thing) else thing.__name__
    if isinstance(thing, types.CodeType):
        return thing.co_code, thing.co_consts, thing.co_names
    if isinstance(thing, types.FunctionType):
        return _function_parts(thing)
    if isinstance(thing, type):
        if not is_users(sys.modules.get(thing.__module__)):
            return thing.__module__, thing.__qualname__
        own = {
            k: v
            for k, v in vars(thing).items()
            if k not in _BOOKKEEPING and not k.startswith("__dataclass")
        }
        return thing.__bases__, own
    if isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, property):
        return thing.fget
    if isinstance(thing, types.MethodType):
        return thing.__func__, thing.__self__
    if hasattr(thing, "__wrapped__"):
        return thing.__wrapped__
    if isinstance(thing, functools.cached_property):
        return thing.func
    if not hasattr(thing, "__dict__"):
        return repr(thing)
    caches = {
        name
        for name, kind in inspect.getmembers_static(type(thing))
        if isinstance(kind, functools.cached_property)
    }
    return type(thing), {name: value for name, value in vars(thing).items() if name not in caches}


def own_maker(spec: Any) -> Any:
    """The class or function behind an id, unless Gymnasium or ale-py registered it."""
    maker = spec.entry_point
    if not isinstance(maker, str):
        return maker
    stock = maker.startswith(("gymnasium.", "ale_py."))
    return None if stock else gym.envs.registration.load_env_creator(maker)


def _registered(spec: Any) -> Any:
    return own_maker(spec) or spec.entry_point, spec.kwargs, spec.max_episode_steps


def _function_parts(function: types.FunctionType) -> Any:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    if not is_users(sys.modules.get(function.__module__)):
        # An Optax optimiser keeps its settings in its closures.
        return (
            function.__module__,
            function.__qualname__,
            cells if "<locals>" in function.__qualname__ else (),
        )
    used = {
        name: function.__globals__[name]
        for name in _names(function.__code__)
        if name in function.__globals__
    }
    return function.__code__, function.__defaults__, function.__kwdefaults__, cells, used


def _names(code: types.CodeType) -> list[str]:
    inner = (
        name for part in code.co_consts if isinstance(part, types.CodeType) for name in _names(part)
    )
    return [*code.co_names, *inner]
