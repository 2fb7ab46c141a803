"""Reading a sheet's cells as labels, numbers and flags."""

import math
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from tdlearn.errors import ModelError
from tdlearn.models.sheets import Sheet, is_blank

_GROUPS = r"[1-9]\d{0,2}(?:%s\d{3})+"
_FORMS = {
    ".": re.compile(rf"(?:\d+|{_GROUPS % '[, ]'})(?:\.\d*)?(?:e[-+]?\d+)?|\.\d+(?:e[-+]?\d+)?"),
    ",": re.compile(rf"(?:\d+|{_GROUPS % '[. ]'})(?:,\d*)?(?:e[-+]?\d+)?|,\d+(?:e[-+]?\d+)?"),
}
_NAMES = {".": "point", ",": "comma"}
_FLAGS = dict.fromkeys(["true", "yes", "y", "t", "1", "1.0", "1,0"], True)
_FLAGS |= dict.fromkeys(["false", "no", "n", "f", "0", "0.0", "0,0"], False)


def labels(sheet: Sheet, *names: str) -> tuple[list[Any], list[np.ndarray]]:
    """The labels in some columns, in order of appearance, and each column as indices.

    A file's labels are always text, so that "007" and "NA" stay what they are.
    """
    columns = [sheet.columns[name] for name in names]
    if len({column.dtype for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    try:
        codes, distinct = pd.factorize(np.concatenate(columns), use_na_sentinel=False)
    except TypeError as error:
        raise ModelError(f"{sheet.name} has a label that is not hashable: {error}.") from error
    if (blank := is_blank(distinct)).any():
        column, row = divmod(int(blank[codes].argmax()), len(columns[0]))
        raise ModelError(f"{sheet.at(row)} has no {names[column]}. Fill it in, or delete the row.")
    numbers: dict[Any, int] = {}
    tidied = (_label(value, sheet.is_file) for value in distinct.tolist())
    merged = np.array([numbers.setdefault(label, len(numbers)) for label in tidied])
    return list(numbers), np.split(merged[codes], len(names))


def _label(value: Any, as_text: bool) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip() if as_text else value
    if isinstance(value, float) and value.is_integer() and as_text:
        value = int(value)
    return str(value) if as_text else value


def flags(sheet: Sheet, name: str) -> np.ndarray:
    codes, distinct = pd.factorize(sheet.columns[name], use_na_sentinel=False)
    values = [_FLAGS.get(str(cell).strip().lower()) for cell in distinct]
    if None in values:
        bad = values.index(None)
        raise ModelError(
            f"{sheet.at(int((codes == bad).argmax()))}: {name} is {distinct[bad]!r}, but it must "
            "be true or false, or 1 or 0."
        )
    return np.array(values, bool)[codes]


def numbers(sheet: Sheet, *names: str) -> list[np.ndarray]:
    """Columns as floats. Cells such as 0,5 settle what the table's 1,250 means."""
    columns = [sheet.columns[name] for name in names]
    if all(column.dtype.kind in "biuf" and np.isfinite(column).all() for column in columns):
        return [column.astype(np.float64) for column in columns]
    cells = np.concatenate([column.astype(object) for column in columns])
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)

    def refuse(which: int, problem: str) -> ModelError:
        column, row = divmod(int((codes == which).argmax()), len(columns[0]))
        return ModelError(f"{sheet.at(row)}: the {names[column]} {problem}")

    values, unsure = np.empty(len(distinct)), {}
    marks: set[str] = set()
    for which, cell in enumerate(distinct):
        readings = _readings(cell)
        if not readings:
            missing = is_blank(distinct[which : which + 1])[0]
            raise refuse(which, "is missing." if missing else f"is {cell!r}, not a finite number.")
        values[which] = next(iter(readings.values()))
        if len(readings) == 1:
            marks |= readings.keys()
        elif readings["."] != readings[","]:
            unsure[which] = readings
    if not marks and sheet.separator in (",", "\t", "|", None):
        # Only semicolons hint at decimal commas, but a comma in a number is never plain.
        marks = set() if any("," in distinct[which] for which in unsure) else {"."}
    for which, readings in unsure.items():
        if len(marks) != 1:
            both = " or ".join(f"{readings[mark]:.10g}" for mark in _NAMES)
            problem = f"{distinct[which]!r} could mean {both}. Write it without a thousands "
            raise refuse(which, problem + "separator, or with one more decimal.")
        values[which] = readings[min(marks)]
    return np.split(values[codes], len(names))


def _readings(cell: Any) -> dict[str, float]:
    """What a cell is worth if decimals follow a point, and if they follow a comma."""
    try:
        value = float(cell)
        if not math.isfinite(value):
            return {}
        if not isinstance(cell, str) or "." not in cell:
            return dict.fromkeys(_NAMES, value)
        if len(cell.rpartition(".")[2].strip()) != 3:
            return {".": value}
    except TypeError:
        return {}
    except ValueError:
        pass

    text = unicodedata.normalize("NFKC", str(cell)).lower().replace("−", "-").replace("⁄", "/")
    text = re.sub(r"(?<=\d)['’](?=\d)", " ", text)
    text = "".join(c for c in text if unicodedata.category(c) != "Sc").strip()
    if text.startswith("(") and text.endswith(")"):  # An accountant's minus.
        text = "-" + text[1:-1]
    found = re.fullmatch(r"([-+]?)\s*(.*?)\s*(%|/\s*[1-9]\d*)?", text, re.DOTALL)
    assert found
    sign, digits, suffix = found.groups()
    divisor = 100 if suffix == "%" else int(suffix[1:]) if suffix else 1
    return {
        mark: float(sign + re.sub(rf"[^\de+\-{mark}]", "", digits).replace(",", ".")) / divisor
        for mark, form in _FORMS.items()
        if form.fullmatch(digits)
    }
