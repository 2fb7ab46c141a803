"""The names of a finite model's states and actions."""

import json
import numbers
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tdlearn.errors import SpaceError, suggestion

_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
_SUGGEST_AMONG = 5000


class Spelled(str):
    """Stands for a state of the user's own class in a loaded policy: it is that state's repr."""


class Names:
    """Hashable labels in index order."""

    def __init__(self, labels: Sequence[Hashable]) -> None:
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Any:
        return self.labels[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Names) and (
            self.labels == other.labels or self.as_list == other.as_list
        )

    @cached_property
    def as_list(self) -> list[Any]:
        return list(self.labels)

    @cached_property
    def numeric(self) -> bool:
        """Whether a label could be mistaken for an index."""
        return any(_as_number(label) is not None for label in self.labels)

    @cached_property
    def are_indices(self) -> bool:
        """Whether each label is its own index."""
        return self.labels == range(len(self))

    @cached_property
    def by_number(self) -> dict[Any, int]:
        """The index of each label that is a number, or text that spells one, unless two agree."""
        spelled = [_as_number(label) for label in self.labels]
        counts = Counter(spelled)
        return {x: index for index, x in enumerate(spelled) if x is not None and counts[x] == 1}

    def find(self, label: Any) -> int | None:
        """A label's index, or None. The number 3 and the text "3", as files give it, match."""
        if isinstance(label, np.ndarray | list):
            label = _hashable(np.asarray(label, object).tolist())
        try:
            if isinstance(self.labels, range):
                number = _as_number(label)
                return self.labels.index(int(number)) if number == int(number) else None
            if (found := self._indices.get(label)) is not None:
                return found
        except (OverflowError, TypeError, ValueError):
            return None
        if (number := _as_number(label)) is not None:
            found = self.by_number.get(number)
            # Two texts must agree to the letter: "007" is not "7".
            both_text = (
                found is not None and isinstance(label, str) and isinstance(self[found], str)
            )
            return None if both_text else found
        found = self._indices.get(repr(label))
        return found if found is not None and isinstance(self[found], Spelled) else None

    def indices(self, labels: Sequence[Any], kind: str) -> np.ndarray:
        """The index of each of `labels`. `kind` names them in the error for an unknown one."""
        is_plain = isinstance(labels, np.ndarray) and labels.dtype.kind in "iu"
        if is_plain and self.are_indices and 0 <= np.min(labels) <= np.max(labels) < len(self):
            return np.asarray(labels)
        return np.array([self.index(label, kind) for label in labels])

    def index(self, label: Any, kind: str) -> int:
        if (found := self.find(label)) is not None:
            return found
        texts = [name for name in self.labels[:_SUGGEST_AMONG] if isinstance(name, str)]
        examples = ", ".join(map(repr, self.labels[:3]))
        raise SpaceError(
            f"There is no {kind} {label!r}.{suggestion(str(label), texts)} "
            f"The known ones begin {examples}."
        )

    def positions(self, other: "Names", indices: np.ndarray, kind: str | None = None) -> np.ndarray:
        """Our indices for some of `other`'s labels. Without a `kind`, a missing one is -1."""
        if self == other:
            return indices
        if kind is not None:
            return np.array([self.index(other[i], kind) for i in indices.tolist()], np.int64)
        found = (self.find(other[i]) for i in indices.tolist())
        return np.array([-1 if index is None else index for index in found], np.int64)

    def column(self, indices: np.ndarray) -> np.ndarray:
        """Some of the labels, as a column for a data frame."""
        labels = np.fromiter(self.labels, object, len(self))
        whole = all(type(label) is int and abs(label) < 2**63 for label in self.labels)
        return (labels.astype(np.int64) if whole else labels)[indices]

    @cached_property
    def _indices(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}


class Labels(NamedTuple):
    states: Names
    actions: Names

    def pair(self, state: int, action: int) -> str:
        return f"state {self.states[state]!r}, action {self.actions[action]!r}"

    def to_bytes(self) -> np.ndarray:
        """JSON, as an array for a policy file."""
        data = [_describe(self.states, "state"), _describe(self.actions, "action")]
        return np.frombuffer(json.dumps(data, separators=(",", ":")).encode(), np.uint8)

    @staticmethod
    def from_bytes(array: np.ndarray) -> "Labels":
        parts = json.loads(array.tobytes())
        return Labels(
            *(Names(range(p) if isinstance(p, int) else list(map(_read, p))) for p in parts)
        )


def _as_number(label: Any) -> Any:
    """The number that a label is or spells, or None."""
    if not isinstance(label, str):
        return label if isinstance(label, numbers.Real | np.bool_) else None
    if not _NUMERAL.fullmatch(label):
        return None
    return int(label) if label.lstrip("+-").isdigit() else float(label)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _describe(names: Names, kind: str) -> Any:
    if names.are_indices:
        return len(names)
    described = []
    for label in names.labels:
        try:
            described.append(_plain(label))
        except TypeError:
            # A state only has to be recognised, but an action would have to be built.
            if kind == "action" or " at 0x" in repr(label):
                raise SpaceError(
                    f"The {kind} {label!r} cannot be saved, as a policy file holds no code. Use "
                    "text, numbers, tuples, frozensets, an IntEnum or a StrEnum as labels."
                ) from None
            described.append({"repr": repr(label)})
    return described


def _plain(label: Any) -> Any:
    if isinstance(label, Spelled):
        return {"repr": label}
    if label is None or isinstance(label, str | int | float):
        return label
    if isinstance(label, tuple):
        return [_plain(part) for part in label]
    if isinstance(label, frozenset):
        return {"set": sorted(map(_plain, label), key=repr)}
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if isinstance(label, np.number | np.bool_):
        return _plain(label.item())
    raise TypeError


def _read(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_read, data))
    if not isinstance(data, dict):
        return data
    if "set" in data:
        return frozenset(map(_read, data["set"]))
    return bytes.fromhex(data["bytes"]) if "bytes" in data else Spelled(data["repr"])
