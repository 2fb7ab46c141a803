"""`td.train_many`."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli_w

from tdlearn import checks, migrations
from tdlearn.agents import agent_name
from tdlearn.agents.base import check_agent
from tdlearn.environments.source import Source
from tdlearn.errors import Error, FileError, SettingError
from tdlearn.experiments.jobs import Failure, Job, all_keywords
from tdlearn.experiments.records import Record, run_recorded
from tdlearn.experiments.reuse import job_fingerprints
from tdlearn.files import write_atomically
from tdlearn.identity import fingerprint
from tdlearn.spelling import is_spelled
from tdlearn.training import config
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
    records: list[Record | None] = [None] * len(jobs)
    if out is not None:
        _check_free(paths, keywords["resume"])
        if executor is not None:
            forced = keywords["resume"] == "force"
            marks = zip(jobs, paths, job_fingerprints(jobs), strict=True)
            records = [_record_for(*each, forced) for each in marks]
        _note_seeds(
            Path(out).expanduser() / SEEDS_FILE, seeds, agent, keywords["resume"] == "force"
        )
    title = f"{type(agent).__name__} on {label}"
    outcomes = dict(zip(seeds, run_recorded(jobs, records, executor, title, progress), strict=True))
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


def _note_seeds(path: Path, seeds: list[int], agent: Any, forced: bool) -> None:
    """For `tdlearn resume`, since seeds that have not begun have no folder."""
    # `td.train` compares the settings that a config can hold.
    objects = [value for value in agent.settings().values() if not is_spelled(value)]
    code = fingerprint(agent_name(type(agent)) or type(agent), objects)
    has_runs = any(path.parent.glob(f"seed-*/{CONFIG_FILE}")) and path.exists()
    earlier = config.read_toml(path) if has_runs else {}
    if earlier.get("agent", code) != code and not forced:
        raise SettingError(
            f"The runs in {path.parent} were made by another agent, or its code has changed since. "
            "Choose a new folder."
        )
    listed = list(dict.fromkeys([*earlier.get("seeds", []), *seeds]))
    write_atomically(path, tomli_w.dumps({"seeds": listed, "agent": code}).encode())


def _check_free(paths: list[Path], resume: bool) -> None:
    taken = [path for path in paths if (path / CONFIG_FILE).exists()]
    if taken and not resume:
        raise FileError(
            f"{taken[0]} already holds a run, and a run is never overwritten. Choose a new folder, "
            "or go on with resume=True or --resume."
        )


def _record_for(job: Job, path: Path, mark: str, forced: bool) -> Record:
    """Refuses a folder that holds another job's finished run."""
    result = read_result(path)
    if result is None:
        return Record(path, mark)
    if forced or migrations.has_older_fingerprint(result):
        _check_settings(job, path)
        return Record(path, result.get("identity"))
    if result.get("identity") != mark:
        raise SettingError(
            f"{path} holds a run with other settings, code or data. Choose a new folder."
        )
    return Record(path, mark)


def _check_settings(job: Job, path: Path) -> None:
    earlier = config.read(path / CONFIG_FILE)
    options = Options.among(job.keywords, job.agent.default_steps)
    if options.steps != earlier["steps"]:
        raise SettingError(
            f"{path} holds a run of {earlier['steps']:,} steps. Choose a new folder."
        )
    options = dataclasses.replace(options, num_envs=options.num_envs or earlier["num_envs"])
    unset = [name for name in job.agent.settings() if not job.agent.is_given(name)]
    agent = config.with_earlier_defaults(job.agent, earlier, unset)
    agent = agent.resolved(options.steps).with_values(
        {"discount": None} if agent.derives_discount else {}
    )
    config.check_goes_on(path, earlier, config.to_toml(agent, job.env, job.keywords, options, {}))
