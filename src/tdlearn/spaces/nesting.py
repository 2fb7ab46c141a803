"""Walking Tuple and Dict spaces. A batch is nested like its space, with an array at each leaf."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from tdlearn.errors import SpaceError

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Leaf(NamedTuple):
    """An innermost space, and the keys that lead to it."""

    path: tuple[Any, ...]
    space: Any

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def of(self, value: Any) -> Any:
        for key in self.path:
            value = value[key]
        return value


def leaves(space: Space[Any], path: tuple[Any, ...] = ()) -> list[Leaf]:
    """The innermost spaces, in the space's own order."""
    if isinstance(space, spaces.Dict):
        return [leaf for key, part in space.items() for leaf in leaves(part, (*path, key))]
    if isinstance(space, spaces.Tuple):
        return [leaf for key, part in enumerate(space) for leaf in leaves(part, (*path, key))]
    return [Leaf(path, space)]


def build(space: Space[Any], make: Callable[[Leaf], Any], path: tuple[Any, ...] = ()) -> Any:
    """A value with the nesting of `space`, and `make(leaf)` at each leaf."""
    if isinstance(space, ARRAY_SPACES):  # First, since the other two tests take far longer.
        return make(Leaf(path, space))
    if isinstance(space, spaces.Dict):
        return {key: build(part, make, (*path, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(build(part, make, (*path, key)) for key, part in enumerate(space))
    return make(Leaf(path, space))


def row(space: Space[Any], batch: Any, index: int) -> Any:
    """One value out of a batch."""
    return build(space, lambda leaf: leaf.of(batch)[index])


def rows(space: Space[Any], batch: Any) -> Sequence[Any]:
    """All the values of a batch."""
    if isinstance(space, ARRAY_SPACES):
        return list(batch)
    if isinstance(space, spaces.Dict):
        columns = [rows(part, batch[key]) for key, part in space.spaces.items()]
        return [dict(zip(space.spaces, one, strict=True)) for one in zip(*columns, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(rows, space.spaces, batch), strict=True))
    return list(batch)


def stacker(space: Space[Any], what: str = "observation") -> Callable[[Sequence[Any]], Any]:
    """A function that copies a list of values into a batch. Built once, as it runs every step."""
    stack = _stacker(space)

    def stack_or_explain(values: Sequence[Any]) -> Any:
        try:
            return stack(values)
        except (LookupError, TypeError, ValueError) as error:
            raise misfit(space, error, what) from error

    return stack_or_explain


def _stacker(space: Space[Any]) -> Callable[[Sequence[Any]], Any]:
    if isinstance(space, spaces.Dict):
        named = [(key, operator.itemgetter(key), _stacker(part)) for key, part in space.items()]
        return lambda values: {key: stack(list(map(get, values))) for key, get, stack in named}
    if isinstance(space, spaces.Tuple):
        parts = [(operator.itemgetter(key), _stacker(part)) for key, part in enumerate(space)]
        return lambda values: tuple(stack(list(map(get, values))) for get, stack in parts)
    return np.array if isinstance(space, ARRAY_SPACES) else list


def misfit(space: Space[Any], cause: Exception, what: str = "observation") -> SpaceError:
    problem = f"it has no key {cause}" if isinstance(cause, KeyError) else cause
    fix = "Pass what the environment gives; note that reset() returns (observation, info)."
    fix = fix if what == "observation" else "Pass what the environment takes."
    return SpaceError(f"An {what} does not fit the space {space}: {problem}. {fix}")
