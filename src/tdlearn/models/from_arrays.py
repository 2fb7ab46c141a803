"""Models stated as dense or sparse arrays. Sparse ones are never made dense."""

from typing import Any

import numpy as np
from scipy import sparse

from tdlearn.errors import ModelError
from tdlearn.models.draft import Draft
from tdlearn.spaces.labels import Labels, Names


def draft(
    transitions: Any,
    rewards: Any,
    costs: Any,
    terminal: Any,
    allowed: Any,
    start: Any,
    states: Any,
    actions: Any,
) -> Draft:
    if (rewards is None) == (costs is None):
        raise ModelError("Give either rewards, to maximise, or costs=, to minimise, but not both.")
    matrix = _matrix(transitions)
    count = matrix.shape[1]
    shape = count, matrix.shape[0] // count
    name, amounts = ("rewards", rewards) if costs is None else ("costs", costs)
    return Draft(
        Labels(_names("states", states, shape[0]), _names("actions", actions, shape[1])),
        matrix.indptr,
        matrix.indices,
        matrix.data,
        _amounts(name, amounts, matrix, shape),
        allowed=np.ones(shape, bool) if allowed is None else _flags("allowed", allowed, shape),
        terminal=np.zeros(count, bool)
        if terminal is None
        else _flags("terminal", terminal, (count,)),
        start=None if start is None else numbers("start", start, (count,)).astype(np.float64),
        in_costs=costs is not None,
    )


def numbers(name: str, value: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            array = np.array(array.tolist(), np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} must be a regular array of numbers: {error}") from error
    if shape is not None and array.shape != shape:
        raise ModelError(f"{name} has shape {array.shape}, but it must have shape {shape}.")
    return array


def _matrix(transitions: Any) -> Any:
    if isinstance(transitions, list | tuple) and any(map(sparse.issparse, transitions)):
        raise ModelError(
            "transitions is a list of sparse matrices, but it must be one of shape (S·A, S) with "
            "row s·A + a. From one matrix for each action: "
            "scipy.sparse.hstack(them).reshape(-1, S)."
        )
    if not sparse.issparse(transitions):
        transitions = numbers("transitions", transitions)
    shape = transitions.shape
    stacked = sparse.issparse(transitions) and len(shape) == 2
    if 0 in shape or not (
        shape[0] % shape[1] == 0 if stacked else len(shape) == 3 and shape[0] == shape[2]
    ):
        swapped = len(shape) == 3 and shape[1] == shape[2]
        raise ModelError(
            f"transitions has shape {shape}, but it must be dense (states, actions, states) or "
            "sparse (states·actions, states)."
            + " If actions come first, pass transitions.transpose(1, 0, 2)."
            * swapped
        )
    rows = transitions if stacked else transitions.reshape(-1, shape[2])
    return rows.tocsr() if sparse.issparse(rows) else _sparse(rows)


def _sparse(dense: np.ndarray) -> Any:
    # Several times quicker than SciPy's conversion, which goes through coordinates.
    nonzero = dense != 0
    starts = np.concatenate([[0], nonzero.sum(axis=1).cumsum()])
    columns = np.broadcast_to(np.arange(dense.shape[1], dtype=np.int32), dense.shape)[nonzero]
    values = dense[nonzero].astype(np.result_type(dense, np.float32), copy=False)
    return sparse.csr_array((values, columns, starts), dense.shape)


def _amounts(name: str, amounts: Any, matrix: Any, shape: tuple[int, int]) -> np.ndarray:
    """(S, A), or one for each entry of `matrix`."""
    is_sparse = sparse.issparse(amounts)
    amounts = amounts if is_sparse else numbers(name, amounts)
    if amounts.shape == shape:
        return (amounts.toarray() if is_sparse else amounts).astype(np.float64, copy=False)
    if amounts.shape not in (matrix.shape, (*shape, shape[0])):
        raise ModelError(
            f"{name} has shape {amounts.shape}, but with {shape[0]:,} states and {shape[1]:,} "
            f"actions it must have shape {shape}, or the shape of transitions."
        )
    table = amounts.reshape(matrix.shape)
    rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
    if len(rows) == 0:
        return np.zeros(0)
    return (sparse.csr_array(table) if is_sparse else table)[rows, matrix.indices].astype(
        np.float64
    )


def _flags(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = numbers(name, value)
    if array.shape != shape or (array.dtype != bool and not np.isin(array, (0, 1)).all()):
        raise ModelError(
            f"{name} must be booleans of shape {shape}, not a list of indices, but it has shape "
            f"{array.shape} and dtype {array.dtype}."
        )
    return array.astype(bool, order="C")


def _names(name: str, labels: Any, count: int) -> Names:
    if labels is None:
        return Names(range(count))
    try:
        listed = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        different = len(set(listed))
    except TypeError as error:
        raise ModelError(f"{name} must be a list of hashable labels: {error}.") from error
    if not len(listed) == different == count:
        raise ModelError(
            f"{name} must list {count:,} different labels, but it has {len(listed):,}, "
            f"of which {different:,} are different."
        )
    return Names(listed)
