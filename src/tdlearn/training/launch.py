"""Checking what `td.train` was given, and building the runner and its supervisor."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tdlearn import checks
from tdlearn.agents.base import check_agent
from tdlearn.environments.source import Source
from tdlearn.errors import FileError, SettingError, SpaceError
from tdlearn.horizon import Horizon
from tdlearn.models.known import known_model
from tdlearn.policies.base import Policy
from tdlearn.policies.loading import POLICY_FILE, load
from tdlearn.policies.remembering import MemoryPolicy, with_memory
from tdlearn.runners.base import NO_HEAD_START, HeadStart
from tdlearn.runners.choice import runner_for
from tdlearn.spaces.task import Task
from tdlearn.training import config
from tdlearn.training.choosers import check_fit, check_labels
from tdlearn.training.folder import CONFIG_FILE, RunFolder, read_result
from tdlearn.training.keeping import Board
from tdlearn.training.logs import read_log
from tdlearn.training.options import Options
from tdlearn.training.problem import Problem
from tdlearn.training.progress import Progress
from tdlearn.training.selection import Selector, evaluation_source
from tdlearn.training.supervisor import Supervisor
from tdlearn.training.yardstick import suboptimality_in

_FITTED_TO_HEAD_START = ("replay_size", "pad_pictures", "epsilon")


@contextlib.contextmanager
def launched(agent: Any, env: Any, keywords: dict[str, Any]) -> Iterator[Supervisor]:
    """`keywords` has every keyword of `td.train`. On leaving, environments and files are closed."""
    began = time.perf_counter()
    check_agent(agent)
    checks.optional(checks.function)("callback", keywords["callback"])
    inputs = {name: keywords[name] for name in config.INPUTS}
    head_inputs = {name: inputs[name] for name in ("start_from", "log")}
    with contextlib.ExitStack() as stack:
        folder = _folder(keywords, stack)
        earlier = _earlier_config(folder)
        goes_on = bool(folder and earlier and folder.checkpoint.exists())
        forced = keywords["resume"] == "force"
        options = Options.among(keywords, earlier.get("steps", agent.default_steps))
        source = stack.enter_context(
            Source(env, options.max_episode_steps, getattr(agent, "memory", None))
        )
        options = dataclasses.replace(
            options, num_envs=source.size(options.num_envs, agent.default_num_envs)
        )
        task = dataclasses.replace(
            agent.task(source.observation_space, source.action_space), num_envs=options.num_envs
        )
        judged_on = evaluation_source(source, inputs["eval_env"], options, stack)
        sources = {"env": source} | (
            {"eval_env": judged_on} if judged_on and judged_on is not source else {}
        )
        problem = Problem(agent, sources, head_inputs) if folder else None

        has_head_start = any(given is not None for given in head_inputs.values())
        head_start = NO_HEAD_START if goes_on else _head_start(agent, task, source, inputs)
        first_steps = config.first_steps(earlier, options.steps)
        if earlier:
            fitted = _FITTED_TO_HEAD_START if has_head_start else ()
            agent = config.with_earlier_defaults(agent, earlier, fitted)
        agent = agent.for_head_start(inputs["log"] is not None, inputs["start_from"] is not None)
        agent = _fitted(agent, head_start, first_steps)
        derives_discount = agent.derives_discount and source.discount is None
        agent = agent.resolved(first_steps, source.discount)
        horizon = None
        if derives_discount:
            horizon = Horizon(first_steps, agent.discount, agent.longest_open_horizon)

        listed = agent.with_values({"discount": None}) if horizon else agent
        recorded = config.to_toml(listed, env, inputs, options, earlier) if folder else ""
        if folder and earlier:
            config.check_goes_on(folder.path, earlier, recorded, any_env=forced)

        selector = Selector(judged_on, options) if judged_on else None
        model = known_model(source, getattr(agent, "discount", agent.default_discount))
        runner = runner_for(
            agent, task, source, model, options.steps, options.workers, options.seed, head_start
        )
        board = Board(folder.path / "tensorboard") if folder and options.tensorboard else None
        display = Progress(
            f"{type(agent).__name__} on {source.label}", options.steps, runner, keywords["progress"]
        )
        supervisor = Supervisor(
            agent=agent,
            runner=runner,
            options=options,
            selector=selector,
            horizon=horizon,
            suboptimality=suboptimality_in(model),
            for_user=functools.partial(with_memory, window=source.window, labels=source.labels),
            folder=folder,
            problem=problem,
            board=board,
            display=display,
            callback=keywords["callback"],
            began=began,
        )
        if goes_on:
            supervisor.resume(checks_problem=not forced)
        if folder and not supervisor.finished:
            folder.claim(recorded)
        if board:
            stack.callback(board.close)
        with display:
            yield supervisor


def _folder(keywords: dict[str, Any], stack: contextlib.ExitStack) -> RunFolder | None:
    resume = keywords["resume"]
    if not (isinstance(resume, bool | np.bool_) or resume == "force"):
        checks.refuse("resume", resume, 'true or false, or "force"')
    if keywords["out"] is not None:
        return stack.enter_context(RunFolder(keywords["out"], bool(resume)))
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
        check_labels(policy.labels, source)
        policy = policy.inner if isinstance(policy, MemoryPolicy) else policy
        check_fit(policy.observation_space, policy.action_space, source, ordered=True)
    return HeadStart(policy, None if log is None else read_log(log, source, task))


def _fitted(agent: Any, head_start: HeadStart, steps: int) -> Any:
    """The agent with the layers of the policy that it starts from, and with room for its log."""
    if head_start.policy is not None:
        settings = head_start.policy.contents()[0]
        layers = settings.get("network") or settings.get("actor") or {}
        agent = agent.with_defaults({"pad_pictures": layers.get("padded", True)})
    if head_start.log is None or "replay_size" not in agent.settings():
        return agent
    count, room = len(head_start.log.rewards), agent.replay_size or 0
    agent = agent.with_defaults({"replay_size": max(room, count + min(room, steps))})
    if (agent.replay_size or 0) < count:
        raise SettingError(
            f"The log has {count:,} transitions, but replay_size is {agent.replay_size}, so some "
            "would never be learned from. Raise replay_size, or leave it out."
        )
    return agent
