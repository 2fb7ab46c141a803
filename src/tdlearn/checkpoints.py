"""A checkpoint is nested dicts and lists of arrays and JSON values, in one file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tdlearn import migrations
from tdlearn.archive import CHECKPOINT
from tdlearn.errors import Error, SettingError

Saved: TypeAlias = dict[str, Any]

LARGE = "$large"
"""Large arrays under this key are read back as `OnDisk`."""
_ARRAY = "$array"


def write(path: Path, saved: Saved) -> None:
    tensors: dict[str, np.ndarray] = {}

    def as_json(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: as_json(part, f"{name}/{key}") for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [as_json(part, f"{name}/{index}") for index, part in enumerate(value)]
        if isinstance(value, np.ndarray):
            tensors[name] = value
            return {_ARRAY: name}
        return value.item() if isinstance(value, np.generic) else value

    CHECKPOINT.write(path, {"contents": as_json(saved, "")}, tensors)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Saved]:
    """The contents. What goes wrong in using them is reported as damage to the file."""
    header, tensors = CHECKPOINT.read(path, lazily=True)

    def with_arrays(value: Any, lazily: bool = False) -> Any:
        if isinstance(value, list):
            return list(map(with_arrays, value))
        if not isinstance(value, dict):
            return value
        if _ARRAY in value:
            return tensors[value[_ARRAY]] if lazily else np.asarray(tensors[value[_ARRAY]])
        return {key: with_arrays(part, lazily or key == LARGE) for key, part in value.items()}

    try:
        contents = with_arrays(header["contents"])
        yield migrations.checkpoint_contents(contents, header["format_version"])
    except Error:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise CHECKPOINT.damaged(path, error) from error


def check_unchanged(where: Path, then: dict[str, Any], now: dict[str, Any]) -> None:
    """Refuse to go on with other settings. A setting newer than the run is no change."""
    changes = [f"{name} was {old}, and is now {new}" for name, old, new in _changes(then, now)]
    if changes:
        raise SettingError(
            f"{where} was started with other settings: {'; '.join(changes)}. Only steps may grow. "
            "Give the same settings, or start afresh elsewhere, with "
            "start_from= to keep the weights."
        )


def _changes(then: dict[str, Any], now: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name in dict.fromkeys([*then, *now]):
        old, new = then.get(name, "left out"), now.get(name, "left out")
        if name == "settings":
            old = migrations.run_settings(old, new)
            yield from _changes(old, {key: new.get(key, "left out") for key in old})
        elif name == "objects":
            changed = [key for key in then.get(name, {}) if old[key] != new.get(key)]
            yield from ((key, "one object", "another") for key in changed)
        elif old != new:
            yield name, old, new
