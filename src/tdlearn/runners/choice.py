"""Which runner serves an agent and an environment. Each is imported only if it is chosen."""

from typing import Any

from tdlearn.environments.source import Source
from tdlearn.errors import SettingError
from tdlearn.runners.base import HeadStart, Runner
from tdlearn.spaces.task import Task


def runner_for(
    agent: Any,
    task: Task,
    source: Source,
    model: Any,
    steps: int,
    workers: int,
    seed: int,
    head_start: HeadStart,
) -> Runner:
    """`model` is the `td.MDP` that the environment is known to be, or None."""
    if agent.is_tabular:
        if model is not None and (source.is_model or source.is_id) and task.num_envs == 1:
            from tdlearn.runners.tables import ModelRunner

            return ModelRunner(agent, task, source, model, seed, head_start)
    elif jax_env := source.jax_env():
        from tdlearn.runners.compiled import CompiledRunner

        return CompiledRunner(agent, task, jax_env, source.limit, seed, head_start)

    if source.copyable and workers > task.num_envs:
        raise SettingError(
            f"workers is {workers}, but there are only {task.num_envs} environments to "
            f"step. Set num_envs to {workers} or a multiple of it."
        )
    if agent.is_tabular:
        from tdlearn.runners.tables import LoopRunner

        return LoopRunner(agent, task, source, steps, workers, seed, head_start)

    from tdlearn.runners.host import HostRunner

    return HostRunner(agent, source, task.num_envs, workers, steps, seed, head_start)
