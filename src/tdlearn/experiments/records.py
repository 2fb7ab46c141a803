"""Finished runs as folders, written by the process that asked for them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tdlearn import checkpoints, spelling
from tdlearn.errors import Error
from tdlearn.experiments.jobs import Job, Outcome
from tdlearn.experiments.pools import run_jobs
from tdlearn.experiments.tally import Tally
from tdlearn.policies.loading import POLICY_FILE, load
from tdlearn.training import config
from tdlearn.training.folder import CONFIG_FILE, RunFolder, read_history, read_result
from tdlearn.training.options import Options
from tdlearn.training.run import Run
from tdlearn.training.scores import Evaluation

LAST_POLICY_FILE, MODEL_FILE = "last-policy.safetensors", "model.safetensors"


class Record(NamedTuple):
    """Where a job's run is kept, and the fingerprint that a run there must have to be reused."""

    folder: Path
    fingerprint: str | None


def run_recorded(
    jobs: Sequence[Job], records: Sequence[Record | None], executor: Any, title: str, progress: bool
) -> list[Outcome]:
    """Run the jobs whose folders do not hold their results, and write each as it finishes."""
    outcomes: list[Any] = [
        record and _read(job, record) for job, record in zip(jobs, records, strict=True)
    ]
    wanted = [index for index, run in enumerate(outcomes) if run is None]
    with Tally(title, len(jobs), len(jobs) - len(wanted), progress) as tally:
        for place, outcome in run_jobs([jobs[index] for index in wanted], executor):
            index = wanted[place]
            if isinstance(outcome, Run) and (record := records[index]):
                outcome = _write(jobs[index], outcome, record)
            outcomes[index] = outcome
            tally.add(outcome)
    return outcomes


def _write(job: Job, run: Run, record: Record) -> Run:
    agent = run.agent.with_values({"discount": None}) if job.agent.derives_discount else run.agent
    with RunFolder(record.folder, resume=True) as folder:
        folder.claim(config.to_toml(agent, job.env, job.keywords, run.options, {}))
        folder.save_policy(run.policy)
        run.last_policy.save(folder.path / LAST_POLICY_FILE)
        folder.save_history(run.history)
        if run.make_model:
            checkpoints.write(folder.path / MODEL_FILE, run.make_model.saved())
        # Last, as it marks the folder whole.
        discount = run.agent.settings().get("discount")
        folder.save_result(run.summary() | {"identity": record.fingerprint, "discount": discount})
    return dataclasses.replace(run, out=folder.path)


def _read(job: Job, record: Record) -> Run | None:
    folder = record.folder
    try:
        result = read_result(folder)
        if result is None or result.get("identity") != record.fingerprint:
            return None
        policy, last = (load(folder / name, job.agent) for name in (POLICY_FILE, LAST_POLICY_FILE))
        history, recorded = read_history(folder), config.read(folder / CONFIG_FILE)
        make_model = _counted_model(folder / MODEL_FILE, last)
    except Error:
        return None  # A damaged record is run again.
    spelled = [name for name, value in job.agent.settings().items() if spelling.is_spelled(value)]
    settings = {k: v for k, v in recorded["settings"].items() if k in spelled}
    settings |= {"discount": result["discount"]} if result.get("discount") is not None else {}
    return Run(
        policy=policy,
        last_policy=last,
        evaluation=result["evaluation"] and Evaluation.from_data(result["evaluation"]),
        history=history,
        **{name: result[name] for name in ("steps", "updates", "seconds", "stop_reason", "runner")},
        out=folder.absolute(),
        agent=job.agent.with_checked(
            {name: spelling.setting_from_toml(name, value) for name, value in settings.items()}
        ),
        options=Options.among(job.keywords | {"num_envs": recorded["num_envs"]}, recorded["steps"]),
        make_model=make_model,
    )


def _counted_model(path: Path, policy: Any) -> Any:
    if not path.exists():
        return None
    from tdlearn.tabular.counted import CountedModel  # It imports Numba.

    with checkpoints.reading(path) as saved:
        return CountedModel.restored(saved, getattr(policy, "inner", policy))
