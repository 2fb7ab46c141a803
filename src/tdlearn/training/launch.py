"""Checking what `td.train` was given, and building the runner and its supervisor."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tdlearn import checks
from tdlearn.agents.base import check_agent
from tdlearn.environments.source import Source
from tdlearn.errors import FileError, SettingError, SpaceError
from tdlearn.models.known import known_model
from tdlearn.policies.base import Policy
from tdlearn.policies.loading import POLICY_FILE, load
from tdlearn.policies.remembering import MemoryPolicy
from tdlearn.runners.base import NO_HEAD_START, HeadStart
from tdlearn.runners.choice import runner_for
from tdlearn.spaces.task import Task
from tdlearn.training import config
from tdlearn.training.choosers import check_fit
from tdlearn.training.folder import CONFIG_FILE, RunFolder, read_result
from tdlearn.training.keeping import Board
from tdlearn.training.logs import read_log
from tdlearn.training.options import Options
from tdlearn.training.progress import Progress
from tdlearn.training.selection import selector_for
from tdlearn.training.supervisor import Supervisor
from tdlearn.training.yardstick import suboptimality_in


@contextlib.contextmanager
def launched(agent: Any, env: Any, keywords: dict[str, Any]) -> Iterator[Supervisor]:
    """`keywords` has every keyword of `td.train`. On leaving, environments and files are closed."""
    began = time.perf_counter()
    check_agent(agent)
    checks.optional(checks.function)("callback", keywords["callback"])
    inputs = {name: keywords[name] for name in config.INPUTS}
    with contextlib.ExitStack() as stack:
        folder = _folder(keywords, stack)
        earlier = _earlier_config(folder)
        options = Options.among(keywords, earlier.get("steps", agent.default_steps))
        source = stack.enter_context(
            Source(env, options.max_episode_steps, getattr(agent, "memory", None))
        )
        options = dataclasses.replace(
            options, num_envs=source.size(options.num_envs, agent.default_num_envs)
        )
        first_steps = earlier.get("first_steps", earlier.get("steps", options.steps))
        agent = agent.resolved(first_steps, source.discount).continuing(
            agent, inputs["log"] is not None, inputs["start_from"] is not None
        )
        recorded = config.to_toml(agent, env, inputs, options, first_steps) if folder else ""
        if folder and earlier:
            config.check_goes_on(folder.path, earlier, recorded)

        task = dataclasses.replace(
            agent.task(source.observation_space, source.action_space), num_envs=options.num_envs
        )
        selector = selector_for(source, inputs["eval_env"], options, stack)
        model = known_model(source, getattr(agent, "discount", agent.default_discount))
        goes_on = bool(folder and earlier and folder.checkpoint.exists())
        head_start = NO_HEAD_START if goes_on else _head_start(agent, task, source, inputs)
        runner = runner_for(
            agent, task, source, model, options.steps, options.workers, options.seed, head_start
        )
        board = Board(folder.path / "tensorboard") if folder and options.tensorboard else None
        display = Progress(
            f"{type(agent).__name__} on {source.label}", options.steps, runner, keywords["progress"]
        )
        parts = selector, suboptimality_in(model), source.window, folder, board, display
        supervisor = Supervisor(agent, runner, options, *parts, keywords["callback"], began)
        if goes_on:
            supervisor.resume()
        if folder and not supervisor.finished:
            folder.claim(recorded)
        if board:
            stack.callback(board.close)
        with display:
            yield supervisor


def _folder(keywords: dict[str, Any], stack: contextlib.ExitStack) -> RunFolder | None:
    resume = checks.flag("resume", keywords["resume"])
    if keywords["out"] is not None:
        return stack.enter_context(RunFolder(keywords["out"], resume))
    for name in ("resume", "checkpoint_every", "tensorboard"):
        if keywords[name]:
            raise SettingError(f"{name} needs a run folder. Give out, or --out.")
    return None


def _earlier_config(folder: RunFolder | None) -> dict[str, Any]:
    if folder is None or not folder.resumed:
        return {}
    earlier = config.read(folder.path / CONFIG_FILE)
    # A run that was killed before its first checkpoint starts again, but no result is overwritten.
    from_before_checkpoints = (
        earlier.get("format_version", 1) == 1 and (folder.path / POLICY_FILE).exists()
    )
    if not folder.checkpoint.exists() and (from_before_checkpoints or read_result(folder.path)):
        raise FileError(
            f"{folder.path} holds a policy but no checkpoint, so its run cannot go on. Train in a "
            "new folder, with start_from= this one to keep the weights."
        )
    return earlier


def _head_start(agent: Any, task: Task, source: Source, inputs: dict[str, Any]) -> HeadStart:
    policy, log = inputs["start_from"], inputs["log"]
    if isinstance(policy, str | os.PathLike):
        policy = load(Path(policy), agent)
    if policy is not None:
        if not isinstance(policy, Policy):
            checks.refuse("start_from", policy, "a policy, its file or its run folder")
        memory = policy.window.length if isinstance(policy, MemoryPolicy) else None
        if memory != source.memory:
            raise SpaceError(f"start_from has memory={memory}. Give the agent the same.")
        policy = policy.inner if isinstance(policy, MemoryPolicy) else policy
        check_fit(policy.observation_space, policy.action_space, source)
    return HeadStart(policy, None if log is None else read_log(log, source, task))
