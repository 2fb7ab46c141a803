"""The result of `td.compare`, and the ways to show it."""

import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tdlearn import pages
from tdlearn.experiments.jobs import Failure, Outcome
from tdlearn.experiments.statistics import (
    ENOUGH_SEEDS,
    Estimate,
    bootstrap_interval,
    probability_of_improvement,
)
from tdlearn.files import write_atomically, write_csv


@dataclass(frozen=True, repr=False)
class Comparison:
    runs: dict[tuple[str, str, int], Outcome]
    """By agent, environment and seed: a `Run`, or why it failed."""
    policy: str
    steps: int
    random: Mapping[str, float]
    """The random policy's scores, which count as 0. Empty if scores are left raw."""
    reference: Mapping[str, float]

    @cached_property
    def names(self) -> list[list[Any]]:
        """The agents, the environments and the seeds."""
        return [list(dict.fromkeys(column)) for column in zip(*self.runs, strict=True)]

    @property
    def failures(self) -> dict[tuple[str, str, int], Failure]:
        return {cell: run for cell, run in self.runs.items() if isinstance(run, Failure)}

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """For each agent, raw scores (seed, environment). A failed run's is NaN."""
        agents, envs, seeds = self.names
        return {
            agent: np.array(
                [
                    [getattr(self.runs[agent, env, seed], "score", np.nan) for env in envs]
                    for seed in seeds
                ]
            )
            for agent in agents
        }

    @cached_property
    def normalized(self) -> dict[str, np.ndarray]:
        """Like `scores`, on one scale, with a failed run as the worst of its environment."""
        filled = self._filled()
        if not self.random:
            return filled
        zero, one = self._ends
        return {
            agent: (scores - zero) / np.where(one > zero, one - zero, 1)
            for agent, scores in filled.items()
        }

    @cached_property
    def iqm(self) -> dict[str, Estimate]:
        """Each agent's interquartile mean."""
        return {agent: Estimate.of_scores(scores) for agent, scores in self.normalized.items()}

    def improvement(self, first: str, second: str) -> Estimate:
        """The chance that a run of `first` beats a run of `second`."""
        both = self.normalized[first], self.normalized[second]
        interval = bootstrap_interval(probability_of_improvement, *both, resamples=4000)
        return Estimate(float(probability_of_improvement(*both)), *interval)

    def table(self) -> pages.Table:
        """Interquartile means, each pair's chance of improvement, and how to read them."""
        return self._table

    @cached_property
    def _table(self) -> pages.Table:
        (agents, envs, seeds), failed = self.names, [cell[0] for cell in self.failures]
        ranked = sorted(agents, key=lambda agent: -self.iqm[agent].value)
        filled = self._filled()
        header = ["agent", "IQM (95% interval)", *(f"mean on {e}" for e in envs), "runs", "failed"]
        runs = len(seeds) * len(envs)
        rows = [[a, self.iqm[a], *filled[a].mean(axis=0), runs, failed.count(a)] for a in ranked]
        sections: list[Any] = [[header, *rows]]
        pairs = [(a, b, self.improvement(a, b)) for a, b in itertools.combinations(ranked, 2)]
        if pairs:
            header = ["agent", "against", "chance of a better run", "verdict"]
            sections.append([header, *([*pair, self._verdict(pair[2])] for pair in pairs)])
        return pages.Table(sections, self.notes())

    def notes(self) -> list[str]:
        _, envs, seeds = self.names
        which = "last policy" if self.policy == "last" else "best snapshot, as td.train chooses it"
        sampled = sum(
            bool(getattr(getattr(run, "evaluation", None), "sampled", False))
            for run in self.runs.values()
        )
        notes = [
            f"Each score is of a run's {which}, on fresh episodes, "
            f"after up to {self.steps:,} steps."
        ]
        if sampled:
            notes.append(
                f"{sampled} runs scored better sampling their actions, and were scored so."
            )
        if self.random:
            ends = "; ".join(map(self._scale_of, envs, *self._ends))
            notes.append(
                "For the IQM, a random policy is 0, and the best agent's mean or a given reference "
                f"is 1: {ends}."
            )
        else:
            notes.append("Scores are raw returns.")
        if len(seeds) < ENOUGH_SEEDS:
            notes.append(
                f"Too few seeds to tell: with {len(seeds)}, intervals are "
                f"unreliable. Use {ENOUGH_SEEDS} or more."
            )
        for (agent, env, seed), failure in self.failures.items():
            notes.append(
                f"{agent} failed on {env} with seed {seed}, and counts as the "
                f"worst score there. {failure.reason}"
            )
        return notes

    def plot(self) -> Any:
        """A Matplotlib figure of the interquartile means and the learning curves."""
        from tdlearn.experiments.comparison_plots import figure  # Matplotlib is slow to import.

        return figure(self)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """A row for each run."""
        _, envs, seeds = self.names
        rows = [
            ["agent", "env", "seed", "policy", "score", "normalized", "steps", "seconds", "error"]
        ]
        for (agent, env, seed), run in self.runs.items():
            figures = [getattr(run, name, None) for name in ("score", "steps", "seconds", "reason")]
            normalized = self.normalized[agent][seeds.index(seed), envs.index(env)]
            rows.append([agent, env, seed, self.policy, figures[0], normalized, *figures[1:]])  # type: ignore[list-item]
        write_csv(Path(path), rows)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """One self-contained page."""
        picture = self.plot()._repr_svg_()
        agents = {
            agent: run.agent
            for (agent, _, _), run in self.runs.items()
            if not isinstance(run, Failure)
        }
        settings = [[name, repr(agent)] for name, agent in agents.items()]
        pieces = [
            self._repr_html_(),
            picture,
            pages.element("h2", "Settings"),
            pages.table(["agent", "settings"], settings),
        ]
        write_atomically(Path(path), pages.page("Comparison", pieces))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write scores.csv, summary.csv and report.html."""
        self.to_csv(Path(folder, "scores.csv"))
        write_csv(
            Path(folder, "summary.csv"),
            [["agent", "iqm", "low", "high"], *([a, *iqm] for a, iqm in self.iqm.items())],
        )
        self.to_html(Path(folder, "report.html"))

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def _filled(self) -> dict[str, np.ndarray]:
        floor = [[self.random.get(env, np.nan) for env in self.names[1]]]
        worst = np.nan_to_num(np.fmin.reduce(np.concatenate([*self.scores.values(), floor])))
        return {
            agent: np.where(np.isnan(scores), worst, scores)
            for agent, scores in self.scores.items()
        }

    @cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        envs = self.names[1]
        best = np.max([scores.mean(axis=0) for scores in self._filled().values()], axis=0)
        ones = [self.reference.get(env, mean) for env, mean in zip(envs, best, strict=True)]
        return np.array([self.random[env] for env in envs]), np.array(ones)

    def _scale_of(self, env: str, zero: float, one: float) -> str:
        given = " (given)" if env in self.reference else ""
        shifted = " (no agent beat chance, so it is only shifted)" if one <= zero else ""
        return f"{env} from {pages.shown(zero)} to {pages.shown(one)}{given}{shifted}"

    def _verdict(self, chance: Estimate) -> str:
        if len(self.names[2]) < ENOUGH_SEEDS:
            return "too few seeds to tell"
        if chance.low > 0.5:
            return "better"
        return "worse" if chance.high < 0.5 else "cannot tell; more seeds might"
