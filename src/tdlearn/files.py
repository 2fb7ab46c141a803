"""Writing files so that a crash leaves the old version whole."""

import contextlib
import csv
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tdlearn.errors import FileError

_ASIDE = ".part"
_NUMERAL = re.compile(r"-?\d+(\.\d+)?")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write in a folder beside `path`. Then flushes it, and renames once."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(_ASIDE, f".{path.name}.", path.parent) as folder:
            aside = Path(folder, path.name)
            aside.touch()
            usual_mode = aside.stat().st_mode
            yield aside
            aside.chmod(usual_mode)
            with aside.open("rb+") as file:
                os.fsync(file.fileno())
            aside.replace(path)
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier version is unchanged. "
            "Check the path, its permissions and the free space."
        ) from error


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as aside:
        aside.write_bytes(content)


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """For a spreadsheet."""
    text = io.StringIO()
    csv.writer(text).writerows([inert(x) if isinstance(x, str) else x for x in row] for row in rows)
    write_atomically(path, text.getvalue().encode("utf-8-sig", errors="replace"))


def inert(text: str) -> str:
    """With an apostrophe before it, if a spreadsheet would run it as a formula."""
    runs = text.lstrip()[:1] in ("=", "+", "-", "@") or text[:1] in ("\t", "\r")
    return f"'{text}" if runs and not _NUMERAL.fullmatch(text) else text


def remove_leftovers(folder: Path) -> None:
    """Delete what a killed process left half written. No other may be writing in `folder`."""
    for aside in folder.glob(f".*{_ASIDE}"):
        shutil.rmtree(aside, ignore_errors=True)
