"""Playing whole episodes to score a policy."""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdlearn import checks, interrupts
from tdlearn.environments.jax_env import JaxEnv
from tdlearn.environments.source import Source
from tdlearn.errors import EnvError
from tdlearn.policies.base import Policy
from tdlearn.policies.remembering import MemoryPolicy
from tdlearn.seeds import Stream, entropy, reset_seeds
from tdlearn.training.choosers import Chooser, chooser
from tdlearn.training.scores import Evaluation

DEFAULT_CAP = 50_000  # Above a year of quarter-hours, and a whole Atari game.
_COPIES, _LIGHT_COPIES, _JAX_COPIES = 8, 50, 128  # A user's simulator may be large.


def evaluate(
    policy: Policy | Callable[..., Any],
    env: Any,
    *,
    episodes: int = 100,
    seed: int = 0,
    sample: bool = False,
    max_episode_steps: int | None = None,
    workers: int = 1,
    **unknown: Any,
) -> Evaluation:
    """Score a policy, or a plain function of the observation (and `mask`, if it takes one).

    Episode i has the same seed for every policy. An id always means Gymnasium's own environment.
    Episodes that no time limit ends are cut short after `max_episode_steps`, or else 50,000.
    """
    checks.known_keywords(evaluate, unknown)
    episodes, seed = checks.whole(1)("episodes", episodes), checks.whole(0)("seed", seed)
    cap = checks.optional(checks.whole(1))("max_episode_steps", max_episode_steps)
    workers, sample = checks.whole(1)("workers", workers), checks.flag("sample", sample)
    rng = np.random.default_rng(entropy(seed, Stream.AGENT)) if sample else None
    policy, memory = (
        (policy.inner, policy.window.length) if isinstance(policy, MemoryPolicy) else (policy, None)
    )
    with Source(env, cap, memory) as source:
        choose = chooser(policy, source, rng)
        arena = Arena(source, workers, cap or default_cap(source))
        played = arena.play(choose, reset_seeds(seed, Stream.EVALUATION, episodes))
    return dataclasses.replace(played, sampled=sample)


def default_cap(source: Source, least: int = DEFAULT_CAP) -> int:
    """Well above any declared time limit, since a wrapper may make episodes longer than that."""
    return max(least, 10 * (source.limit or 0))


class Arena:
    """Plays one whole episode for each seed, several at a time."""

    def __init__(self, source: Source, workers: int, cap: int) -> None:
        copies = max(_LIGHT_COPIES if source.is_light else _COPIES, workers)
        copies = _JAX_COPIES if isinstance(source.first, JaxEnv) else copies
        self._pool = source.pool(source.size(None, copies), workers)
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
        playing, seen, time = list(range(count)), self._pool.reset(seeds), 0
        while playing:
            interrupts.check()
            step = self._pool.step(choose(seen, len(playing)), playing)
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
            seen = (
                step.reached
                if len(going) == len(playing)
                else step.reached.rows(self._space, going)
            )
            playing = [playing[row] for row in going]
        return Evaluation(np.array(returns), lengths, infos, cut, np.array(seeds))
