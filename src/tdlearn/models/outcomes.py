"""The checked, compact form of a model's transitions."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tdlearn import threads
from tdlearn.errors import ModelError
from tdlearn.models.draft import MAX_OUTCOMES, Draft

_ROUNDING = {2: 1e-2, 4: 1e-5}  # How far from 1 a sum may be, by the bytes in a float.
_WIDENED_ROUNDING = 2e-6  # A float64 may have been a float32, or typed with six decimals.


class Rows(NamedTuple):
    """A sparse matrix by rows, in which a row may name a column twice.

    The indices are unsigned, which spares Numba a test for negative ones on each use.
    """

    starts: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray

    @staticmethod
    def of(matrix: Any) -> "Rows":
        return Rows(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data)

    def matrix(self, columns: int) -> Any:
        """A SciPy view, good for products. SciPy's other methods may reorder it in place."""
        parts = self.probabilities, self.next_states.view(np.int32), self.starts.view(np.int32)
        return sparse.csr_array(parts, shape=(len(self.starts) - 1, columns))

    def row_of_entries(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))


class Outcomes(NamedTuple):
    """The joint law of next state and reward. Pairs that are not allowed have probability 0."""

    rows: Rows
    entry_rewards: np.ndarray | None
    """None if the reward depends only on the state and action."""
    mean_rewards: np.ndarray
    """(S, A), with -inf where the action is not allowed. Costs are negated."""
    longest_row: int
    cancellation: float
    """The most by which gains and losses offset each other in a mean, which bounds its rounding."""


def checked(draft: Draft, allowed: np.ndarray) -> Outcomes:
    """A copy of the draft's outcomes, with each row summing to 1."""
    count, actions = len(draft.next_states), allowed.shape[1]
    if count > MAX_OUTCOMES:
        raise ModelError(f"The model has {count:,} transitions, and the limit is {MAX_OUTCOMES:,}.")
    given = draft.probabilities
    slack = _ROUNDING.get(given.itemsize, _WIDENED_ROUNDING) if given.dtype.kind == "f" else 0.0
    rows = Rows(draft.starts.astype(np.uint32), np.empty(count, np.uint32), np.empty(count))
    columns = draft.next_states.astype(np.int32, copy=False)
    arguments = rows, columns, given.astype(np.float64, copy=False), allowed, slack
    results = threads.each(_copy_rows, threads.split(rows.starts[::actions]), *arguments)
    for bad_pair, _ in results:
        if bad_pair >= 0:
            raise _bad_probabilities(draft, bad_pair)
    longest = max(length for _, length in results)

    sign = -1.0 if draft.in_costs else 1.0
    means, cancellation, entry_rewards = np.multiply(draft.rewards, sign, order="C"), 0.0, None
    if draft.rewards.ndim == 1:
        entry_rewards = np.where(rows.probabilities > 0, means, 0.0)
        means = np.empty(allowed.shape)
        cancellation = _mean_rewards(rows, entry_rewards, means.reshape(-1))
    if not (usable := np.isfinite(means) | ~allowed).all():
        state, action = np.argwhere(~usable)[0]
        raise ModelError(
            f"The {'cost' if draft.in_costs else 'reward'} for "
            f"{draft.labels.pair(state, action)} is "
            f"{sign * means[state, action]}, but it must be a finite number. To forbid an action, "
            "use `allowed` or leave it out."
        )
    means[~allowed] = -np.inf
    return Outcomes(rows, entry_rewards, means, longest, cancellation)


@threads.kernel
def _copy_rows(
    rows: Rows,
    columns: np.ndarray,
    given: np.ndarray,
    allowed: np.ndarray,
    slack: float,
    first: int,
    last: int,
) -> tuple[int, int]:
    """Fills `rows`. Gives the first faulty pair (or -1), and the longest row."""
    starts, next_states, probabilities = rows
    states, actions = allowed.shape
    is_allowed, longest = allowed.reshape(-1), 0
    for pair in range(first * actions, last * actions):
        begin, end = np.uint64(starts[pair]), np.uint64(starts[pair + 1])
        total, sound = 0.0, True
        for entry in range(begin, end):
            chance, column = given[entry], np.uint32(columns[entry])
            probabilities[entry], next_states[entry] = chance, column
            total += chance
            sound &= (chance >= 0) & (column < states)
        if not is_allowed[pair]:
            probabilities[begin:end], next_states[begin:end] = 0.0, pair // actions
            continue
        if not (sound and abs(total - 1) <= slack):
            return pair, 0
        if abs(total - 1) > 2.0**-51:
            probabilities[begin:end] /= total
        longest = max(longest, np.int64(end - begin))
    return -1, longest


@threads.kernel
def _mean_rewards(rows: Rows, rewards: np.ndarray, means: np.ndarray) -> float:
    starts, _, probabilities = rows
    cancellation = 0.0
    for pair in range(len(means)):
        mean = size = 0.0
        for entry in range(starts[pair], starts[pair + 1]):
            mean += probabilities[entry] * rewards[entry]
            size += probabilities[entry] * abs(rewards[entry])
        means[pair], cancellation = mean, max(cancellation, size - abs(mean))
    return cancellation


def _bad_probabilities(draft: Draft, pair: int) -> ModelError:
    labels, entries = draft.labels, slice(draft.starts[pair], draft.starts[pair + 1])
    where = labels.pair(*divmod(pair, len(labels.actions)))
    chances = draft.probabilities[entries].astype(np.float64)
    for next_state, chance in zip(draft.next_states[entries], chances, strict=True):
        if not 0 <= next_state < len(labels.states):
            return ModelError(f"For {where}, the next state {next_state} does not exist.")
        if not chance >= 0:
            return ModelError(
                f"For {where}, the probability of {labels.states[next_state]!r} is {chance:.10g}, "
                "but it must be a number from 0 to 1."
            )
    fix = "Look for a missing or repeated outcome. Divide counts or rounded figures by their sum."
    if not chances.any():
        fix = "If the action is impossible there, or the state is terminal, declare it so."
    for names, index in zip(labels, divmod(pair, len(labels.actions)), strict=True):
        if isinstance(label := names[index], str):
            twins = (x for x in names.labels if x != label and _letters(x) == _letters(label))
            fix += "".join(f" Note that {twin!r} is another label." for twin in islice(twins, 1))
    return ModelError(f"For {where}, the probabilities sum to {chances.sum():.8g}, not 1. {fix}")


def _letters(label: Any) -> str:
    return str(label).casefold().strip(" .")
