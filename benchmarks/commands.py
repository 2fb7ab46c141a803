"""Whole processes, from start to exit, with a cache that an earlier run has filled."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers

TDLEARN = Path(sys.executable).with_name("tdlearn")
COMMANDS = [
    "--help",
    "list",
    "train dqn CartPole-v1",
    "train ppo CartPole-v1",
    "train sac Pendulum-v1 --steps 10000",
    "train q-learning Taxi-v4",
    "train q-learning Taxi-v4 --seeds 4",
    "resume runs/dqn-CartPole-v1-1",
    "evaluate runs/dqn-CartPole-v1-1 CartPole-v1",
    "export runs/dqn-CartPole-v1-1 policy.onnx",
    "report runs/dqn-CartPole-v1-1",
    "check CartPole-v1",
    "solve car-rental",
]


def seconds(folder, *command):
    start, variables = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"}
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


def commands(rounds):
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for command in COMMANDS:
            times = [seconds(folder, TDLEARN, *shlex.split(command)) for _ in range(1 + rounds)]
            lines.append(f"{statistics.median(times[1:]):6.2f} s, first {times[0]:5.2f}: {command}")
    return "".join(f"\n{line}" for line in lines)


def first_policy(rounds):
    """PPO on CartPole until it scores 475. The steps that this takes vary, so use more seeds."""
    ours = [TDLEARN, "train", "ppo", "CartPole-v1", "--stop-at", "475", "--seed"]
    theirs = [peers.python_of("baselines"), peers.HERE / "timers" / "first_policy_baselines.py"]
    with tempfile.TemporaryDirectory() as folder:
        turns = [
            [seconds(folder, *command, str(seed)) for command in (ours, theirs)]
            for seed in range(100, 102 + 2 * rounds)
        ]
    mine, peer = map(statistics.median, zip(*turns[1:], strict=True))
    return (
        f"{peer / mine:.2f}x (target 2x); tdlearn {mine:.2f} s, or {turns[0][0]:.2f} s with an "
        f"empty cache; stable_baselines3 {peer:.2f} s"
    )


ROWS = {"commands": commands, "first-policy": first_policy}
