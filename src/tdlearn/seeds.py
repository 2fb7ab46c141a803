"""Independent random streams, all derived from the one seed that the user gives."""

import enum

import numpy as np


class Stream(enum.IntEnum):
    """What a stream is for. Renumbering these changes every seeded result."""

    WEIGHTS = 0
    AGENT = 1
    ENVIRONMENT = 2
    SELECTION = 3
    FINAL_SCORE = 4
    EVALUATION = 5
    PROBE = 6
    RESUMED = 7
    CONTEST = 8


def entropy(seed: int, stream: Stream, words: int = 2) -> np.ndarray:
    """The first `words` 32-bit words of a stream. Two words make a JAX key."""
    return np.random.SeedSequence(seed, spawn_key=(stream,)).generate_state(words)


def reset_seeds(seed: int, stream: Stream, count: int) -> list[int]:
    """Seeds for `env.reset`. The i-th does not depend on `count`."""
    # 31 bits, because simulators often pass their seed on to C.
    return (entropy(seed, stream, count) >> 1).tolist()


def resumed_seeds(seed: int, steps: int, count: int) -> list[int]:
    """Seeds for environments that start again after `steps`, and must not repeat their episodes."""
    return reset_seeds(seed << 64 | steps, Stream.RESUMED, count)
