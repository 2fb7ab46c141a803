"""Noticing evaluation episodes that repeat one another, as in a game with few openings."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from tdlearn.environments.pool import Seen
from tdlearn.spaces import nesting
from tdlearn.training.scores import UNIQUE

_SHORTEST = 10  # Shorter episodes have so few courses that they repeat by chance.
_CLOSELY_UNTIL, _THEN_EVERY = 16, 16
_ENOUGH_TO_TELL = 8


class Courses:
    """Digests of the observations and rewards of episodes that are played side by side.

    Episodes come in groups. Once all of a group have parted ways, the environment has variety
    enough, and they are no longer followed.
    """

    def __init__(self, space: Space[Any], count: int, group: int) -> None:
        self._leaves, self._digests = nesting.leaves(space), [0] * count
        self._group = group
        self._followed = set(range(-(-count // group)))

    def note(self, time: int, playing: Sequence[int], seen: Seen, returns: Sequence[float]) -> None:
        """Take in what the `playing` episodes see after `time` steps, and their returns so far."""
        if not self._followed or (time > _CLOSELY_UNTIL and time % _THEN_EVERY):
            return
        digests, columns = self._digests, [leaf.of(seen.observations) for leaf in self._leaves]
        for row, episode in enumerate(playing):
            digest = hash((digests[episode], returns[episode])) & 0xFFFFFFFF
            for column in columns:
                part = column[row]
                data = repr(part).encode() if isinstance(column, list) else part.tobytes()
                digest = zlib.crc32(data, digest)
            digests[episode] = digest
        for number in list(self._followed):
            members = digests[number * self._group :][: self._group]
            if len(set(members)) == len(members) >= _ENOUGH_TO_TELL:
                self._followed.remove(number)

    def digests(self, returns: Sequence[float], lengths: np.ndarray) -> np.ndarray:
        """A number for each finished episode, which is equal for those with the same course."""
        ends = zip(self._digests, returns, lengths.tolist(), strict=True)
        digests = np.array([hash(end) & (2**48 - 1) for end in ends])
        followed = np.isin(np.arange(len(digests)) // self._group, list(self._followed))
        return np.where(followed & (lengths >= _SHORTEST), digests, UNIQUE)
