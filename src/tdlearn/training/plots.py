"""Figures of histories. They use no pyplot, so they need no screen and leave no state behind."""

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.ticker import EngFormatter

from tdlearn import checks
from tdlearn.training.history import History

_COUNTERS = ("step", "seconds", "updates", "episodes")
_STYLE: Any = {
    "text.parse_math": False,  # A name with dollar signs is not a formula.
    "svg.fonttype": "none",
    "svg.hashsalt": "tdlearn",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "font.size": 9,
}


@contextlib.contextmanager
def panels(count: int, height: float = 2.6) -> Iterator[tuple[Any, list[Any]]]:
    """A figure with `count` axes, up to three to a row."""
    with matplotlib.rc_context(_STYLE):
        columns = 2 if count == 4 else min(count, 3)
        rows = -(-count // columns)
        figure = _Figure(
            figsize=(max(5.5, 3.6 * columns), height * rows + 0.4), layout="constrained"
        )
        yield figure, [figure.add_subplot(rows, columns, 1 + index) for index in range(count)]


def history_figure(histories: Mapping[str, History], columns: Sequence[str] = ()) -> Any:
    known = list(dict.fromkeys(name for history in histories.values() for name in history))
    checks.known_names("The history", columns, known)
    measured = [name for name in known if name not in _COUNTERS and _has_values(histories, name)]
    columns = columns or measured or ["episode_return"]
    with panels(len(columns)) as (figure, all_axes):
        lines = {}
        for axes, name in zip(all_axes, columns, strict=True):
            for number, (label, history) in enumerate(histories.items()):
                shown = np.isfinite(history.get(name, np.nan) + history["step"])
                if shown.any():
                    points = history["step"][shown], history[name][shown]
                    marker = "." if shown.sum() < 30 else None
                    (lines[label],) = axes.plot(
                        *points, color=f"C{number}", linewidth=1.2, marker=marker
                    )
            label_steps(axes, name.replace("_", " "))
        if len(histories) > 1:
            legend(figure, lines)
    return figure


def _has_values(histories: Mapping[str, History], column: str) -> bool:
    return any(np.isfinite(history.get(column, np.nan)).any() for history in histories.values())


def label_steps(axes: Any, title: str, counted: str = "steps") -> None:
    axes.set(title=title, xlabel=counted)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def legend(figure: Any, lines: Mapping[str, Any]) -> None:
    figure.legend(
        list(lines.values()), list(lines), loc="outside upper center", ncols=3, frameon=False
    )


def svg(figure: Any) -> str:
    """For a page. Matplotlib escapes the text."""
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


class _Figure(matplotlib.figure.Figure):
    """One that a notebook shows although pyplot knows nothing of it."""

    def _repr_svg_(self) -> str:
        return svg(self)
