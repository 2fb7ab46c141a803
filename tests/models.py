"""Random finite models, and answers to them that share no code with tdlearn."""

import numpy as np
from scipy import optimize

import tdlearn as td

SHAPES = ["dense", "sparse", "deterministic", "cycle", "banded", "ties"]


def random_arrays(seed, shape, states, actions, terminals=0):
    rng = np.random.default_rng(seed)
    chances = rng.random((states, actions, states))
    rewards = rng.normal(rng.choice([-1, 0, 1]), 1, (states, actions))
    distance = np.arange(states) - np.arange(states)[:, None, None]
    if shape == "sparse":
        chances *= chances >= np.sort(chances)[..., -min(3, states), None]
    elif shape in ("deterministic", "ties"):
        chances = 1.0 * (chances == chances.max(axis=2, keepdims=True))
        rewards = rewards.round() if shape == "ties" else rewards
    elif shape == "cycle":
        chances *= distance % states == 1 % states
    elif shape == "banded":
        chances *= abs(distance) <= 1
    allowed = rng.random((states, actions)) < 0.8
    allowed[np.arange(states), rng.integers(actions, size=states)] = True
    terminal = np.isin(np.arange(states), rng.permutation(states)[: min(terminals, states - 1)])
    return chances / chances.sum(axis=2, keepdims=True), rewards, terminal, allowed


def random_model(seed, shape="sparse", states=30, actions=4, discount=0.9, terminals=0):
    transitions, rewards, terminal, allowed = random_arrays(seed, shape, states, actions, terminals)
    return td.MDP(transitions, rewards, discount, terminal, allowed)


def direct_values(transitions, rewards, discount, terminal, chances):
    """A policy's values by a dense solve, refined in extended precision."""
    weights = (chances * ~terminal[:, None]).astype(np.longdouble)
    system = np.eye(len(terminal)) - discount * np.einsum("sa,sat->st", weights, transitions)
    target, values = (weights * rewards).sum(axis=1), np.zeros(len(terminal), np.longdouble)
    for _ in range(4):
        values += np.linalg.solve(system.astype(float), (target - system @ values).astype(float))
    return values


def optimal_values(transitions, rewards, discount, terminal, allowed):
    choice, rows = allowed.argmax(axis=1), np.arange(len(terminal))
    while True:
        chances = np.eye(allowed.shape[1])[choice]
        values = direct_values(transitions, rewards, discount, terminal, chances)
        q = np.where(allowed, rewards + discount * (transitions @ values), -np.inf)
        better = ~terminal & (q.max(axis=1) > q[rows, choice] + 1e-16 * abs(values).max())
        if not better.any():
            return values
        choice = np.where(better, q.argmax(axis=1), choice)


def linear_program(transitions, rewards, terminal, allowed):
    """At discount 1: the least v with v ≥ r + P v, or None if there is none."""
    state, action = np.nonzero(allowed & ~terminal[:, None])
    inequalities = transitions[state, action] - np.eye(len(terminal))[state]
    bounds = [(0, 0) if ends else (None, None) for ends in terminal]
    return optimize.linprog(
        np.ones(len(terminal)), inequalities, -rewards[state, action], bounds=bounds
    ).x
