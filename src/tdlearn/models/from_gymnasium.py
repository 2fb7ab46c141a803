"""Models that a Gymnasium environment publishes as `P[state][action]`."""

from typing import Any

import numpy as np
from gymnasium import Env, spaces

from tdlearn.errors import ModelError
from tdlearn.models.draft import END, Draft, Grid, from_outcomes, reachable, settle_endings

_ARROWS = {"FrozenLakeEnv": "←↓→↑", "CliffWalkingEnv": "↑→↓←"}


def obstacle(env: Any) -> str | None:
    """Why `env` has no model that can be trusted, or None if it has one."""
    base = getattr(env, "unwrapped", env)
    spaces_used = getattr(base, "observation_space", None), getattr(base, "action_space", None)
    finite = all(isinstance(space, spaces.Discrete) for space in spaces_used)
    if not (isinstance(base, Env) and finite and hasattr(base, "P")):
        return "it does not publish its transitions as env.unwrapped.P"
    if getattr(base, "fickle_passenger", False):
        return "its published transitions leave out the fickle passenger"
    while env is not base:
        if type(env).__name__ not in _HARMLESS_WRAPPERS:
            return (
                f"the wrapper {type(env).__name__} may change it; pass env.unwrapped to ignore that"
            )
        env = env.env
    return None


_HARMLESS_WRAPPERS = {
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "HumanRendering",
    "RenderCollection",
}


def draft(env: Any, label: str) -> Draft:
    if reason := obstacle(env):
        raise ModelError(
            f"{label} cannot be made into a model: {reason}. State the model with "
            "td.MDP.from_function, or estimate it with td.MDP.from_log."
        )
    base = env.unwrapped
    states, actions = _numbers(base.observation_space), _numbers(base.action_space)
    try:
        rows = [
            (state - states[0], action - actions[0], reached - states[0], chance, reward, ends)
            for state in states
            for action in actions
            for chance, reached, reward, ends in base.P[state][action]
            if chance != 0
        ]
        columns = np.array(rows, np.float64).T
        state, action, reached = columns[:3].astype(np.int64)
        if not ((reached >= 0) & (reached < len(states))).all():
            raise ValueError("a next state is outside the observation space")
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"In {label}, P[state][action] must list (probability, next_state, reward, "
            f"terminated) for every state and action, but reading it raised {error!r}."
        ) from error

    count, ends = len(states), columns[5] != 0
    start = getattr(base, "initial_state_distrib", None)
    goes_on = np.bincount(state[~ends], minlength=count) + np.bincount(
        reached[~ends], minlength=count
    )
    entered = np.bincount(reached[ends], minlength=count)
    pays = np.bincount(state, columns[4] != 0, count)
    origins = (goes_on + pays > 0) | (entered == 0) if start is None else np.asarray(start) > 0
    lived_in = reachable(origins, state[~ends], reached[~ends])
    reached, terminal = settle_endings(count, reached, ends, lived_in)

    added = int(count in terminal)
    labels: Any = [*states, END] if added else states
    result = from_outcomes(labels, actions, (state, action, reached, *columns[3:5]), terminal)
    if start is not None:
        result.start = np.pad(np.asarray(start, np.float64), (0, added))
    if callable(getattr(base, "action_mask", None)):
        masks = np.array([base.action_mask(state) for state in states], bool)
        result.masks = np.pad(masks, ((0, added), (0, 0)))
    if arrows := _ARROWS.get(type(base).__name__):
        shape = base.desc.shape if hasattr(base, "desc") else base.shape
        result.grid = Grid(np.arange(count).reshape(shape), arrows)
    return result


def _numbers(space: Any) -> Any:
    numbers = range(int(space.start), int(space.start + space.n))
    return list(numbers) if space.start else numbers
