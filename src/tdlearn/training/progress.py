"""Progress on standard error: a bar on a terminal, and occasional lines elsewhere."""

import sys
import time
from typing import Any, Self

import numpy as np

from tdlearn.runners.base import Runner
from tdlearn.training.history import History

_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    def __init__(self, title: str, steps: int, runner: Runner, shown: bool) -> None:
        self.shown = shown
        self._heading = (
            f"{title}: {steps:,} steps, {runner.name} runner, "
            f"{runner.state_bytes / 1e6:,.1f} MB of memory"
        )
        self._total, self._steps, self._status = steps, 0, ""
        self._bar: Any = None
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self.shown:
            print(self._heading, file=sys.stderr, flush=True)
            if sys.stderr.isatty():
                self._bar = _bar(self._total)
                self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        elif self.shown and self._steps:
            self._print_line()

    def report(self, history: History) -> None:
        parts = []
        for label, column in (("return", "episode_return"), ("evaluation", "evaluation")):
            known = history[column][~np.isnan(history[column])]
            if len(known):
                parts.append(f"{label} {known[-1]:.4g}")
        self._status = "  ".join(parts)

    def reach(self, steps: int) -> None:
        self._steps = min(steps, self._total)
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._steps, description=self._status)
        elif self.shown and time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._print_line()

    def _print_line(self) -> None:
        self._last_line = time.monotonic()
        print(
            f"{self._steps:,} of {self._total:,} steps  {self._status}", file=sys.stderr, flush=True
        )


def _bar(total: int) -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(bar_width=24),
        progress.TextColumn("{task.completed:,} steps"),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        progress.TextColumn("{task.description}"),
        console=Console(stderr=True),
        redirect_stdout=sys.stdout.isatty(),
    )
    bar.add_task("", total=total)
    return bar
