"""`td.train`."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, Literal

from tdlearn import checks, interrupts
from tdlearn.training.launch import launched
from tdlearn.training.run import Run
from tdlearn.training.supervisor import Supervisor


def train(
    agent: Any,
    env: Any,
    *,
    steps: int | None = None,
    seed: int = 0,
    num_envs: int | None = None,
    workers: int = 1,
    max_episode_steps: int | None = None,
    evaluations: int = 20,
    eval_episodes: int | None = None,
    eval_env: Any = None,
    stop_at: float | None = None,
    max_seconds: float | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool | Literal["force"] = False,
    checkpoint_every: int | None = None,
    start_from: Any = None,
    log: Any = None,
    tensorboard: bool = False,
    progress: bool = True,
    callback: Callable[[Run], bool | None] | None = None,
    **unknown: Any,
) -> Run:
    """Train `agent` on `env`. The same seed on the same machine gives the same bits.

    Args:
        env: A Gymnasium id, a `td.env(...)`, a `td.JaxEnv`, an environment, a vector environment,
            or a class or function that makes one.
        steps: Environment steps in all, rounded up to a whole block. Each agent has a default.
        num_envs: How many environments to step together.
        workers: How many processes step them. This never changes the result.
        max_episode_steps: Truncate episodes after this many steps.
        evaluations: How often to score the policy, on `eval_env` or on other copies of `env`.
        eval_episodes: Episodes for each score. By default, as many as keep all evaluation within
            the steps that training takes.
        stop_at: Stop once an evaluation scores at least this.
        max_seconds: Stop training after this long.
        out: A folder for the policy, the config, the metrics and a checkpoint.
        resume: Start, go on with or return the run in `out`. Only `steps` may differ, by growing,
            and your own code. "force" goes on even if the environment or its data has changed.
        checkpoint_every: Steps between checkpoints. By default, a few minutes pass between them.
        start_from: A policy, or its file, whose weights are the first ones.
        log: Transitions to learn from as well: a table, a dict of arrays or a list of tuples.
        tensorboard: Write TensorBoard logs into `out`.
        progress: Show progress on standard error.
        callback: Gets the run so far at each report, and stops it by returning True.
    """
    keywords = dict(locals())
    checks.known_keywords(train, unknown)
    signals = contextlib.nullcontext() if out is None else interrupts.deferred()
    with signals, launched(agent, env, keywords) as supervisor:
        return supervisor.finished or run_to_end(supervisor)


def run_to_end(supervisor: Supervisor) -> Run:
    try:
        reason = supervisor.first_reason()
        while reason is None:
            supervisor.take(supervisor.runner.advance(supervisor.blocks_wanted()))
            reason = supervisor.attend()
        return supervisor.finish(reason)
    except BaseException as error:
        supervisor.save_after(error)
        raise
