"""`td.train`: checks what it was given, then builds a runner and drives it."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable
from typing import Any

from tdlearn import checks
from tdlearn.agents.base import check_agent, is_tabular
from tdlearn.environments.source import Source
from tdlearn.errors import ModelError, SettingError
from tdlearn.models.known import known_model
from tdlearn.policies.base import Policy
from tdlearn.runners.base import Runner
from tdlearn.spaces.task import Task
from tdlearn.training import config
from tdlearn.training.choosers import check_fit
from tdlearn.training.folder import RunFolder
from tdlearn.training.loop import Loop
from tdlearn.training.options import Options
from tdlearn.training.progress import Progress
from tdlearn.training.run import Run
from tdlearn.training.selection import Selector

_MOST_OUTCOMES_TO_SOLVE = 2_000_000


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
        selector = _selector(source, eval_env, options, stack)
        model = known_model(source, getattr(agent, "discount", agent.default_discount))
        runner = _runner(agent, task, source, model, options)
        exact = None if model is None else _loss_in(model)
        if folder:
            folder.claim(config.to_toml(agent, env, eval_env, options))
        title = f"{type(agent).__name__} on {source.label}"
        display = stack.enter_context(Progress(title, options.steps, runner, shown=progress))
        return Loop(agent, runner, options, selector, exact, folder, display, callback, began).run()


def _runner(agent: Any, task: Task, source: Source, model: Any, options: Options) -> Runner:
    steps, workers, seed = options.steps, options.workers, options.seed
    if is_tabular(agent):
        if model is not None and (source.is_model or source.is_id) and task.num_envs == 1:
            from tdlearn.runners.tables import ModelRunner

            return ModelRunner(agent, task, source, model, seed)
    elif jax_env := source.jax_env():
        from tdlearn.runners.compiled import CompiledRunner

        return CompiledRunner(agent, task, jax_env, source.limit, seed)

    if source.copyable and workers > task.num_envs:
        raise SettingError(
            f"workers is {workers}, but there are only {task.num_envs} environments to "
            f"step. Set num_envs to {workers} or a multiple of it."
        )
    if is_tabular(agent):
        from tdlearn.runners.tables import LoopRunner

        return LoopRunner(agent, task, source, steps, workers, seed)

    from tdlearn.runners.host import HostRunner

    return HostRunner(agent, source, task.num_envs, workers, steps, seed)


def _selector(
    source: Source, eval_env: Any, options: Options, stack: contextlib.ExitStack
) -> Selector | None:
    if options.evaluations == 0 or (eval_env is None and not source.copyable):
        if options.stop_at is not None:
            fix = (
                "Raise evaluations above 0."
                if options.evaluations == 0
                else ("Pass eval_env, or a class or function that makes the environment.")
            )
            raise SettingError(f"stop_at needs scores, but this run evaluates nothing. {fix}")
        return None
    judged_on = source
    if eval_env is not None:
        judged_on = stack.enter_context(Source(eval_env, options.max_episode_steps))
        check_fit(source.observation_space, source.action_space, judged_on)
        if judged_on.shares_object_with(source):
            raise SettingError(
                "eval_env is the very object that is trained on, so evaluating would break off "
                "training episodes. Pass a second one."
            )
    workers = options.workers if judged_on.fits_workers else 1
    return Selector(judged_on, options.steps, options.seed, options.eval_episodes, workers)


def _loss_in(model: Any) -> Callable[[Policy], float] | None:
    """A policy's exact suboptimality, unless the model is too large or has no finite optimum."""
    if len(model.outcomes.rows.probabilities) > _MOST_OUTCOMES_TO_SOLVE:
        return None

    from tdlearn.solvers.evaluation import optimal_start_value, value_lost

    try:
        optimum = optimal_start_value(model)
    except ModelError:
        return None

    def lost(policy: Policy) -> float:
        try:
            return value_lost(model, optimum, policy)
        except ModelError:  # This policy has no definite value.
            return math.nan

    return lost
