"""`td.train_many`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli_w

from tdlearn import checks
from tdlearn.agents.base import check_agent
from tdlearn.environments.source import Source
from tdlearn.errors import Error, FileError, SettingError
from tdlearn.experiments.fingerprints import fingerprint
from tdlearn.experiments.jobs import Failure, Job, all_keywords
from tdlearn.experiments.records import job_fingerprint, run_recorded
from tdlearn.files import write_atomically
from tdlearn.spelling import setting_to_toml
from tdlearn.training.config import read_toml
from tdlearn.training.folder import CONFIG_FILE, RunFolder, read_result
from tdlearn.training.options import Options
from tdlearn.training.run import Run

SEEDS_FILE = "seeds.toml"
_MOST_SEEDS = 100_000
_NO_FILES = {"out": None, "resume": False, "checkpoint_every": None, "tensorboard": False}


class FailedRunsError(Error):
    """Some runs failed. `runs` has the others, and `failures` the tracebacks, both by seed."""

    def __init__(self, runs: dict[int, Run], failures: dict[int, Failure]) -> None:
        seed, first = next(iter(failures.items()))
        super().__init__(
            f"{len(failures)} of {len(runs) + len(failures)} runs failed, with the seeds "
            f"{list(failures)[:20]}. Seed {seed}: {first.reason}"
        )
        self.runs, self.failures = runs, {seed: one.traceback for seed, one in failures.items()}


def train_many(
    agent: Any, env: Any, *, seeds: int | Iterable[int], executor: Any = None, **keywords: Any
) -> list[Run]:
    """Train once for each seed, on all cores or devices, or on `executor`.

    It takes the keywords of `td.train`. `seeds` is a list, or a count from `seed` on. With `out`,
    each run gets the folder `seed-N` in it. If a run fails, the others still finish, and then
    `FailedRunsError` is raised.
    """
    progress = checks.flag("progress", keywords.get("progress", True))
    keywords = all_keywords(keywords)
    seeds, out = seed_list(seeds, keywords["seed"]), keywords["out"]
    label = check_job(Job(agent, env, keywords))
    paths = [out and RunFolder(out, False).path / f"seed-{seed}" for seed in seeds]
    jobs = []
    for seed, path in zip(seeds, paths, strict=True):
        # An executor's workers may not share our disk, so their runs are written here.
        files = {"out": path} if executor is None else _NO_FILES
        jobs.append(Job(agent, env, keywords | files | {"seed": seed}))
    for job, path in zip(jobs, paths, strict=True):
        if path and (path / CONFIG_FILE).exists():
            _check_reusable(job, path, keywords["resume"], executor)

    if out is not None:
        _note_seeds(Path(out).expanduser() / SEEDS_FILE, seeds, agent)
    folders = [None] * len(jobs) if executor is None else paths
    title = f"{type(agent).__name__} on {label}"
    outcomes = dict(zip(seeds, run_recorded(jobs, folders, executor, title, progress), strict=True))
    runs = {seed: run for seed, run in outcomes.items() if isinstance(run, Run)}
    if len(runs) < len(seeds):
        raise FailedRunsError(
            runs, {seed: one for seed, one in outcomes.items() if isinstance(one, Failure)}
        )
    return list(runs.values())


def seed_list(seeds: Any, first: int = 0) -> list[int]:
    if not isinstance(seeds, Iterable):
        first = checks.whole(0)("seed", first)
        return list(range(first, first + checks.whole(1, _MOST_SEEDS)("seeds", seeds)))
    listed = [checks.whole(0)("Each of seeds", seed) for seed in seeds]
    if not 0 < len(listed) == len(set(listed)) <= _MOST_SEEDS:
        checks.refuse(
            "seeds", listed[:20], f"a count, or from 1 to {_MOST_SEEDS:,} different seeds"
        )
    return listed


def check_job(job: Job) -> str:
    """Refuse now what every run would fail on. Returns the environment's name."""
    check_agent(job.agent)
    Options.among(job.keywords, job.agent.default_steps)
    with Source(job.env, memory=getattr(job.agent, "memory", None)) as source:
        if not source.copyable:
            raise SettingError(
                f"Each run needs its own {source.label}, and this is one object. Pass an id, or a "
                "class or function that makes the environment."
            )
        job.agent.task(source.observation_space, source.action_space)
        return source.label


def _note_seeds(path: Path, seeds: list[int], agent: Any) -> None:
    """For `tdlearn resume`, since seeds that have not begun have no folder."""
    code = fingerprint(
        type(agent), [value for value in agent.settings().values() if not _is_plain(value)]
    )
    earlier = (
        read_toml(path) if any(path.parent.glob(f"seed-*/{CONFIG_FILE}")) and path.exists() else {}
    )
    if earlier.get("agent_code", code) != code:
        raise SettingError(
            f"The runs in {path.parent} were made by another agent, or its code has changed since. "
            "Choose a new folder."
        )
    listed = list(dict.fromkeys([*earlier.get("seeds", []), *seeds]))
    write_atomically(path, tomli_w.dumps({"seeds": listed, "agent_code": code}).encode())


def _is_plain(value: Any) -> bool:
    """Whether a config can hold it. `td.train` compares those."""
    return not isinstance(setting_to_toml(value), dict)


def _check_reusable(job: Job, path: Path, resume: bool, executor: Any) -> None:
    if not resume:
        raise FileError(
            f"{path} already holds a run, and a run is never overwritten. Choose a new folder, or "
            "go on with resume=True or --resume."
        )
    result = read_result(path)
    if executor is not None and result and result.get("fingerprint") != job_fingerprint(job):
        raise SettingError(
            f"{path} holds a run with other settings or other code. Choose a new folder."
        )
