"""Which states can end, and which can go round for ever. `usable` is boolean (S, A) throughout."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from tdlearn.models.outcomes import Rows
from tdlearn.threads import kernel


class Graph:
    """The possible moves of a model, forwards and backwards."""

    def __init__(self, rows: Rows, states: int) -> None:
        possible = rows.probabilities > 0
        self._states, self._actions = states, (len(rows.starts) - 1) // states
        self._pairs = rows.row_of_entries()[possible]
        self._targets = rows.next_states[possible].view(np.int32)
        self._rows = rows
        into = self._matrix(self._targets, self._pairs, len(rows.starts) - 1)
        self._into = into.indptr.astype(np.int64), into.indices.astype(np.int64)

    def distances(self, usable: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """The fewest steps in which each state may reach a goal, or -1."""
        return _distances(*self._into, usable, goals)

    def towards(self, usable: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """In each state, of the actions that may get nearer, the one that does best on average."""
        size, ahead = usable.size, distances[self._targets]
        nearer = np.bincount(self._pairs, ahead < distances[self._pairs // self._actions], size)
        mean = self._rows.matrix(self._states) @ distances.astype(np.float64)
        scores = np.where(usable.ravel() & (nearer > 0), mean, np.inf)
        return scores.reshape(usable.shape).argmin(axis=1)

    def leaves(self, groups: np.ndarray) -> np.ndarray:
        """The pairs that may lead out of their state's group."""
        leaving = np.zeros((self._states, self._actions), bool)
        crosses = groups[self._targets] != groups[self._pairs // self._actions]
        leaving.flat[self._pairs[crosses]] = True
        return leaving

    def endless(self, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The end components: the usable pairs that can be followed for ever, and for each state
        a number that it shares with the rest of its component.
        """
        # A pair that only stays put is endless whatever happens to the others.
        stays = usable & ~self.leaves(np.arange(self._states))
        stays &= np.diff(self._rows.starts).reshape(usable.shape) > 0
        moving = usable & ~stays & self.leaves(np.arange(self._states))
        while True:
            _drop_moves_into_dead_ends(*self._into, moving)
            kept = moving.flat[self._pairs]
            moves = self._matrix(
                self._pairs[kept] // self._actions, self._targets[kept], self._states
            )
            groups = csgraph.connected_components(moves, connection="strong")[1]
            leaving = moving & self.leaves(groups)
            if not leaving.any():
                return moving | stays, groups
            moving &= ~leaving

    def _matrix(self, rows: np.ndarray, columns: np.ndarray, width: int) -> Any:
        return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (self._states, width))


@kernel
def _distances(
    starts: np.ndarray, pairs_into: np.ndarray, usable: np.ndarray, goals: np.ndarray
) -> np.ndarray:
    distances, queue = np.where(goals, 0, -1), list(np.flatnonzero(goals))
    done = 0
    while done < len(queue):
        reached, done = queue[done], done + 1
        for pair in pairs_into[starts[reached] : starts[reached + 1]]:
            state, action = divmod(pair, usable.shape[1])
            if usable[state, action] and distances[state] < 0:
                distances[state] = distances[reached] + 1
                queue.append(state)
    return distances


@kernel
def _drop_moves_into_dead_ends(
    starts: np.ndarray, pairs_into: np.ndarray, moving: np.ndarray
) -> None:
    """Without this, a chain would lose only one state for each search for components."""
    left = moving.sum(axis=1)
    dead = list(np.flatnonzero(left == 0))
    while dead:
        reached = dead.pop()
        for pair in pairs_into[starts[reached] : starts[reached + 1]]:
            state, action = divmod(pair, moving.shape[1])
            if moving[state, action]:
                moving[state, action] = False
                left[state] -= 1
                if left[state] == 0:
                    dead.append(state)
