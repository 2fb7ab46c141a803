"""What suits an accelerator: many seeds in one program, large batches and pictures. No peers."""

import time
import tomllib
from functools import partial

import numpy as np
import peers
from features import QUIET, canned
from gymnasium import spaces

import tdlearn as td

WORKLOADS = tomllib.loads((peers.HERE / "workloads.toml").read_text())


def seeds(row, count, _):
    work = WORKLOADS[row]
    agent = getattr(td, work["agent"])(**work["settings"])
    train = partial(td.train_many, agent, work["env"], seeds=count, num_envs=work["num_envs"])
    train(steps=1, **QUIET)
    start = time.perf_counter()
    runs = train(steps=work["steps"], seed=2000, **QUIET)
    rate = sum(run.steps for run in runs) / (time.perf_counter() - start)
    late = np.median([np.nanmean(run.history["episode_return"][-20:]) for run in runs])
    return f"{rate:,.0f} steps/s in all, with a median late return of {late:.0f}"


def pixel_update(_):
    """The 2015 network on a batch of 32, with eight updates a step so that they take the time."""
    agent = td.DQN.nature2015(warmup=0, update_every=0.125, replay_size=10_000)
    env = canned(spaces.Box(0, 255, (4, 84, 84), np.uint8))
    td.train(agent, env, steps=1, **QUIET)
    run = td.train(agent, env, steps=256, **QUIET)
    return f"{run.seconds / run.updates * 1e3:.2f} ms an update"


ROWS = {"pixel-update": pixel_update} | {
    f"{name}-{count}-seeds": partial(seeds, f"{name}-compiled", count)
    for name in ("dqn", "ppo")
    for count in (1, 1024)
}
