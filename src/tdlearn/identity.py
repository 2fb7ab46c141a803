"""Digests of code and of data: the one test of whether two things are the same.

Compiled programs, finished runs and checkpoints are all reused only where these agree. A class can
say what decides its identity with a method `identity_parts()`.
"""

import functools
import hashlib
import inspect
import logging
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import gymnasium as gym
import numpy as np

_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent),
)
_PLAIN = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype, PurePath)
_BOOKKEEPING = {
    "__module__",
    "__qualname__",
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
_FEW_NUMBERS = 64  # These are spelled out, which spares a short run the import of joblib.


def fingerprint(*things: Any) -> str:
    """A digest of some values, of the user's code in them, and of all that this code refers to."""
    return _digest(_walk(things, into_code=True))


def data_fingerprint(*things: Any) -> str:
    """A digest that stays the same when the bodies of the user's functions and classes change."""
    return _digest(_walk(things, into_code=False))


def code_fingerprint(*things: Any) -> str:
    """A digest of only the user's code that some values lead to, whatever data it works on."""
    reached = _walk(things, into_code=True)
    return fingerprint({part for part in reached if isinstance(part, types.CodeType)})


def global_data(*things: Any) -> dict[str, Any]:
    """The arrays and data frames that the user's code in some values reads as global names."""
    functions = [part for part in _walk(things, into_code=True) if _is_users_function(part)]
    named = {name: value for one in functions for name, value in _globals_used(one).items()}
    return {name: value for name, value in named.items() if is_table(value)}


def is_users(module: Any) -> bool:
    """Whether a module is the user's own script, notebook or file, and not an installed one."""
    file = getattr(module, "__file__", None)
    if file is None:
        return module is None or module.__name__ == "__main__"
    return not file.startswith(_INSTALLED) and "site-packages" not in file


def is_table(value: Any) -> bool:
    """Whether a value is an array, or a data frame or column of pandas, Polars or Arrow."""
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def _digest(parts: Iterator[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, bytes):  # It may be a whole file.
            digest.update(hashlib.sha256(part).digest())
        elif isinstance(part, _PLAIN):
            digest.update(repr(part).encode(errors="replace") + b"\0")
        elif is_table(part):
            digest.update(_table_digest(part).encode())
    return digest.hexdigest()[:12]


def _walk(root: Any, into_code: bool) -> Iterator[Any]:
    """All that decides how `root` behaves, depth first, with a mark for each list and cycle."""
    waiting, seen = [root], {}  # type: ignore[var-annotated]
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, list | tuple):
            yield f"{len(thing)} items"
            waiting += reversed(thing)
        elif isinstance(thing, _PLAIN) or is_table(thing):
            yield thing
        elif id(thing) in seen:
            yield f"again {seen[id(thing)][0]}"
        else:
            if not isinstance(thing, frozenset):  # Python shares equal ones as it sees fit.
                seen[id(thing)] = len(seen), thing  # Held, so that its id is not used again.
            yield thing
            waiting.append(_parts(thing, into_code))


def _parts(thing: Any, into_code: bool) -> Any:
    if isinstance(thing, type | types.FunctionType | types.CodeType | types.ModuleType):
        return _code_parts(thing, into_code)
    if hasattr(type(thing), "identity_parts"):
        return thing.identity_parts()
    if isinstance(thing, Mapping):
        # A dict that was built from a set of strings has another order in each process.
        is_sorted = not into_code and all(isinstance(key, str) for key in thing)
        return [(key, thing[key]) for key in (sorted(thing) if is_sorted else list(thing))]
    if isinstance(thing, set | frozenset):
        return sorted(_digest(_walk(member, into_code)) for member in thing)
    if isinstance(thing, deque):
        return list(thing)
    if isinstance(thing, np.random.Generator):
        return thing.bit_generator.state
    if isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, types.MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, property):
        return thing.fget
    if isinstance(thing, functools.cached_property):
        return thing.func
    if isinstance(thing, logging.Logger):
        return thing.name
    if inspect.getattr_static(thing, "__wrapped__", None) is not None:
        return thing.__wrapped__
    if not hasattr(thing, "__dict__"):
        return type(thing), _pickle_digest(thing)
    # A space's generator serves only its `sample`.
    passing = {"_np_random"} if isinstance(thing, gym.Space) else set()
    for kind in type(thing).__mro__:
        passing |= {k for k, v in vars(kind).items() if isinstance(v, functools.cached_property)}
    return type(thing), {k: v for k, v in list(vars(thing).items()) if k not in passing}


def _code_parts(thing: Any, into_code: bool) -> Any:
    if isinstance(thing, types.CodeType):
        return thing.co_code, thing.co_consts, thing.co_names
    if isinstance(thing, types.ModuleType):
        file = getattr(thing, "__file__", None)
        is_read = into_code and file and is_users(thing) and Path(file).is_file()
        return Path(str(file)).read_bytes() if is_read else thing.__name__
    if not is_users(sys.modules.get(thing.__module__)):
        # An Optax optimiser keeps its settings in its closures.
        is_closure = isinstance(thing, types.FunctionType) and "<locals>" in thing.__qualname__
        return thing.__module__, thing.__qualname__, _cells(thing) if is_closure else ()
    if isinstance(thing, types.FunctionType):
        data = thing.__defaults__, thing.__kwdefaults__, _cells(thing)
        return (thing.__code__, _globals_used(thing), data) if into_code else data
    if not into_code:
        return thing.__name__
    own = {k: v for k, v in vars(thing).items() if k not in _BOOKKEEPING and "__dataclass" not in k}
    return thing.__bases__, own


def _is_users_function(thing: Any) -> bool:
    return isinstance(thing, types.FunctionType) and is_users(sys.modules.get(thing.__module__))


def _cells(function: types.FunctionType) -> list[Any]:
    empty = types.CellType()
    return [cell.cell_contents for cell in function.__closure__ or () if cell != empty]


def _globals_used(function: types.FunctionType) -> dict[str, Any]:
    """The globals that a function names, and what it names in the user's modules among them."""
    names = _names(function.__code__)
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for prefix, module in list(used.items()):
        if isinstance(module, types.ModuleType) and is_users(module):
            used |= {
                f"{prefix}.{name}": vars(module)[name] for name in names if name in vars(module)
            }
    return used


def _names(code: types.CodeType) -> list[str]:
    inner = [part for part in code.co_consts if isinstance(part, types.CodeType)]
    return [*code.co_names, *(name for part in inner for name in _names(part))]


def _table_digest(table: Any) -> str:
    """It follows the values, and not how a library happens to hold them in memory."""
    if type(table).__module__.startswith("pandas") and hasattr(table, "index"):
        columns = table.items() if table.ndim == 2 else [(table.name, table)]
        return fingerprint([(str(k), v.to_numpy()) for k, v in columns], table.index.to_numpy())
    try:
        array = np.asarray(table)
    except Exception:  # Such as a JAX key, or a tensor on a GPU.
        return repr(table)
    if array.dtype == object:
        return data_fingerprint(array.shape, array.ravel().tolist())
    if array.size <= _FEW_NUMBERS:
        return repr((array.shape, array.dtype.str, array.tolist()))
    return _pickle_digest(np.ascontiguousarray(array))


def _pickle_digest(thing: Any) -> str:
    """Empty for what holds no data that can be read, such as a lock or a connection."""
    import joblib

    try:
        return str(joblib.hash(thing, coerce_mmap=True))
    except Exception:
        return ""
