"""Sending work to another process, so that the user's code and ids mean there what they do here."""

import contextlib
import dataclasses
import inspect
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym

from tdlearn.environments import naming
from tdlearn.identity import is_users

_PACKING = threading.Lock()  # cloudpickle keeps one list of the modules to send by value.


def pack(contents: Any, envs: Sequence[Any]) -> bytes:
    """`contents` as bytes, with the ids among `envs` and any that the user's own code registered.

    The user's modules go by value: the other process may lack their files, and the script may have
    changed their globals.
    """
    names = [env.name if isinstance(env, naming.NamedEnv) else env for env in envs]
    named = [naming.spec_of(name) for name in names if isinstance(name, str)]
    needed = [_with_maker(spec) for spec in named if spec]
    with _PACKING:
        with contextlib.suppress(Exception), _users_modules_by_value():
            return cloudpickle.dumps((contents, needed, _other_specs()))
        # A module that holds a lock or a handle can still be imported there.
        return cloudpickle.dumps((contents, needed, _other_specs()))


def unpack(parcel: bytes) -> Any:
    """The contents of a parcel that `pack` made. Its ids are registered in this process."""
    contents, needed, others = cloudpickle.loads(parcel)
    for packed in others:
        with contextlib.suppress(Exception):  # It may need a package that the work does not.
            spec = cloudpickle.loads(packed)
            gym.registry[spec.id] = spec
    gym.registry.update({spec.id: spec for spec in needed})
    return contents


def _other_specs() -> list[bytes]:
    """Ids that a function may pass to `gymnasium.make`. A package registers its own on import."""
    packed = []
    for spec in list(gym.registry.values()):
        maker = spec.entry_point
        name = maker.partition(":")[0] if isinstance(maker, str) else _module_name(maker)
        if name.startswith("gymnasium.") or (name in sys.modules and is_users(sys.modules[name])):
            with contextlib.suppress(Exception):  # The work may have no need of it.
                packed.append(cloudpickle.dumps(_with_maker(spec)))
    return packed


def _module_name(maker: Any) -> str:
    return str(getattr(getattr(maker, "func", maker), "__module__", ""))


def _with_maker(spec: Any) -> Any:
    return dataclasses.replace(spec, entry_point=naming.maker_of(spec))


@contextlib.contextmanager
def _users_modules_by_value() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if _is_users_file(name, module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _is_users_file(name: str, module: Any) -> bool:
    if not inspect.ismodule(module) or not str(vars(module).get("__file__")).endswith(".py"):
        return False
    registered = cloudpickle.list_registry_pickle_by_value()
    return is_users(module) and module.__name__ == name and name not in registered
