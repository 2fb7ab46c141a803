"""`td.estimate_values`: a policy's values, from experience alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from tdlearn import checks
from tdlearn.agents.tabular import check_fits
from tdlearn.environments.source import Source
from tdlearn.episodes import blank_totals
from tdlearn.errors import SettingError, SpaceError
from tdlearn.models.known import known_model
from tdlearn.models.mdp import MDP
from tdlearn.policies.base import Policy, is_sampled
from tdlearn.policies.functions import drawn_from
from tdlearn.seeds import Stream, entropy, reset_seeds
from tdlearn.solvers.choices import choices
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.cells import Cells, parts, whole_ranges
from tdlearn.spaces.observations import Observations
from tdlearn.spaces.task import Task
from tdlearn.tabular import loops, monte_carlo, prediction
from tdlearn.tabular.core import Table, blank_table
from tdlearn.tabular.stepper import BLOCK_STEPS, Stepper
from tdlearn.training.choosers import Chooser, chooser
from tdlearn.training.evaluation import DEFAULT_CAP, default_cap

_BLOCKS_A_CALL = 1000  # Between calls, Ctrl-C is heard.
_TRACE_BYTES = 60


@dataclass(frozen=True)
class Estimate:
    """NaN marks what was never visited. A model given in costs has its values in costs."""

    values: np.ndarray
    """(S,), in the order of `states`."""
    q_values: np.ndarray
    """(S, A)."""
    visits: np.ndarray
    """How many updates each state's value rests on."""
    states: list[Any]
    """A model's labels, or else the observations, with several numbers as a flat tuple."""


def estimate_values(
    policy: Any,
    env: Any,
    *,
    method: str,
    episodes: int,
    discount: float | None = None,
    step_size: float | None = None,
    trace_decay: float = 0.0,
    initial_value: float = 0.0,
    seed: int = 0,
    sample: bool | None = None,
    max_episode_steps: int | None = None,
    **unknown: Any,
) -> Estimate:
    """Estimate the values of a policy's states and actions by following it.

    Args:
        policy: Anything that `td.policy_values` or `td.evaluate` takes.
        env: A `td.MDP`, or an environment with finite observations.
        method: "first-visit" or "every-visit" Monte Carlo, or "td".
        discount: Left out, an `MDP`'s own.
        step_size: A constant α. Left out, Monte Carlo takes the mean, and TD's α falls with visits.
        trace_decay: λ, for TD(λ).
        initial_value: What every state and action is taken to be worth at first.
        sample: Follow a tdlearn policy's probabilities, not its best action. Left out, as its
            run scored it.
    """
    checks.known_keywords(estimate_values, unknown)
    method = checks.one_of(["first-visit", "every-visit", "td"])("method", method)
    episodes, seed = checks.whole(1)("episodes", episodes), checks.whole(0)("seed", seed)
    step_size = checks.optional(checks.fraction)("step_size", step_size)
    trace_decay = checks.fraction("trace_decay", trace_decay)
    sample = is_sampled(policy, sample)
    if trace_decay and method != "td":
        raise SettingError(f'trace_decay is only for method="td", but the method is {method!r}.')

    with Source(
        env, checks.optional(checks.whole(1))("max_episode_steps", max_episode_steps)
    ) as source:
        discount = checks.fraction(
            "discount", source.model.discount if discount is None and source.model else discount
        )
        task, cells = _spaces(source, policy)
        check_fits(cells.count, task.actions.count, _TRACE_BYTES)
        table = blank_table(cells.count, task.actions.count, entropy(seed, Stream.AGENT))
        rule = _rule(method, table, trace_decay)
        sign = -1.0 if source.model and source.model.in_costs else 1.0
        table.q[:] = rule.followed.values[:] = sign * checks.number("initial_value", initial_value)
        settings = np.array([[discount, 0.0, -1.0 if step_size is None else step_size]])
        mdp = known_model(source, discount)
        # A function may be random, so it is asked at every step.
        if mdp is not None and not callable(policy):
            _follow_in_model(
                rule, table, mdp, choices(mdp, policy, sample), source, settings, episodes, seed
            )
            ends = mdp.terminal
        else:
            stepper = Stepper(rule, table, task, cells, lambda _: settings)
            choose = _chooser(policy, source, cells, task, sample)
            ends = _follow_in_env(stepper, choose, source, task, episodes, seed)
            ends |= mdp is not None and mdp.terminal
        model = source.model

    _, values, visits = rule.followed
    visited = visits[:, 0] > 0
    unvisited = np.where(ends & ~visited, 0.0, np.nan)
    return Estimate(
        np.where(visited, 0.0 + sign * values[:, 0], unvisited),  # Adding 0 turns -0 into 0.
        np.where(table.visits > 0, 0.0 + sign * table.q, unvisited[:, None]),
        visits[:, 0].astype(np.int64),
        model.states if model else list(cells.labels()),
    )


def _spaces(source: Source, policy: Any) -> tuple[Task, Cells]:
    space, actions = source.observation_space, source.action_space
    if not isinstance(actions, spaces.Discrete):
        raise SpaceError(
            f"estimate_values needs Discrete actions, but {source.label} has {actions}."
        )
    task = Task(Observations(space), Actions(actions))
    if all(whole_ranges(leaf.space) for leaf in parts(space)):
        return task, Cells(space)
    if not hasattr(policy, "cells"):
        raise SpaceError(
            "estimate_values needs finite observations, or a tabular "
            "policy whose bins it can use, "
            f"but {source.label} has {space}. "
            "gymnasium.wrappers.DiscretizeObservation makes them finite."
        )
    return task, policy.cells


def _rule(method: str, table: Table, trace_decay: float) -> Any:
    by_state = len(table.q), 1
    followed = prediction.Followed(np.zeros(table.q.shape), np.zeros(by_state), np.zeros(by_state))
    if method == "td":
        traces = map(prediction.blank_traces, (by_state, table.q.shape))
        return prediction.TemporalDifference(followed, trace_decay, *traces)
    episodes = monte_carlo.blank_episodes(table, 1, first_visit=method == "first-visit")
    return prediction.MonteCarloPrediction(followed, episodes)


def _follow_in_model(
    rule: Any,
    table: Table,
    mdp: MDP,
    chosen: np.ndarray,
    source: Source,
    settings: np.ndarray,
    episodes: int,
    seed: int,
) -> None:
    is_index = chosen.ndim == 1
    rule.followed.cumulative[:] = (
        chosen[:, None] <= np.arange(table.q.shape[1]) if is_index else chosen.cumsum(axis=1)
    )
    world = loops.simulator(mdp, source.limit or DEFAULT_CAP, entropy(seed, Stream.ENVIRONMENT))
    settings = settings.repeat(_BLOCKS_A_CALL, axis=0)
    while episodes > 0:
        totals = blank_totals(_BLOCKS_A_CALL)
        loops.play(rule, table, world, settings, BLOCK_STEPS, episodes, totals)
        episodes -= int(totals[:, 0].sum())


def _chooser(policy: Any, source: Source, cells: Cells, task: Task, sample: bool) -> Chooser:
    if isinstance(policy, Policy) or callable(policy):
        return chooser(policy, source, sample)
    array, shape = np.asarray(policy), (cells.count, task.actions.count)
    if array.shape == shape[:1] and np.isin(array, range(shape[1])).all():
        array = np.eye(shape[1])[array.astype(int)]
    if array.shape != shape or not ((array >= 0).all() and np.allclose(array.sum(axis=1), 1)):
        raise SettingError(
            f"The policy must be a tdlearn policy, a function, {shape[:1]} action indices or "
            f"{shape} probabilities that sum to 1 in each state."
        )
    return lambda seen, _, rng: task.actions.to_env(
        drawn_from(array[cells.rows(seen.observations)], rng)
    ).tolist()


def _follow_in_env(
    stepper: Stepper, choose: Chooser, source: Source, task: Task, episodes: int, seed: int
) -> np.ndarray:
    """Plays the episodes, and gives the states in which one terminated."""
    pool, lane = source.pool(source.size(None, 1)), stepper.lanes[0]
    ends, space = np.zeros(len(stepper.table.q), bool), source.observation_space
    rng = np.random.default_rng(entropy(seed, Stream.EVALUATION))
    longest = source.imposed_limit or default_cap(source)
    for episode_seed in reset_seeds(seed, Stream.ENVIRONMENT, episodes):
        seen, ended = pool.reset([episode_seed]), False
        stepper.place(lane, *seen.row(space, 0))
        while not ended:
            actions = choose(seen, 1, rng)
            (lane.action,) = task.actions.from_env(actions).tolist()
            step = pool.step(actions, [0])
            seen, terminated = step.reached, bool(step.terminated[0])
            cut = bool(step.truncated[0]) or lane.age + 1 == longest
            ended = stepper.advance(
                lane, *seen.row(space, 0), float(step.rewards[0]), terminated, cut
            )
        ends[lane.state] |= terminated
    return ends
