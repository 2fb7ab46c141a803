"""Fingerprints of jobs, so that a finished run is reused only for the very same work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tdlearn import __version__
from tdlearn.environments import naming
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.environments.source import Source
from tdlearn.experiments.jobs import Job
from tdlearn.identity import data_fingerprint, fingerprint
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.observations import Observations
from tdlearn.spaces.task import Task
from tdlearn.training import problem

_NO_EFFECT = ("workers", "progress", "out", "resume", "checkpoint_every", "tensorboard")
_PROBE_STEPS = 500


def job_fingerprints(jobs: Sequence[Job]) -> list[str]:
    """Each covers a job's settings, code and data, and what its environments hold and do."""
    keywords = [
        {name: value for name, value in sorted(job.keywords.items()) if name not in _NO_EFFECT}
        for job in jobs
    ]
    # Jobs share their agents, environments and inputs, which may be large.
    digests: dict[tuple[Any, int], str] = {}

    def once(digest: Any, thing: Any) -> str:
        if (digest, id(thing)) not in digests:
            digests[digest, id(thing)] = digest(thing)
        return digests[digest, id(thing)]

    return [
        fingerprint(
            __version__,
            once(_of_agent, job.agent),
            once(_of_env, job.env),
            once(_of_env, given.pop("eval_env")),
            [once(_of_input, given.pop(name)) for name in ("start_from", "log")],
            given,
        )
        for job, given in zip(jobs, keywords, strict=True)
    ]


def _of_agent(agent: Any) -> str:
    settings = agent.settings()
    return fingerprint(type(agent), settings, list(filter(agent.is_given, settings)))


def _of_input(given: Any) -> str:
    return fingerprint(problem.contents_of(given))


def _of_env(env: Any) -> str:
    if env is None:
        return ""
    # Only an id as text may have a twin.
    is_id = isinstance(env, str) and not naming.is_file_reference(env)
    code = fingerprint(is_id, naming.env(env) if isinstance(env, str) else env)
    # Its code may read files. What differs between two new copies is noise, and not data.
    first, second = _observed(env), _observed(env)
    return fingerprint(code, {name: x for name, x in first.items() if second.get(name) == x})


def _observed(env: Any) -> dict[str, str]:
    with Source(env) as source:
        if not source.copyable:
            return {}
        found = problem.passed_data(source, source.first) | problem.held_data(source, source.first)
        digests = {name: data_fingerprint(value) for name, value in found.items()}
        if isinstance(source.first, JaxEnv):
            return digests | {"attributes": fingerprint(source.first)}
        is_stock = type(source.first.unwrapped).__module__.startswith(("gymnasium.", "tdlearn."))
        return digests if is_stock else digests | {"play": _random_play(source)}


def _random_play(source: Source) -> str:
    """A digest of what some seeded random steps see and earn."""
    task = Task(Observations(source.observation_space), Actions(source.action_space))
    rng, digest = np.random.default_rng(0), ""
    try:
        pool = source.pool(source.size(None, 1))
        seen = pool.reset(list(range(pool.size)))
        for _ in range(_PROBE_STEPS // pool.size):
            step = pool.step(task.random_actions(*seen, pool.size, rng))
            seen = step.current
            digest = fingerprint(digest, seen.observations, step.rewards, step.terminated)
    except Exception:  # The runs will meet the same fault, and report it.
        return ""
    return digest
