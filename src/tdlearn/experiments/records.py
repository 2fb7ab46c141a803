"""Finished runs as folders, written by the process that asked for them."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tdlearn import __version__
from tdlearn.environments import naming
from tdlearn.errors import Error
from tdlearn.experiments.fingerprints import fingerprint
from tdlearn.experiments.jobs import Job, Outcome
from tdlearn.experiments.pools import run_jobs
from tdlearn.experiments.tally import Tally
from tdlearn.policies.loading import POLICY_FILE, load
from tdlearn.training import config
from tdlearn.training.folder import RunFolder, read_history, read_result
from tdlearn.training.options import Options
from tdlearn.training.run import Run
from tdlearn.training.scores import Evaluation

LAST_POLICY_FILE = "last-policy.safetensors"
_NO_EFFECT = ("workers", "progress", "out", "resume", "checkpoint_every", "tensorboard")


def job_fingerprint(job: Job) -> str:
    def known(value: Any, is_env: bool) -> Any:
        if isinstance(value, str) and is_env:
            return value if not naming.is_file_reference(value) else None, naming.env(value)
        if isinstance(value, str | os.PathLike):
            path = Path(value, POLICY_FILE) if Path(value).is_dir() else Path(value)
            return path.read_bytes() if path.exists() else None
        return value

    keywords = {
        name: known(value, name == "eval_env")
        for name, value in sorted(job.keywords.items())
        if name not in _NO_EFFECT
    }
    return fingerprint(
        __version__, type(job.agent), job.agent.settings(), known(job.env, True), keywords
    )


def run_recorded(
    jobs: Sequence[Job], folders: Sequence[Path | None], executor: Any, title: str, progress: bool
) -> list[Outcome]:
    """Run the jobs whose folders do not hold their results, and write each as it finishes."""
    marks = [folder and job_fingerprint(job) for job, folder in zip(jobs, folders, strict=True)]
    outcomes: list[Any] = list(map(_recorded, jobs, folders, marks))
    wanted = [index for index, run in enumerate(outcomes) if run is None]
    with Tally(title, len(jobs), len(jobs) - len(wanted), progress) as tally:
        for place, outcome in run_jobs([jobs[index] for index in wanted], executor):
            index = wanted[place]
            if isinstance(outcome, Run) and (folder := folders[index]):
                outcome = _record(jobs[index], outcome, folder, marks[index])
            outcomes[index] = outcome
            tally.add(outcome)
    return outcomes


def _record(job: Job, run: Run, path: Path, mark: Any) -> Run:
    with RunFolder(path, resume=True) as folder:
        folder.claim(
            config.to_toml(run.agent, job.env, job.keywords, run.options, run.options.steps)
        )
        folder.save_policy(run.policy)
        run.last_policy.save(folder.path / LAST_POLICY_FILE)
        folder.save_history(run.history)
        # Last, as it marks the folder whole.
        folder.save_result(run.summary() | {"fingerprint": mark})
    return dataclasses.replace(run, out=folder.path)


def _recorded(job: Job, folder: Path | None, mark: Any) -> Run | None:
    if folder is None:
        return None
    try:
        result = read_result(folder)
        if result is None or result.get("fingerprint") != mark:
            return None
        policies = [load(folder / name, job.agent) for name in (POLICY_FILE, LAST_POLICY_FILE)]
        history = read_history(folder)
    except Error:
        return None  # A damaged record is run again.
    options = Options.among(job.keywords, job.agent.default_steps)
    figures = {
        name: result[name] for name in ("steps", "updates", "seconds", "stop_reason", "runner")
    }
    evaluation = result["evaluation"] and Evaluation.from_data(result["evaluation"])
    agent = job.agent.resolved(options.steps)
    return Run(
        policies[0],
        policies[1],
        evaluation,
        history,
        **figures,
        out=folder.absolute(),
        agent=agent,
        options=options,
    )
