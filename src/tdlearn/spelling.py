"""How values are spelled in TOML files and after --set."""

import datetime
import os
import re
import tomllib
from typing import Any

import numpy as np

from tdlearn.errors import SettingError
from tdlearn.schedules import Linear

_SCHEDULE = re.compile(r"\s*(?:td\.)?linear\s*\((.*)\)\s*", re.IGNORECASE)
_NONE = {"none": True}
_PYTHON = "python_object"


def to_toml(value: Any) -> Any:
    """Any value as TOML data. Code and other objects can only be named."""
    if value is None:
        return _NONE
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) in (bool, int, float, str, datetime.date, datetime.datetime):
        return value
    if type(value) in (list, tuple):
        return [to_toml(item) for item in value]
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {key: to_toml(item) for key, item in value.items()}
    return python_object(value)


def python_object(value: Any) -> dict[str, str]:
    return {_PYTHON: getattr(value, "__qualname__", type(value).__qualname__)}


def from_toml(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [from_toml(name, item) for item in value]
    if not isinstance(value, dict):
        return value
    if _PYTHON in value:
        raise SettingError(
            f"{name} was the Python object {value[_PYTHON]}, which a config cannot hold. "
            "Give another value for it, or run this from Python."
        )
    return None if value == _NONE else {key: from_toml(name, item) for key, item in value.items()}


def setting_to_toml(value: Any) -> Any:
    """Our own settings hold no free text, so None and schedules can be spelled as strings."""
    if isinstance(value, Linear):
        span: list[Any] = (
            [f"fraction={value.fraction}"] if value.fraction else [value.steps] * bool(value.steps)
        )
        span += [f"delay={value.delay}"] * bool(value.delay)
        return f"linear({', '.join(map(str, [value.start, value.end, *span]))})"
    return "none" if value is None else to_toml(value)


def is_spelled(value: Any) -> bool:
    """Whether a config can hold a setting's value, and not only name it."""
    return _PYTHON not in repr(setting_to_toml(value))


def setting_from_toml(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return from_toml(name, value)
    if found := _SCHEDULE.fullmatch(value):
        return _schedule(name, found[1])
    return None if value.lower() == "none" else value


def parse_assignment(text: str) -> tuple[str, Any]:
    """NAME=VALUE as TOML data. Quotes and brackets are optional: `loss=huber`, `hidden=8,8`."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise SettingError(f"Expected NAME=VALUE, such as discount=0.95, but got {text!r}.")
    words = {"true": True, "false": False, "none": _NONE}
    if value.lower() in words:
        return name.replace("-", "_"), words[value.lower()]
    spellings = [value, re.sub(r"^(-?)\.(?=\d)", r"\g<1>0.", value)]
    if "," in value:
        spellings.append(f"[{value.removeprefix('(').removesuffix(')')}]")
    for spelling in spellings:
        try:
            return name.replace("-", "_"), tomllib.loads(f"value = {spelling}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    return name.replace("-", "_"), value


def _schedule(name: str, arguments: str) -> Linear:
    parts = [part.rpartition("=") for part in arguments.split(",")]
    try:
        positional: list[Any] = [float(number) for key, _, number in parts if not key]
        named: dict[str, Any] = {key.strip(): float(number) for key, _, number in parts if key}
        return Linear(*positional, **named)
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"{name} is linear({arguments}), which is not a schedule. Write linear(start, end), "
            "linear(start, end, steps) or linear(start, end, fraction=0.2)."
        ) from error
