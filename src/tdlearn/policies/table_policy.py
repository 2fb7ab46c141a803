"""The policy of an exact solution, or of an agent that learns a table."""

from typing import Any, Self

import numpy as np
from gymnasium import spaces

from tdlearn.arrays import Array, namespace
from tdlearn.policies.base import Policy
from tdlearn.policies.functions import epsilon_greedy
from tdlearn.policies.stored import Stored
from tdlearn.spaces.actions import Actions, allowed_only
from tdlearn.spaces.cells import Cells
from tdlearn.spaces.observations import Observations
from tdlearn.spaces.task import Task


class TablePolicy(Policy):
    """Looks an observation up in a table. It knows which actions a model allows.

    `q` is in rewards, with -inf for actions that are not allowed. `best` is kept beside it since,
    at discount 1, some of the actions that tie for the best value never end the episode.
    """

    kind = "table"

    def __init__(
        self,
        task: Task,
        cells: Cells,
        q: np.ndarray,
        best: np.ndarray,
        epsilon: float = 0.0,
        in_costs: bool = False,
    ) -> None:
        super().__init__(task)
        self.cells = cells
        self.q, self.best, self.epsilon, self.in_costs = q, best, epsilon, in_costs

    @classmethod
    def for_model(cls, mdp: Any, q: np.ndarray, best: np.ndarray) -> Self:
        task = Task(Observations(spaces.Discrete(len(q))), Actions(spaces.Discrete(q.shape[1])))
        policy = cls(
            task, Cells(task.observations.space), q, best.astype(np.int32), in_costs=mdp.in_costs
        )
        policy.labels = mdp.labels
        return policy

    @property
    def inputs(self) -> int:
        return self.task.actions.count

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Each action's value, or its cost if the model was given in costs."""
        rows, masks = self._read_one(observation, mask)
        q = allowed_only(self.q[rows], masks)[0]
        return 0.0 - q if self.in_costs else q

    def greedy(self, rows: np.ndarray, mask: Array | None) -> np.ndarray:
        xp = namespace(rows)
        best = xp.asarray(self.best)[rows]
        if mask is None:
            return best
        # An action that the table has never heard of beats one that the mask forbids.
        values = xp.maximum(xp.asarray(self.q)[rows], np.finfo(float).min)
        is_best = best[:, None] == np.arange(self.task.actions.count)
        return allowed_only(xp.where(is_best, np.inf, values), mask).argmax(1)

    def distribution(self, rows: np.ndarray, mask: Array | None) -> np.ndarray:
        allowed = allowed_only(self.q[rows], mask) > -np.inf
        return epsilon_greedy(self.greedy(rows, mask), allowed, self.epsilon)

    def encode(self, observations: Any) -> tuple[np.ndarray, int]:
        rows = self.cells.rows(observations)
        return rows, len(rows)

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {"epsilon": self.epsilon, "in_costs": self.in_costs}
        edges = {f"edges.{number}": one for number, one in enumerate(self.cells.edges)}
        return settings, {"q": self.q, "best": self.best} | edges

    @classmethod
    def from_contents(cls, task: Task, stored: Stored) -> Self:
        header, tensors = stored.header, stored.tensors
        q = tensors["q"]
        best = tensors["best"]
        binned = sum(n.startswith("edges.") for n in tensors)
        cells = Cells(task.observations.space, [tensors[f"edges.{i}"] for i in range(binned)])
        shape = cells.count, task.actions.count
        if q.shape != shape or best.shape != shape[:1] or not np.isin(best, range(shape[1])).all():
            raise ValueError("its table does not fit its spaces")
        return cls(task, cells, q, best, float(header["epsilon"]), bool(header["in_costs"]))
