"""Reading logged transitions from a table, from arrays, or from a list."""

import dataclasses
import functools
import math
import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tdlearn import checks
from tdlearn.environments.model_env import ModelEnv
from tdlearn.environments.source import Source
from tdlearn.errors import LARGEST_REWARD, FileError, SettingError, SpaceError, bad_reward
from tdlearn.spaces import nesting
from tdlearn.spaces.actions import branch_sizes
from tdlearn.spaces.log import Log
from tdlearn.spaces.masks import read_each
from tdlearn.spaces.task import Task

_NEEDED = ("observation", "action", "reward", "next_observation", "terminated")
_MASKS = ("mask", "next_mask")
_FIELDS = (*_NEEDED, "truncated", *_MASKS)
_ROUNDING = 1e-5  # Of a bound, as when a float32 action has been written as text.


def read_log(given: Any, source: Source, task: Task) -> Log:
    space = source.window.observation_space if source.window else source.observation_space
    if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() == ".npz":
        given = _arrays_in(Path(given))
    if isinstance(given, str | os.PathLike) or hasattr(given, "columns"):
        given = _from_table(given, space, source, task)
    elif not isinstance(given, Mapping):
        given = _from_rows(given)
    fields = {str(name).removesuffix("s"): values for name, values in given.items()}
    checks.known_names("The log", fields, _FIELDS)
    if missing := [name for name in _NEEDED if name not in fields]:
        raise SettingError(f"The log has no {missing[0]}. It needs {', '.join(_NEEDED)}.")
    log = _checked(fields, space, source.action_space)
    _check_actions(log, source.action_space)
    gives_masks = source.gives_masks()
    if not (gives_masks or task.mask_in_observation):
        _check_unmasked(log, source, task)
    elif log.next_masks is not None:
        _check_can_act(log, task)
    if log.next_masks is None and gives_masks:
        if not isinstance(source.first, ModelEnv):
            raise SpaceError(
                "The environment has action masks, so the log needs a next_mask for each "
                "transition: in a table, the columns next_mask_0, next_mask_1 and so on. "
                "Without it, values would count actions that are not allowed."
            )
        log = dataclasses.replace(log, next_masks=source.first.mdp.masks[log.next_observations])
    return log.through(source.window) if source.window else log


def _checked(fields: dict[str, Any], space: Space[Any], action_space: Space[Any]) -> Log:
    def batch(name: str, space: Space[Any], what: str) -> Any:
        values = fields[name]
        try:
            values = nesting.stacker(space, what)(values) if isinstance(values, list) else values
            return nesting.build(
                space, lambda leaf: np.reshape(leaf.of(values), (len(rewards), *leaf.space.shape))
            )
        except (LookupError, TypeError, ValueError) as error:
            raise SpaceError(
                f"The log's {name} is not {len(rewards)} values of {space}: {error}"
            ) from error

    try:
        rewards = np.asarray(fields["reward"], np.float64).ravel()
        terminated, truncated = (
            np.reshape(fields.get(n, np.zeros_like(rewards)), len(rewards)).astype(float)
            for n in ("terminated", "truncated")
        )
        if np.isnan([terminated, truncated]).any():
            raise ValueError("a flag is missing")
        terminated, truncated = terminated > 0, truncated > 0
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"The log needs one reward and one flag for each transition: {error}"
        ) from error
    if len(rewards) == 0:
        raise SettingError("The log holds no transitions. Leave it out, or fill it.")
    if not (usable := abs(rewards) <= LARGEST_REWARD).all():
        raise SettingError(
            f"In transition {usable.argmin()} of the log, {bad_reward(rewards[usable.argmin()])}."
        )
    before, after = (
        batch(name, space, "observation") for name in ("observation", "next_observation")
    )
    ended = terminated | truncated
    ended[-1] = True
    for leaf in nesting.leaves(space):
        ended[:-1] |= (leaf.of(after)[:-1] != leaf.of(before)[1:]).any(
            axis=tuple(range(1, 1 + len(leaf.space.shape)))
        )
    masks = fields.get("mask"), fields.get("next_mask")
    return Log(
        space,
        before,
        batch("action", action_space, "action"),
        rewards,
        after,
        terminated,
        ended,
        *masks,
    )


def _check_actions(log: Log, action_space: Space[Any]) -> None:
    """Refuse an action outside its space, which was not what the environment did."""
    for leaf in nesting.leaves(action_space):
        space, taken = leaf.space, leaf.of(log.actions)
        try:
            taken = taken.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise SpaceError(
                f"The log's actions are not values of {action_space}: {error}"
            ) from error
        if isinstance(space, spaces.Box):
            low, high = space.low.astype(np.float64), space.high.astype(np.float64)
            inside = (taken >= low - _ROUNDING * abs(low)) & (taken <= high + _ROUNDING * abs(high))
        else:
            option = taken - getattr(space, "start", 0)
            counts = np.reshape(branch_sizes(space), space.shape)
            inside = (option >= 0) & (option < counts) & (option == np.round(option))
        if not (inside := inside.reshape(len(taken), -1).all(axis=1)).all():
            row = int(inside.argmin())
            raise SpaceError(
                f"In transition {row} of the log, the action {leaf.of(log.actions)[row]} is "
                f"outside {space}. Check its units. If the environment clipped it, clip it in the "
                "log too."
            )


def _check_can_act(log: Log, task: Task) -> None:
    rows = [row for row in np.flatnonzero(~log.ended) if log.next_masks[row] is not None]
    masks = [log.next_masks[row] for row in rows]
    if rows and not (can_act := task.actions.can_act(read_each(task.actions, masks))).all():
        raise SpaceError(
            f"In transition {rows[can_act.argmin()]} of the log, next_mask allows no action, "
            "though the episode goes on. Allow one, or mark the transition as terminated."
        )


def _check_unmasked(log: Log, source: Source, task: Task) -> None:
    for masks in (log.masks, log.next_masks):
        given = [] if masks is None else [mask for mask in masks if mask is not None]
        # A mask after a termination may allow nothing.
        if given and np.ptp(read_each(task.actions, given).astype(np.int8), axis=1).any():
            raise SpaceError(
                f"The log's masks forbid actions, but {source.label} gives no masks, so training "
                "would not keep to them. Have the environment give them, or take them out "
                "of the log."
            )


def _from_rows(rows: Any) -> dict[str, Any]:
    wanted = f"a table, a dict of arrays, or a list of dicts or of tuples ({', '.join(_NEEDED)})"
    if not isinstance(rows, Iterable):
        checks.refuse("log", rows, wanted)
    fields: dict[str, list[Any]] = {name: [] for name in _NEEDED}
    for row in rows:
        if not isinstance(row, Mapping | tuple | list) or not len(_NEEDED) <= len(row) <= len(
            _FIELDS
        ):
            checks.refuse("log", [row, ...], wanted)
        for name, value in (
            row.items() if isinstance(row, Mapping) else zip(_FIELDS, row, strict=False)
        ):
            fields.setdefault(name, []).append(value)
    return fields


def _arrays_in(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise FileError(f"Cannot read {path} as plain arrays: {error}") from error


def _from_table(table: Any, space: Space[Any], source: Source, task: Task) -> dict[str, Any]:
    """A number has a column of its own, named like observation_2 or next_observation_stock."""
    from tdlearn.models import cells, sheets

    of_field = {"observation": space, "action": source.action_space, "next_observation": space}
    names = {
        (field, leaf.path): _columns(field, leaf)
        for field, one in of_field.items()
        for leaf in nesting.leaves(one)
    }
    numbers = [name for columns in names.values() for name in columns]
    masks = {name: [f"{name}_{i}" for i in range(task.actions.count)] for name in _MASKS}
    aliases = {"observation": ["state"], "next_observation": ["next_state"]}
    needed = [[name, *aliases.get(name, [])] for name in [*numbers, "reward", "terminated"]]
    optional = ["truncated", *_MASKS, *masks["mask"], *masks["next_mask"]]
    sheet = sheets.read(table, [*needed, *(sheets.IfPresent([name]) for name in optional)])
    sheet.columns |= {
        name: sheet.columns[alias] for name, (alias,) in aliases.items() if alias in sheet.columns
    }
    fields: dict[str, Any] = {
        n: cells.flags(sheet, n) for n in ("terminated", "truncated") if n in sheet.columns
    }
    for field, columns in masks.items():
        absent = [name for name in columns if name not in sheet.columns]
        if not absent:
            fields[field] = np.column_stack([cells.flags(sheet, name) for name in columns])
        elif len(absent) < len(columns) or field in sheet.columns:
            raise SettingError(
                f"{sheet.name} has no column {absent[0]!r}. A mask needs a column for each action, "
                f"from {columns[0]} to {columns[-1]}."
            )
    if source.is_model:
        model = source.first.mdp
        for field, known in zip(
            of_field, (model.labels.states, model.labels.actions, model.labels.states), strict=True
        ):
            labels, (codes,) = cells.labels(sheet, field)
            by_text = {str(label): index for index, label in enumerate(known.as_list)}
            fields[field] = np.array(
                [by_text[str(x)] if str(x) in by_text else known.index(x, field) for x in labels]
            )[codes]
        return fields | {"reward": cells.numbers(sheet, "reward")[0]}

    values = dict(zip([*numbers, "reward"], cells.numbers(sheet, *numbers, "reward"), strict=True))

    def stacked(field: str, leaf: nesting.Leaf) -> np.ndarray:
        return np.column_stack([values[name] for name in names[field, leaf.path]])

    fields |= {
        field: nesting.build(one, functools.partial(stacked, field))
        for field, one in of_field.items()
    }
    return fields | {"reward": values["reward"]}


def _columns(field: str, leaf: nesting.Leaf) -> list[str]:
    name, size = "_".join(map(str, (field, *leaf.path))), math.prod(leaf.space.shape)
    return [name] if size == 1 else [f"{name}_{index}" for index in range(size)]
