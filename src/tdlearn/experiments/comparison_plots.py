"""The figure of a comparison."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tdlearn.experiments.statistics import bootstrap_interval, interquartile_mean
from tdlearn.training import plots
from tdlearn.training.history import History

_POINTS = 40


def figure(comparison: Any) -> Any:
    agents, envs, seeds = comparison.names
    with plots.panels(1 + len(envs), height=3.0) as (whole, (summary, *others)):
        lines = {}
        for row, agent in enumerate(agents):
            value, low, high = comparison.iqm[agent]
            (lines[agent],) = summary.plot(
                [low, high], [row, row], color=f"C{row}", linewidth=5, alpha=0.6
            )
            summary.plot(value, row, "|", color="black", markersize=12)
            for axes, env in zip(others, envs, strict=True):
                runs = [comparison.runs[agent, env, seed] for seed in seeds]
                _draw_iqm(axes, [run.history for run in runs if hasattr(run, "history")], f"C{row}")
                plots.label_steps(axes, f"{env}: training return")
        unit = "normalised score" if comparison.random else "score"
        summary.set(
            title="Interquartile mean, 95% interval", xlabel=unit, ylim=(len(agents) - 0.5, -0.5)
        )
        summary.set_yticks(range(len(agents)), [name[:24] for name in agents])
        plots.legend(whole, lines)
    return whole


def on_one_grid(histories: Sequence[History]) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and the smoothed training return (run, step) of each run that ended an episode."""
    pairs = [(history["step"], history["episode_return"]) for history in histories]
    known = [(x[seen], y[seen]) for x, y in pairs if (seen := np.isfinite(y)).any()]
    if not known:
        return np.zeros(0), np.zeros((0, 0))
    fine = np.linspace(min(x[0] for x, _ in known), max(x[-1] for x, _ in known), 5 * _POINTS)
    curves = np.array([fine, *(np.interp(fine, *one) for one in known)])
    smoothed = curves.reshape(len(curves), _POINTS, -1).mean(axis=2)
    return smoothed[0], smoothed[1:]


def draw_band(axes: Any, x: Any, middle: Any, band: Any, color: str) -> Any:
    axes.fill_between(x, *band, color=color, alpha=0.18, linewidth=0)
    return axes.plot(x, middle, color=color, linewidth=1.4)[0]


def _draw_iqm(axes: Any, histories: Sequence[History], color: str) -> None:
    steps, curves = on_one_grid(histories)
    if len(curves):
        columns = curves.T[..., None]
        band = [bootstrap_interval(interquartile_mean, one, resamples=500) for one in columns]
        draw_band(axes, steps, interquartile_mean(columns), np.transpose(band), color)
