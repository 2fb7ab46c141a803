"""One experiment's results and pictures."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import ArrayLike

from tdlearn import pages
from tdlearn.experiments import statistics
from tdlearn.experiments.comparison_plots import draw_band, on_one_grid
from tdlearn.experiments.statistics import Estimate
from tdlearn.training import plots
from tdlearn.training.run import Run

_HEADER = ["Result", "Measured (95% interval)", "Known", "Verdict"]
_SHADES = LinearSegmentedColormap.from_list("", ["white", "#8fbfe6"]).with_extremes(bad="#57606a")


class Result(NamedTuple):
    what: str
    measured: Estimate
    known: str
    verdict: str


class Chapter:
    """`text` is a title line, and then paragraphs. A sample is a number for each seed."""

    def __init__(self, text: str | None) -> None:
        self.title, *self.paragraphs = inspect.cleandoc(text or "Untitled").split("\n\n")
        self.results: list[Result] = []
        self._panels: list[Callable[[Any], None]] = []

    def equals(self, what: str, sample: ArrayLike, known: float, within: float = 1e-6) -> None:
        """It is said that the sample's mean lies `within` this much of `known`."""
        measured = statistics.mean(sample)
        gap, margin = abs(measured.value - known), np.nan_to_num(measured.high - measured.value)
        verdict = (
            "agrees" if gap <= within else "cannot tell" if gap <= within + margin else "differs"
        )
        slack = f" ± {pages.shown(within)}" if within > 1e-3 else ""
        self._add(what, measured, pages.shown(known) + slack, verdict)

    def exceeds(self, what: str, more: ArrayLike, less: ArrayLike) -> None:
        """It is said that `more` has the larger mean. `less` may be one number."""
        gap = statistics.difference(more, less)
        verdict = "agrees" if gap.low > 0 else "the opposite" if gap.high < 0 else "cannot tell"
        self._add(what, gap, "above 0", verdict)

    def curves(
        self, title: str, x: ArrayLike, samples: Mapping[str, ArrayLike], **style: Any
    ) -> None:
        """Draw the mean of each (seeds, len(x)) array. `style` is for Matplotlib's `Axes.set`."""
        self._draw_curves(title, {name: (x, one) for name, one in samples.items()}, style)

    def learning_curves(self, title: str, runs: Mapping[str, Sequence[Run]], **style: Any) -> None:
        """Draw the mean training return of each name's runs."""
        curves = {name: on_one_grid([run.history for run in some]) for name, some in runs.items()}
        self._draw_curves(title, curves, {"xlabel": "steps"} | style)

    def dots(self, title: str, samples: Mapping[str, ArrayLike]) -> None:
        """Draw a dot for each seed, and a bar for the interval of their mean."""

        def draw(axes: Any) -> None:
            for row, sample in enumerate(map(np.asarray, samples.values())):
                spread, (mean, *ends) = np.linspace(-0.2, 0.2, len(sample)), statistics.mean(sample)
                axes.plot(ends, [row, row], color=f"C{row}", linewidth=12, alpha=0.25)
                axes.plot(sample, row + spread, ".", color=f"C{row}", markersize=4)
                axes.plot(mean, row, "|", color="black", markersize=14)
            axes.set_yticks(range(len(samples)), list(samples))
            axes.set(title=title, ylim=(len(samples) - 0.5, -0.5))

        self._panels.append(draw)

    def grid(self, title: str, shades: ArrayLike, texts: ArrayLike) -> None:
        """Draw a table of shaded cells, with a text in each. NaN is a wall."""

        def draw(axes: Any) -> None:
            axes.pcolormesh(shades, cmap=_SHADES, edgecolors="#d8dee4", linewidth=0.5)
            for (row, column), text in np.ndenumerate(texts):
                axes.text(column + 0.5, row + 0.5, text, ha="center", va="center")
            axes.set(title=title, aspect="equal")
            axes.invert_yaxis()
            axes.set_axis_off()

        self._panels.append(draw)

    def figure(self) -> Any:
        """A Matplotlib figure of all that was drawn."""
        with plots.panels(max(1, len(self._panels)), height=2.9) as (figure, all_axes):
            for draw, axes in zip(self._panels, all_axes, strict=False):
                draw(axes)
        return figure

    def __repr__(self) -> str:
        return f"{self.title}\n{pages.Table([[_HEADER, *self.results]], [])}".rstrip()

    def _repr_html_(self) -> str:
        text = [pages.element("h2", self.title), *(pages.element("p", p) for p in self.paragraphs)]
        picture = plots.svg(self.figure()) if self._panels else ""
        return "".join([*text, picture, pages.table(_HEADER, self.results)])

    def _add(self, *result: Any) -> None:
        self.results.append(Result(*result))

    def _draw_curves(self, title: str, curves: Mapping[str, Any], style: dict[str, Any]) -> None:
        def draw(axes: Any) -> None:
            for number, (name, (x, samples)) in enumerate(curves.items()):
                mean, *band = np.transpose([statistics.mean(one) for one in np.transpose(samples)])
                draw_band(axes, x, mean, band, f"C{number}").set_label(name)
            plots.label_steps(axes, title)
            axes.set(**style)
            if len(curves) > 1:
                axes.legend(fontsize="small", framealpha=0.7, edgecolor="none")

        self._panels.append(draw)
