"""One training among many, its outcome, and sending it to another process."""

import contextlib
import dataclasses
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym

from tdlearn import checks, interrupts
from tdlearn.environments import naming
from tdlearn.errors import EnvError
from tdlearn.experiments.fingerprints import is_users, own_maker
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
    """The user's own code goes along by value, since another machine does not have its files."""
    keywords = job.keywords | {"eval_env": _portable(job.keywords["eval_env"])}
    job = Job(job.agent, _portable(job.env), keywords)
    try:
        with contextlib.suppress(Exception), _users_modules_by_value():
            return cloudpickle.dumps((job, _own_specs(job)))
        # A module that holds a lock or a handle can still be imported there.
        return cloudpickle.dumps((job, _own_specs(job)))
    except Exception as error:
        raise EnvError(
            f"The agent or the environment cannot be sent to another process: {error}. Open files "
            "and connections inside the function that makes the environment."
        ) from error


@contextlib.contextmanager
def _users_modules_by_value() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if _is_users_file(name, module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _is_users_file(name: str, module: Any) -> bool:
    if not inspect.ismodule(module) or not str(vars(module).get("__file__")).endswith(".py"):
        return False
    registered = cloudpickle.list_registry_pickle_by_value()
    return is_users(module) and module.__name__ == name and name not in registered


def _portable(env: Any) -> Any:
    named = naming.env(env) if isinstance(env, str) else env
    if isinstance(named, naming.NamedEnv) and naming.is_file_reference(named.name):
        return naming.FoundEnv(named.name, named.arguments, naming.find_in_file(named.name))
    return env


def _own_specs(job: Job) -> list[Any]:
    """Ids that were registered in this process."""
    names = (getattr(env, "name", env) for env in (job.env, job.keywords["eval_env"]))
    specs = [gym.registry[name] for name in names if isinstance(name, str) and name in gym.registry]
    return [
        dataclasses.replace(spec, entry_point=own_maker(spec)) for spec in specs if own_maker(spec)
    ]


def run_packed(parcel: bytes, folder: Path | None = None) -> bytes:
    if folder:
        os.chdir(folder)  # A process that is used again may have started elsewhere.
    job, specs = cloudpickle.loads(parcel)
    gym.registry.update({spec.id: spec for spec in specs})
    with interrupts.deferred():
        return cloudpickle.dumps(run_job(job))
