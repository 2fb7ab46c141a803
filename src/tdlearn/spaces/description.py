"""Spaces as JSON data, for policy files."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tdlearn.errors import SpaceError


def describe(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        if not all(isinstance(key, str | int) for key in space):
            raise SpaceError(f"The keys of {space} must be strings or integers.")
        return {"type": "Dict", "items": [[key, describe(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [describe(part) for part in space]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    if isinstance(space, spaces.Box):
        return {
            "type": "Box",
            "shape": list(space.shape),
            "dtype": space.low.dtype.name,
            "low": _describe_bound(space.low),
            "high": _describe_bound(space.high),
        }
    raise SpaceError(
        f"{space} has no fixed size. Use Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple "
        "or Dict of them; an observation wrapper can pad or encode the rest."
    )


def rebuild(data: dict[str, Any]) -> Space[Any]:
    """The space that `describe` was given."""
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, rebuild(part)) for key, part in data["items"]])
        case "Tuple":
            return spaces.Tuple([rebuild(part) for part in data["items"]])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], start=data["start"])
        case "MultiBinary":
            shape = data["shape"]
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case "Box":
            dtype, shape = np.dtype(data["dtype"]), tuple(data["shape"])
            low, high = (np.resize(np.array(data[end], dtype), shape) for end in ("low", "high"))
            return spaces.Box(low, high, shape, dtype.type)
    raise ValueError(f"unknown kind of space {data['type']!r}")


def mismatch(ours: Space[Any], theirs: Space[Any], ordered: bool = False) -> str | None:
    """How two spaces differ in their keys, types, shapes or bounds, or None if they do not.

    The width of a number's type does not count, and nor does the order of keys unless `ordered`.
    """
    if not (isinstance(ours, spaces.Dict | spaces.Tuple) and _kind(ours) == _kind(theirs)):
        return _leaf_mismatch(ours, theirs)
    mine, others = _parts(ours), _parts(theirs)
    if mine.keys() != others.keys():
        return f"one has the parts {list(mine)}, and the other {list(others)}"
    if ordered and list(mine) != list(others):
        return f"one has its keys in the order {list(mine)}, and the other {list(others)}"
    faults = ((key, mismatch(part, others[key], ordered)) for key, part in mine.items())
    return next((f"in {key!r}, {fault}" for key, fault in faults if fault), None)


def _leaf_mismatch(ours: Space[Any], theirs: Space[Any]) -> str | None:
    if _kind(ours) != _kind(theirs):
        return "their types differ"
    if ours.shape != theirs.shape:
        return "their shapes differ"
    if not (isinstance(ours, spaces.Box) and isinstance(theirs, spaces.Box)):
        return None if describe(ours) == describe(theirs) else "their sizes or starts differ"
    with np.errstate(over="ignore"):
        mine, others = (np.array([box.low, box.high], np.float32) for box in (ours, theirs))
    return None if np.array_equal(mine, others) else "their bounds differ"


def _parts(space: Any) -> dict[Any, Space[Any]]:
    return dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def _kind(space: Space[Any]) -> Any:
    if not isinstance(space, spaces.Box):
        return next(kind for kind in type(space).__mro__ if kind.__module__.startswith("gymnasium"))
    # Bytes may be a picture.
    return (
        "bytes" if space.dtype == np.uint8 else "reals" if space.low.dtype.kind == "f" else "whole"
    )


def _describe_bound(bound: np.ndarray) -> list[Any]:
    values = bound.ravel()
    if (values == values[:1]).all():
        values = values[:1]
    # JSON has no infinity.
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]
