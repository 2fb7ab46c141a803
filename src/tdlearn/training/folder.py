"""The run folder: config.toml, metrics.csv and policy.safetensors."""

import csv
import io
import math
import os
from pathlib import Path

from tdlearn import checks
from tdlearn.errors import FileError
from tdlearn.files import write_atomically
from tdlearn.policies.base import Policy
from tdlearn.policies.loading import POLICY_FILE
from tdlearn.training.history import History

CONFIG_FILE, METRICS_FILE = "config.toml", "metrics.csv"


class RunFolder:
    """A folder that holds no run yet. Nothing is written until `claim`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            checks.refuse("out", path, "the path of a folder")
        self.path = Path(path).expanduser().absolute()
        self._saved_policy: Policy | None = None
        if any((self.path / name).exists() for name in (CONFIG_FILE, METRICS_FILE, POLICY_FILE)):
            raise self._taken()

    def claim(self, config: str) -> None:
        """Write the config. Of two runs that race for a folder, only one gets it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / CONFIG_FILE).open("x", encoding="utf-8") as file:
                file.write(config)
        except OSError as error:
            if (self.path / CONFIG_FILE).exists() and isinstance(error, FileExistsError):
                raise self._taken() from None
            raise FileError(
                f"Cannot use {self.path} as a run folder: {error.strerror}. Choose another."
            ) from error

    def release(self) -> None:
        """Take back the files of a run that failed before it learned anything."""
        for name in (CONFIG_FILE, METRICS_FILE):
            (self.path / name).unlink(missing_ok=True)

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

    def _taken(self) -> FileError:
        return FileError(
            f"{self.path} already holds a run, and a run is never overwritten. Choose a new folder."
        )


def _cell(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return "" if math.isnan(value) else f"{value:.9g}"
