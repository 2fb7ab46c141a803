"""Tabular agents against Q-learning written as a plain Python loop over Gymnasium."""

import statistics
import sys
import time
from collections import defaultdict
from functools import partial

import gymnasium as gym
import numpy as np

import tdlearn as td
from tdlearn.agents import AGENTS, agent_class


def plain_loop(name, steps, seed):
    env, rng = gym.make(name), np.random.default_rng(seed)
    actions = env.action_space.n
    q = defaultdict(lambda: np.zeros(actions))
    state, _ = env.reset(seed=seed)
    start = time.perf_counter()
    for _ in range(steps):
        action = rng.integers(actions) if rng.random() < 0.1 else q[state].argmax()
        reached, reward, terminated, truncated, _ = env.step(action)
        target = reward + (0 if terminated else 0.99 * q[reached].max())
        q[state][action] += 0.1 * (target - q[state][action])
        state = env.reset()[0] if terminated or truncated else reached
    return steps / (time.perf_counter() - start)


def through_train(agent, env, steps, seed):
    start = time.perf_counter()
    run = td.train(agent, env, steps=steps, seed=seed, evaluations=0, progress=False)
    rate = run.steps / (time.perf_counter() - start)
    if env == "Taxi-v4" and not run.history["suboptimality"][-1] < 2:
        sys.exit(f"{agent} did not learn Taxi")
    return rate


def against_plain_loop(agent, env, name, steps, target, rounds):
    td.train(agent, env, steps=1000, evaluations=0, progress=False)
    turns = [
        (through_train(agent, env, steps, seed), plain_loop(name, 100_000, seed))
        for seed in range(rounds)
    ]
    ours, plain = map(statistics.median, zip(*turns, strict=True))
    goal = f" (target {target}x)" if target else ""
    return f"{ours / plain:.3g}x{goal}; steps/s: tdlearn {ours:,.0f}, plain loop {plain:,.0f}"


ROWS = {
    name: partial(
        against_plain_loop,
        agent_class(name)(),
        "Taxi-v4",
        "Taxi-v4",
        5_000_000,
        200 * (name == "q-learning"),
    )
    for name, (module, *_) in AGENTS.items()
    if module == "tabular"
}
# A td.env always takes the Python loop, as a user's own environment does.
ROWS |= {
    f"loop-{name}": partial(
        against_plain_loop, td.QLearning(epsilon=0.1), td.env(name), name, 100_000, 1
    )
    for name in ("FrozenLake-v1", "Taxi-v4", "Blackjack-v1")
}
