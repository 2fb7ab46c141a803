"""Playing whole episodes to score a policy."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdlearn import checks, interrupts
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.environments.pool import Seen
from tdlearn.environments.source import Source
from tdlearn.errors import EnvError
from tdlearn.policies.base import Policy, is_sampled
from tdlearn.policies.remembering import MemoryPolicy
from tdlearn.seeds import Stream, reset_seeds
from tdlearn.training.choosers import Chooser, check_labels, chooser
from tdlearn.training.repeats import Courses
from tdlearn.training.scores import Evaluation

DEFAULT_CAP = 50_000  # Above a year of quarter-hours, and a whole Atari game.
_COPIES, _LIGHT_COPIES, _JAX_COPIES = 8, 50, 128  # A user's simulator may be large.


def evaluate(
    policy: Policy | Callable[..., Any],
    env: Any,
    *,
    episodes: int = 100,
    seed: int = 0,
    sample: bool | None = None,
    max_episode_steps: int | None = None,
    workers: int = 1,
    **unknown: Any,
) -> Evaluation:
    """Score a policy on whole episodes.

    Args:
        policy: A tdlearn policy, or a function of the observation (and `mask`, if it takes one).
        env: Anything that `td.train` takes. An id means Gymnasium's environment, never a twin.
        episodes: How many to play.
        seed: Decides the episodes. Episode i is the same for every policy.
        sample: Whether to draw the policy's actions. Left out, it plays as its run scored it.
        max_episode_steps: Cuts episodes short. Where no time limit is known, the default is 50,000.
        workers: How many processes step the environment. This never changes the result.

    Returns:
        Each episode's return, with their mean and its 95% interval.
    """
    checks.known_keywords(evaluate, unknown)
    episodes, seed = checks.whole(1)("episodes", episodes), checks.whole(0)("seed", seed)
    cap = checks.optional(checks.whole(1))("max_episode_steps", max_episode_steps)
    workers, sample = checks.whole(1)("workers", workers), is_sampled(policy, sample)
    acting, memory = (
        (policy.inner, policy.window.length) if isinstance(policy, MemoryPolicy) else (policy, None)
    )
    with Source(env, cap, memory) as source:
        if isinstance(policy, MemoryPolicy):
            check_labels(policy.labels, source)
        choose = chooser(acting, source, sample)
        arena = Arena(source, workers, cap or default_cap(source))
        played = arena.play(choose, reset_seeds(seed, Stream.EVALUATION, episodes))
    seen_in_training = policy.training_returns if isinstance(policy, Policy) else None
    return dataclasses.replace(played, sampled=sample, training_returns=seen_in_training)


def default_cap(source: Source, least: int = DEFAULT_CAP) -> int:
    """Well above any declared time limit, since a wrapper may make episodes longer than that."""
    return max(least, 10 * (source.limit or 0))


class Arena:
    """Plays one whole episode for each seed, several at a time."""

    def __init__(self, source: Source, workers: int, cap: int) -> None:
        group = _LIGHT_COPIES if source.is_light else _COPIES
        self._group = source.size(None, _JAX_COPIES if isinstance(source.first, JaxEnv) else group)
        # Each group of episodes draws from its own generator, however many play side by side.
        self._pool = source.pool(source.size(None, self._group * -(-workers // group)), workers)
        self._space, self._cap = source.observation_space, cap
        self._limit = source.imposed_limit

    def play(self, choose: Chooser, seeds: Sequence[int], cap: float = math.inf) -> Evaluation:
        """`cap` may cut these episodes shorter than the arena's own does."""
        size = self._pool.size
        waves = [seeds[start : start + size] for start in range(0, len(seeds), size)]
        return Evaluation.joined(
            [self._play_together(choose, wave, min(cap, self._cap)) for wave in waves]
        )

    def _play_together(self, choose: Chooser, seeds: Sequence[int], cap: float) -> Evaluation:
        count = len(seeds)
        returns = [0.0] * count
        lengths = np.zeros(count, np.int64)
        cut = np.zeros(count, bool)
        infos: list[dict[str, Any]] = [{}] * count
        generators = [np.random.default_rng([seed, Stream.AGENT]) for seed in seeds[:: self._group]]
        playing, seen, time = list(range(count)), self._pool.reset(seeds), 0
        courses = Courses(self._space, count, self._group)
        courses.note(time, playing, seen, returns)
        while playing:
            interrupts.check()
            step = self._pool.step(self._actions(choose, seen, playing, generators), playing)
            time += 1
            going = []
            for row, episode in enumerate(playing):
                returns[episode] += float(step.rewards[row])
                if not math.isfinite(returns[episode]):
                    raise EnvError(
                        f"In the evaluation episode with seed {seeds[episode]}, the reward at step "
                        f"{time:,} is {step.rewards[row]}, but it must be finite."
                    )
                if step.terminated[row] or step.truncated[row] or time in (cap, self._limit):
                    lengths[episode], infos[episode] = time, copy.copy(step.infos[row])
                    cut[episode] = time == cap and not step.terminated[row]
                else:
                    going.append(row)
            courses.note(time, playing, step.reached, returns)
            seen = (
                step.reached
                if len(going) == len(playing)
                else step.reached.rows(self._space, going)
            )
            playing = [playing[row] for row in going]
        digests = courses.digests(returns, lengths)
        return Evaluation(np.array(returns), lengths, infos, cut, np.array(seeds), digests=digests)

    def _actions(
        self, choose: Chooser, seen: Seen, playing: list[int], generators: list[np.random.Generator]
    ) -> Sequence[Any]:
        if len(generators) == 1:
            return choose(seen, len(playing), generators[0])
        actions: list[Any] = []
        for group, members in itertools.groupby(playing, lambda episode: episode // self._group):
            rows = range(len(actions), len(actions) + len(list(members)))
            actions.extend(choose(seen.rows(self._space, rows), len(rows), generators[group]))
        return actions
