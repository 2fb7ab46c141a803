"""What a run keeps in its folder as it goes, and when."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tdlearn import checkpoints
from tdlearn.checkpoints import Saved
from tdlearn.extras import needed
from tdlearn.training.history import History

_LEAST_SECONDS = 180.0
_WORK_FOR_A_SAVE = 30  # So saving takes about 3% of a run at most.
_CAUTIOUS_BYTES_A_SECOND = 200e6


class Checkpointer:
    """Saves every `every` steps, or else every few minutes, and less often if saving is slow."""

    def __init__(self, path: Path, every: int | None, state_bytes: int, steps: int) -> None:
        self._path, self._every = path, every
        self._plan(steps, state_bytes / _CAUTIOUS_BYTES_A_SECOND)

    def is_due(self, steps: int) -> bool:
        return steps >= self.next_step or time.monotonic() >= self._next_time

    def save(self, contents: Callable[[], Saved | None], steps: int) -> bool:
        began = time.monotonic()
        if (saved := contents()) is None:
            return False
        checkpoints.write(self._path, saved)
        self._plan(steps, time.monotonic() - began)
        return True

    def _plan(self, steps: int, seconds_a_save: float) -> None:
        self.next_step = (steps // self._every + 1) * self._every if self._every else np.inf
        wait = np.inf if self._every else max(_LEAST_SECONDS, _WORK_FOR_A_SAVE * seconds_a_save)
        self._next_time = time.monotonic() + wait


class Board:
    """Writes each row of the history to TensorBoard once."""

    def __init__(self, folder: Path) -> None:
        self._library = needed("tensorboardX", "tensorboard", "tensorboard=True")
        self._folder = folder
        self._writer = None
        self._step = 0

    def add(self, history: History) -> None:
        # A resumed run writes all its rows again, and TensorBoard drops the earlier ones.
        self._writer = writer = self._writer or self._library.SummaryWriter(
            str(self._folder), purge_step=0
        )
        for row in np.flatnonzero(history["step"] > self._step):
            self._step = int(history["step"][row])
            for name, column in history.items():
                if name != "step" and not np.isnan(column[row]):
                    writer.add_scalar(name, float(column[row]), self._step)
        writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
