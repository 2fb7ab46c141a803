"""`td.tune`: a search for good settings, on Optuna."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import loky
import numpy as np

from tdlearn import checks, pages
from tdlearn.environments.source import Source
from tdlearn.errors import Error, FileError
from tdlearn.experiments import search_spaces
from tdlearn.experiments.comparing import compare, scoring_keywords
from tdlearn.experiments.comparison import Comparison
from tdlearn.experiments.jobs import Failure, Job
from tdlearn.experiments.many import check_job
from tdlearn.experiments.pools import run_jobs
from tdlearn.experiments.reuse import job_fingerprints
from tdlearn.extras import needed
from tdlearn.files import write_atomically
from tdlearn.identity import fingerprint
from tdlearn.spaces.actions import Actions
from tdlearn.spelling import setting_to_toml
from tdlearn.training import config
from tdlearn.training.options import Options

BEST_FILE, STUDY_FILE = "best.toml", "study.db"
_FRESH_FROM = 1_000_000  # Trials use seeds from 0.
_TRIALS_BEFORE_PRUNING = 4


@dataclass(frozen=True, repr=False)
class Tuning:
    agent: Any
    """The winner."""
    settings: dict[str, Any]
    """Those in which it differs from the agent that was given."""
    comparison: Comparison
    """"tuned" against "given", on seeds that played no part in the search."""
    study: Any
    config: Path | None

    @property
    def score(self) -> float:
        """The winner's interquartile mean on the fresh seeds."""
        return self.comparison.iqm["tuned"].value

    def __repr__(self) -> str:
        return f"{self._headline()}\n\n{self.comparison}"

    def _repr_html_(self) -> str:
        return pages.element("p", self._headline()) + self.comparison._repr_html_()

    def _headline(self) -> str:
        changes = ", ".join(
            f"{name}={setting_to_toml(value)}" for name, value in self.settings.items()
        )
        best = changes or "the settings as given"
        return f"Best of {len(self.study.trials)} trials: {best}. On fresh seeds:"


def tune(
    agent: Any,
    env: Any,
    *,
    trials: int = 30,
    seeds: int = 3,
    final_seeds: int = 10,
    steps: int | None = None,
    space: Mapping[str, Any] | search_spaces.Space | None = None,
    seed: int = 0,
    at_once: int | None = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = True,
    **keywords: Any,
) -> Tuning:
    """Search for the settings whose last policies score best. The first trial is `agent` itself.

    Args:
        trials: How many settings to try in all, earlier launches included.
        seeds: Runs for each trial. One that trails the median after a run is pruned.
        final_seeds: Fresh runs of the winner and of `agent`, whose scores are the ones to report.
        space: Settings, each with a pair (low, high) or a list of choices; or a function from an
            Optuna trial to settings. Left out, the usual ones that `agent` has at their defaults.
        seed: For the search.
        at_once: Trials that run side by side: by default one a core, or 8 on an executor.
        out: A folder for the study, which a later call goes on with, and for best.toml.
        keywords: Further ones for `td.train`.
    """
    optuna = needed("optuna", "tune", "Tuning")
    count = checks.whole(1, 100_000)
    trials, seeds = count("trials", trials), count("seeds", seeds)
    final_seeds = count("final_seeds", final_seeds)
    at_once = checks.whole(1)("at_once", at_once or (loky.cpu_count() if executor is None else 8))
    job = Job(agent, env, scoring_keywords(keywords, "last") | {"steps": steps})
    check_job(job)
    space = _default_ranges(job) if space is None else space
    suggest = (
        search_spaces.space_of(agent, space)
        if isinstance(space, Mapping)
        else checks.function("space", space)
    )
    folder = None if out is None else Path(out).absolute()

    name = fingerprint(job_fingerprints([job]), space, seeds) if folder else "tdlearn"
    with _opened(optuna, folder, name) as study:
        search = _Search(optuna, study, job, suggest, executor, progress)
        while (done := len(search.ended())) < trials:
            study.sampler = optuna.samplers.TPESampler(
                seed=(checks.whole(0)("seed", seed) + 7919 * done) % 2**32, n_startup_trials=8
            )
            search.try_some(min(at_once, trials - done), seeds)
        settings = search.best_settings()

    winner = search.agent_with(settings)
    fresh = range(_FRESH_FROM, _FRESH_FROM + final_seeds)
    agents = {"tuned": winner, "given": agent}
    where = {"out": folder, "executor": executor, "progress": progress}
    comparison = compare(agents, [env], seeds=fresh, steps=steps, **keywords | where)
    if folder:
        options = Options.among(job.keywords, comparison.steps)
        options = dataclasses.replace(options, evaluations=20)
        text = config.to_toml(winner, env, job.keywords, options, {}, only_given=True)
        write_atomically(folder / BEST_FILE, text.encode())
    return Tuning(winner, settings, comparison, study, folder and folder / BEST_FILE)


@dataclass
class _Search:
    optuna: Any
    study: Any
    job: Job
    suggest: search_spaces.Space
    executor: Any
    progress: bool

    def ended(self) -> list[Any]:
        finished = [trial for trial in self.study.trials if trial.state.is_finished()]
        return [trial for trial in finished if not trial.user_attrs.get("broken_off")]

    def agent_with(self, settings: dict[str, Any]) -> Any:
        return self.job.agent.replaced(**settings)

    def try_some(self, count: int, seeds: int) -> None:
        """All take a seed at a time, so that the weak ones can be pruned between seeds."""
        going: dict[Any, tuple[Any, list[float]]] = {}
        first = not self.ended()
        for place in range(count):
            trial = self.study.ask()
            going[trial] = self.agent_with({} if first and place == 0 else self.suggest(trial)), []
        for seed in range(seeds):
            trials, keywords = list(going), self.job.keywords | {"seed": seed}
            jobs = [Job(agent, self.job.env, keywords) for agent, _ in going.values()]
            outcomes = dict(run_jobs(jobs, self.executor))
            for place, trial in enumerate(trials):
                if self._ends(trial, going[trial][1], outcomes[place], last=seed == seeds - 1):
                    del going[trial]

    def best_settings(self) -> dict[str, Any]:
        if not any(trial.state.name == "COMPLETE" for trial in self.study.trials):
            raise Error(f"Every trial failed. The first: {self.ended()[0].user_attrs['error']}")
        params = self.study.best_params
        return self.suggest(self.optuna.trial.FixedTrial(params)) if params else {}

    def _ends(self, trial: Any, scores: list[float], outcome: Any, last: bool) -> bool:
        states = self.optuna.trial.TrialState
        if isinstance(outcome, Failure):
            trial.set_user_attr("error", outcome.reason)
            self.study.tell(trial, state=states.FAIL)
            return self._said(trial, f"failed. {outcome.reason}")
        scores.append(outcome.score)
        trial.report(mean := float(np.mean(scores)), len(scores))
        if last:
            self.study.tell(trial, mean)
            return self._said(trial, f"scores {pages.shown(mean)}")
        if trial.should_prune():
            self.study.tell(trial, state=states.PRUNED)
            return self._said(trial, f"is pruned at {pages.shown(mean)}")
        return False

    def _said(self, trial: Any, text: str) -> bool:
        if self.progress:
            print(f"Trial {trial.number} {text}", file=sys.stderr, flush=True)
        return True


def _default_ranges(job: Job) -> dict[str, Any]:
    with Source(job.env) as source:
        return search_spaces.default_ranges(
            job.agent, source.discount is not None, bool(Actions(source.action_space).reals)
        )


@contextlib.contextmanager
def _opened(optuna: Any, folder: Path | None, mark: str) -> Iterator[Any]:
    """The study for exactly this problem. Another problem in the same folder gets its own."""
    with contextlib.ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
        except filelock.Timeout:
            raise FileError(
                f"Another process is tuning in {folder}. Let it finish, or choose another folder."
            ) from None
        except OSError as error:
            raise FileError(
                f"Cannot use {folder} for a study: {error.strerror}. Choose another."
            ) from error
        storage = folder and optuna.storages.RDBStorage(
            "sqlite://", engine_kwargs={"creator": lambda: _database(folder / STUDY_FILE)}
        )
        pruner = optuna.pruners.MedianPruner(n_startup_trials=_TRIALS_BEFORE_PRUNING)
        study = optuna.create_study(
            storage=storage,
            study_name=mark,
            direction="maximize",
            pruner=pruner,
            load_if_exists=True,
        )
        for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
            optuna.trial.Trial(study, trial._trial_id).set_user_attr("broken_off", True)
            study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
        yield study


def _database(path: Path) -> Any:
    import sqlite3

    return sqlite3.connect(path, check_same_thread=False)  # A URL could not hold every path.
