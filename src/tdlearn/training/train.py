"""`td.train`: checks what it was given, then builds a runner and drives it."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable
from typing import Any

from tdlearn import checks
from tdlearn.agents.base import check_agent
from tdlearn.environments.source import Source
from tdlearn.models.known import known_model
from tdlearn.runners.choice import runner_for
from tdlearn.training import config
from tdlearn.training.folder import RunFolder
from tdlearn.training.loop import Loop
from tdlearn.training.options import Options
from tdlearn.training.progress import Progress
from tdlearn.training.run import Run
from tdlearn.training.selection import selector_for
from tdlearn.training.yardstick import suboptimality_in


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
        out: A new folder for the policy, the config and the metrics.
        progress: Show progress on standard error.
        callback: Gets the run so far at each report, and stops it by returning True.
    """
    began = time.perf_counter()
    checks.known_keywords(train, unknown)
    check_agent(agent)
    checks.optional(checks.function)("callback", callback)
    options = Options(
        agent.default_steps if steps is None else steps,
        seed,
        num_envs,
        workers,
        max_episode_steps,
        evaluations,
        eval_episodes,
        stop_at,
        max_seconds,
    )
    folder = None if out is None else RunFolder(out)

    with contextlib.ExitStack() as stack:
        source = stack.enter_context(Source(env, options.max_episode_steps))
        agent = agent.resolved(options.steps, source.model and source.model.discount)
        count = source.size(options.num_envs, agent.default_num_envs)
        options = dataclasses.replace(options, num_envs=count)
        task = agent.task(source.observation_space, source.action_space)
        task = dataclasses.replace(task, num_envs=count)
        selector = selector_for(source, eval_env, options, stack)
        model = known_model(source, getattr(agent, "discount", agent.default_discount))
        runner = runner_for(
            agent, task, source, model, options.steps, options.workers, options.seed
        )
        exact = suboptimality_in(model)
        if folder:
            folder.claim(config.to_toml(agent, env, eval_env, options))
        title = f"{type(agent).__name__} on {source.label}"
        display = stack.enter_context(Progress(title, options.steps, runner, shown=progress))
        return Loop(agent, runner, options, selector, exact, folder, display, callback, began).run()
