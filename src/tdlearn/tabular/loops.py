"""The ways into compiled code: many steps in a model, or one step from Python."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import overload

from tdlearn import episodes
from tdlearn.models.mdp import MDP
from tdlearn.tabular.core import (
    NO_ACTION,
    OPTIONS,
    Rates,
    Step,
    Table,
    compiled,
    draw,
    epsilon_greedy,
    horizon,
)
from tdlearn.threads import kernel

_FILES = [*sorted(Path(__file__).parent.glob("*.py")), Path(episodes.__file__)]
_SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, _FILES)))
_add_episode = compiled(episodes.add_episode)
NO_LIMIT = 2**62


def _entry(function: Any) -> Any:
    # Numba's cache notices changes to this file, but not to the rules. So they go in the name.
    function.__qualname__ += f"_{_SOURCES.hexdigest()[:12]}"
    return numba.njit(cache=True, **OPTIONS)(function)


def _learn(self: Any, table: Table, rates: Rates, step: Step) -> int:
    raise NotImplementedError("only for compiled code")


def _act(self: Any, table: Table, rates: Rates, state: int) -> int:
    raise NotImplementedError("only for compiled code")


@overload(_learn, jit_options=OPTIONS | {"forceinline": True}, strict=False)
def _rules_own_learn(self: Any, table: Any, rates: Any, step: Any) -> Any:
    return self.instance_class.learn


@overload(_act, jit_options=OPTIONS | {"forceinline": True}, strict=False)
def _rules_own_act(self: Any, table: Any, rates: Any, state: Any) -> Any:
    return _follow if "followed" in self.fields else _explore


def _follow(self: Any, table: Table, rates: Rates, state: int) -> int:
    return draw(table.random, self.followed.cumulative[state], 0, table.q.shape[1])


def _explore(self: Any, table: Table, rates: Rates, state: int) -> int:
    return epsilon_greedy(table, rates, state)


@compiled
def _learn_and_act(rule: Any, table: Table, rates: Rates, step: Step) -> int:
    committed = _learn(rule, table, rates, step)
    if step.ended:
        return NO_ACTION
    return _act(rule, table, rates, step.reached) if committed == NO_ACTION else committed


@_entry
def first_action(rule: Any, table: Table, rates: Rates, state: int) -> int:
    return _act(rule, table, rates, state)


@_entry
def one_step(
    rule: Any,
    table: Table,
    rates: Rates,
    lane: int,
    state: int,
    action: int,
    reward: float,
    reached: int,
    terminated: bool,
    ended: bool,
) -> int:
    """Learn from a step, and give the next action, if the episode goes on."""
    return _learn_and_act(
        rule, table, rates, Step(lane, state, action, reward, reached, terminated, ended)
    )


class Simulator(NamedTuple):
    """A model in the form that is quickest to sample, and where it stands."""

    starts: np.ndarray
    next_states: np.ndarray
    cumulative: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    cumulative_start: np.ndarray
    limit: int
    random: np.ndarray
    position: np.ndarray
    """The state, the next action, the episode's age, and all steps and terminations so far."""
    earned: np.ndarray


def simulator(mdp: MDP, limit: int | None, seed_words: np.ndarray) -> Simulator:
    rows, rewards, means = mdp.outcomes[:3]
    rewards = means.ravel()[rows.row_of_entries()] if rewards is None else rewards
    return Simulator(
        rows.starts,
        rows.next_states,
        _running_sums(rows.starts, rows.probabilities),
        rewards,
        mdp.terminal,
        mdp.cumulative_start,
        min(limit or NO_LIMIT, NO_LIMIT),
        seed_words.view(np.uint64).copy(),
        np.array([0, NO_ACTION, 0, 0, 0], np.int64),
        np.zeros(1),
    )


@_entry
def play(
    rule: Any,
    table: Table,
    world: Simulator,
    settings: np.ndarray,
    block_steps: int,
    most_episodes: int,
    totals: np.ndarray,
) -> None:
    """Play a block for each row of `settings`: (discount, epsilon, learning rate).

    Each row of `totals` gets the fields of `Episodes`, for those that ended in its block.
    """
    position, earned, actions = world.position, world.earned[0], table.q.shape[1]
    state = position[0]
    action = position[1]
    age = position[2]
    steps = position[3]
    terminations = position[4]
    for block in range(len(settings)):
        discount = settings[block, 0]
        rates = Rates(
            discount, settings[block, 1], settings[block, 2], horizon(discount, steps, terminations)
        )
        for _ in range(block_steps):
            if action == NO_ACTION:
                if most_episodes == 0:
                    break
                state = draw(world.random, world.cumulative_start, 0, len(world.terminal))
                action = _act(rule, table, rates, state)
            pair = np.uint64(state * actions + action)
            first = np.int64(world.starts[pair])
            last = np.int64(world.starts[pair + np.uint64(1)])
            entry = np.uint64(draw(world.random, world.cumulative, first, last))
            reached, reward = np.int64(world.next_states[entry]), world.rewards[entry]
            terminated = world.terminal[np.uint64(reached)]
            age, steps, earned = age + 1, steps + 1, earned + reward
            ended = terminated or age == world.limit
            action = _learn_and_act(
                rule, table, rates, Step(0, state, action, reward, reached, terminated, ended)
            )
            state = reached
            if ended:
                _add_episode(totals[block], earned, age, terminated)
                age = 0
                earned = 0.0
                terminations = terminations + terminated
                most_episodes = most_episodes - 1
    position[0] = state
    position[1] = action
    position[2] = age
    position[3] = steps
    position[4] = terminations
    world.earned[0] = earned


@kernel
def _running_sums(starts: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    sums = probabilities.copy()
    for pair in range(len(starts) - 1):
        for entry in range(starts[pair] + 1, starts[pair + 1]):
            sums[entry] += sums[entry - 1]
    return sums


def direct(function: Any, *example: Any) -> Any:
    """`function` for arguments of these types only, which spares 5 µs of checking in each call."""
    return function.compile(tuple(map(numba.typeof, example)))
