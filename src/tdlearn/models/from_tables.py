"""Models stated as a table of outcomes, or estimated from a log of transitions."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from tdlearn.errors import ModelError, suggestion
from tdlearn.models import cells, estimating, sheets
from tdlearn.models.draft import Draft, from_outcomes
from tdlearn.spaces.labels import Names

_SHARED_COLUMNS = (["state"], ["action"], ["next_state"], ["reward", "cost"])
_SUGGEST_AMONG = 5000


def table_draft(source: Any, terminal: Any, start_state: Hashable) -> Draft:
    sheet = sheets.read(source, [*_SHARED_COLUMNS, ["probability"]])
    amount = "cost" if "cost" in sheet.columns else "reward"
    states, (state, next_state) = cells.labels(sheet, "state", "next_state")
    actions, (action,) = cells.labels(sheet, "action")
    probability, reward = cells.numbers(sheet, "probability", amount)

    names = Names(states)
    is_one = isinstance(terminal, str) or not isinstance(terminal, Iterable)
    declared = [
        _find(names, label, "terminal state") for label in ([terminal] if is_one else terminal)
    ]
    has_rows = np.bincount(state, minlength=len(states)) > 0
    has_rows[declared] = True
    if not has_rows.all():
        raise _dead_end(
            sheet, states, next_state, has_rows, "declare it with terminal=[...] or --terminal"
        )

    start = None if start_state is None else _find(names, start_state, "start state")
    columns = state, action, next_state, probability, reward
    draft = from_outcomes(states, actions, columns, declared, start)
    draft.in_costs = amount == "cost"
    return draft


def log_draft(source: Any, start_state: Hashable, unexplored: str) -> Draft:
    """Each distinct (next state, reward) of a pair gets its share of that pair's rows."""
    sheet = sheets.read(source, [*_SHARED_COLUMNS, ["terminated"]])
    amount = "cost" if "cost" in sheet.columns else "reward"
    states, (state, next_state) = cells.labels(sheet, "state", "next_state")
    actions, (action,) = cells.labels(sheet, "action")
    (reward,), ends = cells.numbers(sheet, amount), cells.flags(sheet, "terminated")

    steps = pd.DataFrame(dict(enumerate([state, action, next_state, reward, ends])))
    tally = steps.value_counts(sort=False).reset_index()
    counts = estimating.Counts(*(tally[column].to_numpy() for column in tally))
    if (loose := counts.loose(len(states))).any():
        if unexplored == "refuse":
            known = np.bincount(counts.next_state[loose], minlength=len(states)) == 0
            fix = 'pass unexplored="drop" to omit steps into it, or "terminal" to value it at 0'
            raise _dead_end(sheet, states, next_state, known, fix)
        ending = counts._replace(ends=counts.ends | loose)
        counts = ending if unexplored == "terminal" else counts.without_loose(len(states))

    used, renumbered = np.unique([counts.state, counts.next_state], return_inverse=True)
    state, next_state = renumbered.reshape(2, -1)
    draft = estimating.draft(
        [states[i] for i in used], actions, counts._replace(state=state, next_state=next_state)
    )
    if start_state is not None:
        start = _find(draft.labels.states, start_state, "start state")
        draft.start = 1.0 * (np.arange(len(draft.terminal)) == start)
    draft.in_costs = amount == "cost"
    return draft


def _find(names: Names, label: Any, kind: str) -> int:
    """A file's labels are text, so 3 may name "3"."""
    found = names.find(label)
    found = names.find(str(label)) if found is None else found
    if found is None:
        hint = suggestion(str(label), map(str, names.labels[:_SUGGEST_AMONG]))
        raise ModelError(f"The {kind} {label!r} is not in the table.{hint}")
    return found


def _dead_end(
    sheet: sheets.Sheet, states: list[Any], next_state: np.ndarray, known: np.ndarray, fix: str
) -> ModelError:
    row = int((~known[next_state]).argmax())
    label = states[next_state[row]]
    others = (str(states[index]) for index in np.flatnonzero(known)[:_SUGGEST_AMONG])
    return ModelError(
        f"{sheet.at(row)} leads to the state {label!r}, which has no rows of its own."
        f"{suggestion(str(label), others)} If it is spelled right, add its rows, or {fix}."
    )
