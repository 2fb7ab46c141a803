"""The run folder: its files, and the lock that keeps a second process out."""

import contextlib
import csv
import io
import json
import math
import os
from pathlib import Path
from typing import Any, Self

import filelock
import numpy as np

from tdlearn import checks
from tdlearn.errors import FileError
from tdlearn.files import remove_leftovers, write_atomically
from tdlearn.policies.base import Policy
from tdlearn.policies.loading import POLICY_FILE
from tdlearn.training.history import History

CONFIG_FILE, METRICS_FILE, RESULT_FILE = "config.toml", "metrics.csv", "result.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
_LOCK_FILE = ".lock"


class RunFolder:
    """Nothing is written until `claim`. The system frees the lock when its process dies."""

    def __init__(self, path: str | os.PathLike[str], resume: bool) -> None:
        if not isinstance(path, str | os.PathLike):
            checks.refuse("out", path, "the path of a folder")
        self.path = Path(path).expanduser().absolute()
        self.checkpoint = self.path / CHECKPOINT_FILE
        self._lock = filelock.FileLock(self.path / _LOCK_FILE, blocking=False, thread_local=False)
        self._saved_policy: Policy | None = None
        self.resumed = resume and (self.path / CONFIG_FILE).exists()
        """Whether an earlier launch began this run."""

    def __enter__(self) -> Self:
        if self.resumed:
            self._take_lock()
        else:
            self._check_free()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def claim(self, config: str) -> None:
        """Write the config. Of two runs that race for a folder, only one gets it."""
        if not self.resumed:
            self._take_lock()
            self._check_free()
        remove_leftovers(self.path)
        (self.path / RESULT_FILE).unlink(missing_ok=True)
        write_atomically(self.path / CONFIG_FILE, config.encode())

    def release(self) -> None:
        """Take back the files of a new run that failed in its first block."""
        for name in (CONFIG_FILE, _LOCK_FILE):
            with contextlib.suppress(OSError):
                (self.path / name).unlink()

    def save_policy(self, policy: Policy) -> None:
        if policy is not self._saved_policy:
            policy.save(self.path / POLICY_FILE)
            self._saved_policy = policy

    def save_history(self, history: History) -> None:
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow(history)
        table.writerows(
            zip(*(map(_cell, column.tolist()) for column in history.values()), strict=True)
        )
        write_atomically(self.path / METRICS_FILE, text.getvalue().encode())

    def save_result(self, result: dict[str, Any]) -> None:
        write_atomically(self.path / RESULT_FILE, json.dumps(result, allow_nan=False).encode())

    def _take_lock(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise FileError(
                f"Another process is training in {self.path}. Let it finish or stop it, or choose "
                "another folder."
            ) from None
        except OSError as error:
            raise FileError(
                f"Cannot use {self.path} as a run folder: {error.strerror}. Choose another."
            ) from error

    def _check_free(self) -> None:
        files = CONFIG_FILE, METRICS_FILE, POLICY_FILE, CHECKPOINT_FILE
        if any((self.path / name).exists() for name in files):
            raise FileError(
                f"{self.path} already holds a run, and a run is never overwritten. Choose a new "
                "folder, or go on with that run by resume=True or --resume."
            )


def read_history(folder: Path) -> History:
    path = folder / METRICS_FILE
    try:
        names, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
        table = np.array([[float(cell or "nan") for cell in row] for row in rows if row])
        columns = dict(zip(names, table.reshape(-1, len(names)).T, strict=True))
        counts = {name: columns[name].astype(np.int64) for name in ("step", "updates", "episodes")}
        return History(columns | counts)
    except OSError as error:
        raise FileError(
            f"{folder} is not a run folder: cannot read {METRICS_FILE} ({error.strerror})."
        ) from error
    except (KeyError, ValueError) as error:
        raise FileError(f"{path} is no longer the table that tdlearn wrote: {error}.") from error


def read_result(folder: Path) -> dict[str, Any] | None:
    """None unless the run has ended."""
    try:
        return dict(json.loads((folder / RESULT_FILE).read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, TypeError, ValueError) as error:
        raise FileError(f"Cannot read {folder / RESULT_FILE}: {error}.") from error


def _cell(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return "" if math.isnan(value) else f"{value:.9g}"
