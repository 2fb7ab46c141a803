"""Finding named columns in a file or a data frame, as people really save them."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tdlearn.errors import FileError, ModelError, suggestion

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}
_HEADER_WITHIN = 200  # Rows.
_SEPARATORS = ",;\t|"


@dataclass
class Sheet:
    """The wanted columns of a table, without its empty rows."""

    name: str
    columns: dict[str, np.ndarray]
    row_numbers: np.ndarray
    """As the user's own program counts them."""
    is_file: bool
    separator: str | None = None

    def at(self, row: int) -> str:
        """Names a row, and what it is about."""
        if "state" not in self.columns or "action" not in self.columns:
            return f"{self.name}, row {self.row_numbers[row]}"
        state, action = (
            self.columns[name][row : row + 1].tolist()[0] for name in ("state", "action")
        )
        return f"{self.name}, row {self.row_numbers[row]} (state {state!r}, action {action!r})"


class IfPresent(tuple[str, ...]):
    """A choice of names for a column that a table need not have."""


def read(source: Any, wanted: Sequence[Sequence[str]]) -> Sheet:
    """`wanted` lists the columns. Each is a choice of names, of which the table must have one."""
    if not isinstance(source, str | os.PathLike):
        return _from_frame("The table", _as_frame(source), wanted, is_file=False)
    path = Path(source)
    if not path.is_file():
        nearby = (other.name for other in path.parent.glob("*.*"))
        raise FileError(f"There is no file {path}.{suggestion(path.name, nearby)}")
    if path.suffix.lower() in _PARQUET:
        return _from_frame(str(path), _read_with(pd.read_parquet, path), wanted, is_file=True)
    if path.suffix.lower() in _WORKBOOKS:
        return _from_workbook(path, wanted)
    return _from_text(path, wanted)


def _from_text(path: Path, wanted: Sequence[Sequence[str]]) -> Sheet:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
    except UnicodeDecodeError as error:
        raise FileError(
            f'{path} is not UTF-8 text ({error.reason}). Save it as "CSV UTF-8", or as .xlsx.'
        ) from error
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error

    # The header alone is a sure guide to the dialect; titles and decimal commas are not.
    separators: list[str] = []
    candidates: list[list[str]] = []
    for line in lines[:_HEADER_WITHIN]:
        try:
            separators.append(csv.Sniffer().sniff(line.strip("\r\n")[:2000], _SEPARATORS).delimiter)
        except csv.Error:
            separators.append(",")
        candidates.append(next(_cells([line[:2000]], separators[-1], strict=False), []))
    header = _find_header(str(path), candidates, wanted)
    reader = _cells(lines[header:], separators[header], strict=True)
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise ModelError(
            f"{path}, row {header + len(rows) + 1} cannot be read ({error}). Check its quotes."
        ) from error
    sheet = _from_rows(str(path), rows, header, wanted)
    sheet.separator = separators[header]
    return sheet


def _cells(lines: Iterable[str], separator: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _from_workbook(path: Path, wanted: Sequence[Sequence[str]]) -> Sheet:
    options = {"sheet_name": None, "header": None, "dtype": object, "na_filter": False}
    found, faults = [], []
    for title, frame in _read_with(pd.read_excel, path, engine="calamine", **options).items():
        name, rows = f"{path}, sheet {title!r}", frame.to_numpy().tolist()
        try:
            found.append((name, rows, _find_header(name, rows[:_HEADER_WITHIN], wanted)))
        except ModelError as error:
            faults.append(error)
    if not found:
        raise faults[0]
    if len(found) > 1:
        raise ModelError(
            f"Both {found[0][0]} and {found[1][0]} hold a model. Keep one, or pass "
            "pandas.read_excel(path, sheet_name=...) for the one that you mean."
        )
    name, rows, header = found[0]
    return _from_rows(name, rows[header:], header, wanted)


def _read_with(reader: Any, path: Path, **options: Any) -> Any:
    try:
        return reader(path, **options)
    except ImportError as error:
        raise FileError(
            f"Reading {path} needs tdlearn's parquet extra: pip install pyarrow"
        ) from error
    except Exception as error:
        raise FileError(f"Cannot read {path} as a {path.suffix} file: {error}") from error


def _as_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if hasattr(source, "schema"):  # Polars and Arrow.
        names = getattr(source, "column_names", None) or source.columns
        source = {name: source[name].to_numpy() for name in names}
    try:
        return pd.DataFrame(source)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"Expected the path of a table, a data frame or a dict of columns, but got "
            f"{type(source).__name__}: {error}"
        ) from error


def _from_frame(name: str, frame: Any, wanted: Sequence[Sequence[str]], is_file: bool) -> Sheet:
    frame = frame.reset_index() if any(frame.index.names) else frame
    _find_header(name, [list(frame.columns)], wanted)
    places = _places(name, list(frame.columns), wanted)
    columns = {key: frame.iloc[:, place].to_numpy() for key, place in places.items()}
    return _without_empty_rows(Sheet(name, columns, np.arange(len(frame)), is_file))


def _from_rows(name: str, rows: list[Any], header: int, wanted: Sequence[Sequence[str]]) -> Sheet:
    """`rows` starts at the header, which has `header` rows above it."""
    titles, width = rows[0], len(rows[0])
    for number, row in enumerate(rows):
        if len(row) != width:
            if any(cell.strip() for cell in row[width:]):
                raise ModelError(
                    f"{name}, row {header + number + 1} has {len(row)} cells, but the header has "
                    f"{width}. Put quotes around any label or number that holds the separator."
                )
            rows[number] = (row + [""] * width)[:width]
    # Joined exports repeat the header.
    kept = np.array([number for number, row in enumerate(rows) if row != titles], np.int64)
    cells = np.array(rows, object)
    columns = {key: cells[kept, place] for key, place in _places(name, titles, wanted).items()}
    return _without_empty_rows(Sheet(name, columns, header + 1 + kept, is_file=True))


def _without_empty_rows(sheet: Sheet) -> Sheet:
    empty = np.arange(len(sheet.row_numbers))
    for column in sheet.columns.values():
        empty = empty[is_blank(column[empty])]
    if len(empty) == len(sheet.row_numbers):
        raise ModelError(f"{sheet.name} has a header, but no rows below it.")
    sheet.columns = {name: np.delete(column, empty) for name, column in sheet.columns.items()}
    sheet.row_numbers = np.delete(sheet.row_numbers, empty)
    return sheet


def is_blank(cells: np.ndarray) -> np.ndarray:
    missing = pd.isna(cells)
    if cells.dtype != object:
        return missing
    return missing | np.array([isinstance(cell, str) and not cell.strip() for cell in cells], bool)


def _plain(title: Any) -> str:
    """`Next State`, `next-state`, `nextState` and `Next state (id)` are one name."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", str(title).casefold())


def _find_header(name: str, rows: list[Any], wanted: Sequence[Sequence[str]]) -> int:
    needed = [choice for choice in wanted if not isinstance(choice, IfPresent)]

    def missing(row: list[Any]) -> list[Sequence[str]]:
        titles = set(map(_plain, row))
        return [choice for choice in needed if titles.isdisjoint(map(_plain, choice))]

    gaps = [missing(row) for row in rows] or [list(needed)]
    best = min(range(len(gaps)), key=lambda number: len(gaps[number]))
    if not gaps[best]:
        return best
    nearest = f" The nearest has {rows[best]}." if len(gaps[best]) < len(needed) else ""
    raise ModelError(
        f"{name} has no column {' or '.join(map(repr, gaps[best][0]))}. One row must name the "
        f"columns {', '.join(' or '.join(choice) for choice in needed)}, in a text file with "
        f"commas, semicolons, tabs or bars between them.{nearest}"
    )


def _places(name: str, titles: list[Any], wanted: Sequence[Sequence[str]]) -> dict[str, int]:
    places: dict[str, int] = {}
    for choice in wanted:
        found = [
            (key, at) for key in choice for at, t in enumerate(titles) if _plain(t) == _plain(key)
        ]
        if len(found) > 1:
            raise ModelError(
                f"{name} has both the columns {titles[found[0][1]]!r} and {titles[found[1][1]]!r}. "
                "Keep one of them."
            )
        places |= dict(found)
    return places
