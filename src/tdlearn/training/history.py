"""The course of a run, as a table whose size does not grow with the run."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tdlearn import pages
from tdlearn.checkpoints import Saved
from tdlearn.runners.base import Stretch

_LEAST_ROWS = 200
_SAVED = (
    "_planned",
    "_sums",
    "_seconds",
    "_scores",
    "_metrics",
    "_steps",
    "_row",
    "_clock",
    "_origin",
    "_earlier",
)


class History(Mapping[str, np.ndarray]):
    """Named columns, with a row for each report. NaN stands where a row has nothing to say.

    `step`, `seconds`, `updates` and `episodes` are totals so far. `episode_return`,
    `episode_length` and the agent's metrics are means since the row before. `evaluation` is the
    policy's score, and `suboptimality` its exact loss where the model is known. Each
    scheduled setting has a column with its value.
    """

    def __init__(self, columns: dict[str, np.ndarray]) -> None:
        self._columns = columns

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._columns:
            raise KeyError(f"{name!r} is not one of the columns {', '.join(self._columns)}")
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def mean_return(self) -> float:
        """The training return, averaged over steps: the area under the learning curve."""
        steps, returns = self["step"], self["episode_return"]
        known = np.isfinite(returns)
        if not known.any():
            return math.nan
        curve = np.interp(steps, steps[known], returns[known])
        return float(np.average(curve, weights=np.diff(steps, prepend=0)))

    def __repr__(self) -> str:
        return f"History({len(self['step'])} rows of {', '.join(self)})"

    def _repr_html_(self) -> str:
        rows = np.unique(
            np.linspace(0, len(self["step"]) - 1, min(10, len(self["step"]))).astype(int)
        )
        return pages.table(
            list(self), zip(*(column[rows].tolist() for column in self.values()), strict=True)
        )


class Ledger:
    """Adds blocks up into rows. A block belongs to the row in which it starts, so the rows are
    the same however the run is cut into stretches.
    """

    def __init__(
        self,
        steps: int,
        evaluations: int,
        scores: list[str],
        schedules: Mapping[str, Callable[..., np.ndarray]],
    ) -> None:
        turns = max(1, min(evaluations, steps))
        self._rows_a_turn = -(-_LEAST_ROWS // turns)
        self._planned, self._rows, self._schedules = steps, turns * self._rows_a_turn, schedules
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(self._rows))
        self._seconds = np.zeros(self._rows)
        self._scores = {name: np.full(self._rows, np.nan) for name in scores}
        self._metrics: list[str] = []
        self._steps = self._row = 0
        self._clock = 0.0
        # A run that was extended keeps its earlier rows, and has as many again from `_origin`.
        self._origin = 0
        self._earlier: dict[str, np.ndarray] = {}

    def next_report(self, steps: int) -> int:
        """The step count at which the row that holds `steps` is complete."""
        return self._next_mark(steps, self._rows)

    def next_evaluation(self, steps: int) -> int:
        return self._next_mark(steps, self._rows // self._rows_a_turn)

    def add(self, stretch: Stretch, seconds: float) -> None:
        before = np.concatenate([[self._steps], stretch.steps[:-1]])
        rows = np.minimum(self._passed(before, self._rows), self._rows - 1)
        updates = stretch.metrics["updates"]
        self._metrics = [name for name in stretch.metrics if name != "updates"]
        amounts = {
            "steps": stretch.steps - before,
            "updates": updates,
            "episodes": stretch.episodes.number,
            "returns": stretch.episodes.returns,
            "lengths": stretch.episodes.lengths,
        }
        for name in self._metrics:
            amounts[f"sum of {name}"] = np.where(updates, stretch.metrics[name], 0.0) * updates
        for name, values in amounts.items():
            np.add.at(self._sums[name], rows, values.astype(np.float64))
        times = np.linspace(self._clock, seconds, len(rows) + 1)[1:]
        np.maximum.at(self._seconds, rows, times)
        self._steps, self._row, self._clock = int(stretch.steps[-1]), rows[-1], seconds

    def add_score(self, name: str, score: float) -> None:
        if self._steps == self._origin and self._earlier:
            self._earlier[name][-1] = score
        else:
            self._scores[name][self._row] = score

    def saved(self) -> Saved:
        return {
            name: dict(v) if isinstance(v := getattr(self, name), dict) else v for name in _SAVED
        }

    def load(self, saved: Saved) -> bool:
        """Returns whether the run is now longer than was planned then."""
        planned = self._planned
        blank = {name: getattr(self, name) for name in ("_sums", "_seconds", "_scores")}
        vars(self).update(saved, _sums=defaultdict(self._sums.default_factory, saved["_sums"]))
        extended = planned > max(self._planned, self._steps)
        if extended:
            vars(self).update(
                blank, _earlier=dict(self.history()), _planned=planned, _origin=self._steps, _row=0
            )
        return extended

    def history(self, finished: bool = True) -> History:
        """The rows so far. Until the run has `finished`, an incomplete last row is left out."""
        sums, used = self._sums, self._sums["steps"] > 0
        if not finished:
            used[self._passed(self._steps, self._rows) :] = False

        def total(name: str) -> np.ndarray:
            earlier = self._earlier.get("step" if name == "steps" else name, np.zeros(0))
            return (sums[name].cumsum() + earlier[-1:].sum()).astype(np.int64)

        def mean(name: str, count: str) -> np.ndarray:
            return sums[name] / np.where(sums[count] > 0, sums[count], np.nan)

        columns = {
            "step": total("steps"),
            "seconds": self._seconds,
            "updates": total("updates"),
            "episodes": total("episodes"),
            "episode_return": mean("returns", "episodes"),
            "episode_length": mean("lengths", "episodes"),
            **self._scores,
        }
        columns |= {name: mean(f"sum of {name}", "updates") for name in self._metrics}
        columns |= {name: line(columns["step"]) for name, line in self._schedules.items()}
        earlier = self._earlier
        return History(
            {
                name: np.concatenate([earlier.get(name, column[:0]), column[used]])
                for name, column in columns.items()
            }
        )

    def _passed(self, steps: Any, marks: int) -> Any:
        return (steps - self._origin) * marks // (self._planned - self._origin)

    def _next_mark(self, steps: int, marks: int) -> int:
        span = self._planned - self._origin
        return int(self._origin - (self._passed(steps, marks) + 1) * span // -marks)
