"""`td.check`: what in an environment would spoil learning."""

import copy
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env, data_equivalence

from tdlearn import checks, pages
from tdlearn.agents import AGENTS
from tdlearn.agents.fit import fitting_agents
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.environments.pool import Pool, Seen
from tdlearn.environments.source import Source
from tdlearn.errors import LARGEST_REWARD, NO_ALLOWED_ACTION, EnvError, Error, bad_reward
from tdlearn.seeds import Stream, reset_seeds
from tdlearn.spaces import nesting
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.cells import Cells, parts, whole_ranges
from tdlearn.spaces.observations import Observations
from tdlearn.spaces.task import Task
from tdlearn.training.evaluation import DEFAULT_CAP

_REPEATED_STEPS = 200
_MOST_ROWS, _MOST_BINNED = 10**7, 6
# tdlearn scales observations and actions itself.
_NO_CONCERN = ("infinity", "symmetric and normalized", "unconventional shape")


@dataclass(repr=False)
class Checkup:
    """`problems` spoil learning. `notes` are advice from Gymnasium's checker."""

    name: str
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    steps_per_second: float | None = None
    random_score: float | None = None
    episodes: int = 0
    agents: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        count = len(self.problems)
        lines = [f"{self.name}: {count or 'no'} problem{'s' * (count != 1)} found"]
        lines += [f"  Problem: {text}" for text in self.problems]
        lines += [f"  Note: {text}" for text in self.notes]
        if self.steps_per_second:
            lines.append(f"Speed: {pages.shown(self.steps_per_second)} steps a second")
        if self.episodes:
            lines.append(
                f"A random policy scores {pages.shown(self.random_score)} "
                f"over {self.episodes} episodes"
            )
        return "\n".join([*lines, f"Agents that fit: {', '.join(self.agents) or 'none'}"])


def check(
    env: Any,
    *,
    episodes: int = 20,
    max_seconds: float = 20.0,
    seed: int = 0,
    max_episode_steps: int | None = None,
) -> Checkup:
    """Run Gymnasium's checker, and then play at random for `episodes` or `max_seconds`."""
    episodes = checks.whole(1)("episodes", episodes)
    seeds = reset_seeds(checks.whole(0)("seed", seed), Stream.PROBE, episodes)
    max_seconds = checks.positive("max_seconds", max_seconds)
    limit = checks.optional(checks.whole(1))("max_episode_steps", max_episode_steps)
    with Source(env, limit) as source:
        found = Checkup(source.label)
        try:
            task = Task(Observations(source.observation_space), Actions(source.action_space))
            found.agents = _fitting(task)
            player = _Player(source, task, found)
            _gymnasiums_checks(source, found, player.has_masks())
            player.check_repeats(seeds[0])
            player.play(seeds, time.monotonic() + max_seconds)
        except Error as error:
            found.problems.append(str(error))
        except Exception as error:
            found.problems.append(f"The environment raised {error!r}.")
    return found


def _gymnasiums_checks(source: Source, found: Checkup, masked: bool) -> None:
    if not isinstance(source.first, gym.Env):
        return
    env = source.first.unwrapped
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(env, skip_render_check=True, skip_close_check=True)
        except Exception as error:
            # It knows nothing of masks, so it may be refused an action.
            excused = masked and not _raised_by_checker(error)
            (found.notes if excused else found.problems).append(
                f"Gymnasium's checker{', which ignores masks' * excused}: {error}"
            )
    for warning in caught:
        text = str(warning.message).removeprefix("\x1b[33mWARN: ").removesuffix("\x1b[0m")
        if text not in found.notes and not any(word in text for word in _NO_CONCERN):
            found.notes.append(text)


def _raised_by_checker(error: Exception) -> bool:
    frame: Any = error.__traceback__
    while frame.tb_next:
        frame = frame.tb_next
    return str(frame.tb_frame.f_globals["__name__"]).startswith("gymnasium.utils")


def _fitting(task: Task) -> list[str]:
    space = task.observations.space
    binned = sum(
        int(np.prod(leaf.space.shape)) for leaf in parts(space) if whole_ranges(leaf.space) is None
    )
    small = binned <= _MOST_BINNED and Cells(space, [np.zeros(2)] * binned).count <= _MOST_ROWS
    unfit = {"tabular": not small, "pets": bool(task.observations.image_shapes)}
    return [name for name in fitting_agents(task.actions) if not unfit.get(AGENTS[name][0])]


class _Player:
    """Plays one environment at random, noting each kind of problem once."""

    def __init__(self, source: Source, task: Task, found: Checkup) -> None:
        self._source, self._task, self._found = source, task, found
        self._pool: Pool = source.pool(source.size(None, 1))
        self._kinds: set[str] = set()
        self._steps, self._seconds = 0, 0.0

    def has_masks(self) -> bool:
        return self._task.masks(*self._pool.reset([0])) is not None

    def check_repeats(self, seed: int) -> None:
        first, second = (
            self._episode(seed, _REPEATED_STEPS, np.inf, keep=True)[2] for _ in range(2)
        )
        for step, pair in enumerate(zip(first, second, strict=False)):
            if not data_equivalence(*pair, exact=True) and not self._kinds & {"finite", "reward"}:
                self._note(
                    "seed",
                    f"The same seed and actions gave another result at step {step}. Call "
                    "super().reset(seed=seed), draw only from self.np_random, and reset all state.",
                )

    def play(self, seeds: list[int], deadline: float) -> None:
        returns: list[float] = []
        cap = max(DEFAULT_CAP, 2 * (self._source.limit or 0))
        self._steps, self._seconds = 0, 0.0
        for seed in seeds:
            total, ended, _ = self._episode(seed, cap, deadline)
            if not ended:
                if not returns and self._kinds.isdisjoint({"mask"}):
                    endless = self._steps >= cap or self._source.limit is None
                    (self._found.problems if endless else self._found.notes).append(
                        f"No episode ended in {self._steps:,} steps of random play. Return "
                        "truncated=True at a time limit, or give max_episode_steps. If it only "
                        "needs longer, raise max_seconds."
                    )
                break
            returns.append(total)
        self._found.steps_per_second = self._steps / self._seconds if self._seconds else None
        if returns and np.isfinite(returns).all():
            self._found.episodes = len(returns)
            self._found.random_score = float(np.mean(returns))

    def _episode(
        self, seed: int, cap: int, deadline: float, keep: bool = False
    ) -> tuple[float, bool, list[Any]]:
        rng, seen, total = np.random.default_rng(seed), self._pool.reset([seed]), 0.0
        record, masked = [copy.deepcopy(seen.observations)] * keep, seen.masks is not None
        for step in range(cap):
            where = f"At step {step} with seed {seed}"
            if not self._inspect(seen, masked, where) or time.monotonic() > deadline:
                break
            actions, began = self._task.random_actions(*seen, 1, rng), time.perf_counter()
            try:
                result = self._pool.step(actions, [0])
            except Error:
                raise
            except Exception as error:
                allowed = " that its mask allows" * masked
                problem = f"{where}, the action {actions[0]!r}{allowed} raised {error!r}."
                raise EnvError(problem) from error
            if step > 0 or not isinstance(self._source.first, JaxEnv):  # Leaves out compiling.
                self._seconds += time.perf_counter() - began
            seen = result.reached
            reward = float(result.rewards[0])
            self._steps += 1
            if not abs(reward) <= LARGEST_REWARD:
                self._note("reward", f"At step {step + 1} with seed {seed}, {bad_reward(reward)}.")
            total += reward
            record += [(copy.deepcopy(seen.observations), reward)] * keep
            ended = result.terminated[0] or result.truncated[0]
            if ended or step + 1 == self._source.imposed_limit:
                self._inspect_values(seen, f"At the end of the episode with seed {seed}")
                return total, True, record
        return total, False, record

    def _inspect(self, seen: Seen, masked: bool, where: str) -> bool:
        """Whether an action can be taken."""
        self._inspect_values(seen, where)
        if (seen.masks is not None) != masked:
            self._note(
                "mask",
                f"{where}, the action mask comes or goes. Give one with "
                "every observation, reset()'s too.",
            )
        masks = self._task.masks(*seen)
        if masks is not None and not self._task.actions.can_act(masks).all():
            self._note("mask", f"{where}, {NO_ALLOWED_ACTION}. Allow one, or terminate.")
            return False
        return True

    def _inspect_values(self, seen: Seen, where: str) -> None:
        observations = self._task.observations
        if fault := observations.fault(observations.pack(seen.observations)):
            self._note("finite", f"{where}, {fault[1]}.")
        for leaf in nesting.leaves(observations.space):
            value, space = np.asarray(leaf.of(seen.observations)[0]), leaf.space
            low, high = getattr(space, "low", -np.inf), getattr(space, "high", np.inf)
            if isinstance(space, gym.spaces.MultiBinary):
                low, high = 0, 1
            if value.dtype.kind == "f" == space.dtype.kind:
                value = value.astype(space.dtype)
            if ((value < low) | (value > high)).any():
                self._note(
                    leaf.name,
                    f"{where}, {leaf.name} is {value}, outside {space}. Widen the space, or clip.",
                )

    def _note(self, kind: str, problem: str) -> None:
        if kind not in self._kinds:
            self._kinds.add(kind)
            self._found.problems.append(problem)
