"""Writing files so that a crash leaves the old version whole."""

import os
import uuid
from pathlib import Path

from tdlearn.errors import FileError


def write_atomically(path: Path, content: bytes) -> None:
    """Write beside `path`, flush to disk, then rename once."""
    aside = path.parent / f".{path.name}.{uuid.uuid4().hex}.part"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with aside.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            aside.replace(path)
        finally:
            aside.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier version is unchanged. "
            "Check the path, its permissions and the free space."
        ) from error
