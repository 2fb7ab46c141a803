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


def layout(space: Space[Any]) -> Any:
    """What must agree for values of one space to serve as another's: all but a Box's bounds."""
    if isinstance(space, spaces.Dict):
        return {key: layout(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return [layout(part) for part in space]
    return space.shape if isinstance(space, spaces.Box) else describe(space)


def _describe_bound(bound: np.ndarray) -> list[Any]:
    values = bound.ravel()
    if (values == values[:1]).all():
        values = values[:1]
    # JSON has no infinity.
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]
