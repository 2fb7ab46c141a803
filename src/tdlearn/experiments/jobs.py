"""One training among many, its outcome, and sending it to another process."""

import os
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from tdlearn import checks, interrupts
from tdlearn.environments import naming, parcels
from tdlearn.errors import EnvError
from tdlearn.training.launch import launched
from tdlearn.training.run import Run
from tdlearn.training.train import run_to_end, train


class Job(NamedTuple):
    agent: Any
    env: Any
    keywords: dict[str, Any]
    """For `td.train`, all of them."""


class Failure(NamedTuple):
    reason: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


Outcome = Run | Failure


def all_keywords(given: dict[str, Any]) -> dict[str, Any]:
    checks.known_keywords(train, given)
    return train.__kwdefaults__ | given | {"progress": False}  # type: ignore[operator]


def run_job(job: Job) -> Outcome:
    try:
        with launched(*job) as supervisor:
            return supervisor.finished or run_to_end(supervisor)
    except Exception as error:
        return Failure.of(error)


def packed(job: Job) -> bytes:
    """The job for `run_packed`, with all that it needs of the user's own code."""
    env, eval_env = map(_portable, (job.env, job.keywords["eval_env"]))
    try:
        return parcels.pack(
            Job(job.agent, env, job.keywords | {"eval_env": eval_env}), [env, eval_env]
        )
    except Exception as error:
        raise EnvError(
            f"The agent or the environment cannot be sent to another process: {error}. Open files "
            "and connections inside the function that makes the environment."
        ) from error


def _portable(env: Any) -> Any:
    """An id stays text, since only then may it have a twin."""
    is_id = isinstance(env, str) and not naming.is_file_reference(env)
    return env if is_id else naming.portable(env)


def run_packed(parcel: bytes, folder: Path | None = None) -> bytes:
    if folder:
        os.chdir(folder)  # A process that is used again may have started elsewhere.
    job = parcels.unpack(parcel)
    with interrupts.deferred():
        return cloudpickle.dumps(run_job(job))
