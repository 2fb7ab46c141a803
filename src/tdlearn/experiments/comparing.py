"""`td.compare`: agents × environments × seeds."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tdlearn import checks
from tdlearn.environments.source import Source
from tdlearn.errors import SettingError
from tdlearn.experiments.comparison import Comparison
from tdlearn.experiments.jobs import Job, all_keywords
from tdlearn.experiments.many import check_job, seed_list
from tdlearn.experiments.records import Record, run_recorded
from tdlearn.experiments.reuse import job_fingerprints
from tdlearn.seeds import Stream, reset_seeds
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.observations import Observations
from tdlearn.spaces.task import Task
from tdlearn.training.evaluation import Arena, default_cap

_RANDOM_EPISODES = 30
_SET_HERE = ("seed", "resume", "checkpoint_every", "tensorboard")


def compare(
    agents: Mapping[str, Any],
    envs: Any,
    *,
    seeds: int | Iterable[int] = 10,
    steps: int | None = None,
    policy: str = "last",
    reference: Mapping[str, float] | None = None,
    out: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = True,
    **keywords: Any,
) -> Comparison:
    """Train each agent on each environment with each seed, and compare their scores.

    Args:
        agents: Names, and their agents.
        envs: An environment, a list of them, or a dict of names and environments.
        steps: For every run. Left out, it is the least of the agents' defaults.
        policy: Score each run's "last" policy, or with "best" the one that `td.train` ships.
        reference: For some environments, the score that counts as 1.
        out: A folder for the runs and the results. Runs that it already holds are not repeated.
        executor: A Dask client, its scheduler's address, or any concurrent.futures executor.
        keywords: Further ones for `td.train`.
    """
    if not isinstance(agents, Mapping) or not agents:
        checks.refuse("agents", agents, 'a dict of names and agents, such as {"dqn": td.DQN()}')
    agents, seeds = {str(name): agent for name, agent in agents.items()}, seed_list(seeds)
    keywords = scoring_keywords(keywords, checks.one_of(["last", "best"])("policy", policy))
    envs = _named(envs, agents, keywords)
    checks.known_names("reference", reference or {}, envs)
    reference = {
        name: checks.number(f"reference[{name!r}]", score)
        for name, score in (reference or {}).items()
    }
    keywords["steps"] = (
        min(agent.default_steps for agent in agents.values())
        if steps is None
        else checks.whole(1)("steps", steps)
    )

    cells = [(agent, env, seed) for agent in agents for env in envs for seed in seeds]
    jobs = [Job(agents[agent], envs[env], keywords | {"seed": seed}) for agent, env, seed in cells]
    records: list[Record | None] = [None] * len(jobs)
    if out is not None:
        marks = zip(cells, job_fingerprints(jobs), strict=True)
        records = [Record(_run_folder(Path(out), *cell, mark), mark) for cell, mark in marks]
    outcomes = run_recorded(jobs, records, executor, "Comparing", progress)
    random = (
        {name: _random_score(env, keywords) for name, env in envs.items()}
        if len(envs) > 1 or reference
        else {}
    )
    comparison = Comparison(
        dict(zip(cells, outcomes, strict=True)), policy, keywords["steps"], random, reference
    )
    if out is not None:
        comparison.save(out)
    return comparison


def scoring_keywords(given: dict[str, Any], policy: str) -> dict[str, Any]:
    """With one evaluation, at the end, a run's chosen policy is its last."""
    if ours := [name for name in _SET_HERE if name in given]:
        raise SettingError(
            f"{ours[0]} is for single runs. Give seeds, and an `out` that keeps finished runs."
        )
    keywords = all_keywords(given)
    if keywords["evaluations"] == 0 or (
        policy == "last" and given.keys() & {"evaluations", "stop_at"}
    ):
        raise SettingError(
            'Each run needs a score. evaluations above 0, and stop_at, go with policy="best".'
        )
    return keywords | ({"evaluations": 1} if policy == "last" else {})


def _run_folder(out: Path, agent: str, env: str, seed: int, fingerprint: str) -> Path:
    """The fingerprint is in the name, so a changed run never replaces an earlier one."""
    safe = [re.sub(r"[^\w-]+", "-", name)[:60] or "-" for name in (agent, env)]
    return out.joinpath("runs", *safe, f"seed-{seed}-{fingerprint}")


def _named(envs: Any, agents: Mapping[str, Any], keywords: dict[str, Any]) -> dict[str, Any]:
    listed = list(envs) if isinstance(envs, list | tuple) else [envs]
    listed, names = list(envs.values()) if isinstance(envs, Mapping) else listed, []
    for env in listed:
        labels = [check_job(Job(agent, env, keywords)) for agent in agents.values()]
        names.append(labels[0].rpartition(":")[2])
    names = list(map(str, envs)) if isinstance(envs, Mapping) else names
    if not 0 < len(names) == len(set(names)):
        raise SettingError(
            f"The environments need different names, not {names}. Pass a "
            "dict of names and environments."
        )
    return dict(zip(names, listed, strict=True))


def _random_score(env: Any, keywords: dict[str, Any]) -> float:
    limit = keywords["max_episode_steps"]
    with Source(env if keywords["eval_env"] is None else keywords["eval_env"], limit) as source:
        task = Task(Observations(source.observation_space), Actions(source.action_space))
        arena = Arena(source, 1, limit or default_cap(source))
        seeds = reset_seeds(0, Stream.PROBE, _RANDOM_EPISODES)
        return arena.play(
            lambda seen, count, rng: task.random_actions(*seen, count, rng), seeds
        ).mean
