"""The policy of an exact solution, or of an agent that learns a table."""

from typing import Any, Self

import numpy as np
from gymnasium import spaces

from tdlearn.arrays import Array
from tdlearn.policies.base import Policy
from tdlearn.policies.functions import allowed_only, epsilon_greedy
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.observations import Observation, Observations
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
        q: np.ndarray,
        best: np.ndarray,
        epsilon: float = 0.0,
        in_costs: bool = False,
    ) -> None:
        super().__init__(task)
        self.q, self.best, self.epsilon, self.in_costs = q, best, epsilon, in_costs

    @classmethod
    def for_model(cls, mdp: Any, q: np.ndarray, best: np.ndarray) -> Self:
        task = Task(Observations(spaces.Discrete(len(q))), Actions(q.shape[1]))
        policy = cls(task, q, best.astype(np.int32), in_costs=mdp.in_costs)
        policy.labels, policy.prefers_labels = mdp.labels, True
        return policy

    @property
    def inputs(self) -> int:
        return self.task.actions.count

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Each action's value, or its cost if the model was given in costs."""
        packed, masks = self._read_one(observation, mask)
        q = allowed_only(self.q[self._rows(packed)], masks)[0]
        return 0.0 - q if self.in_costs else q

    def greedy(self, observation: Observation, mask: Array | None) -> np.ndarray:
        rows = self._rows(observation)
        best = self.best[rows]
        if mask is None:
            return best
        # An action that the table has never heard of beats one that the mask forbids.
        otherwise = allowed_only(np.maximum(self.q[rows], np.finfo(float).min), mask).argmax(axis=1)
        return np.where(mask[np.arange(len(rows)), best], best, otherwise)

    def distribution(self, observation: Observation, mask: Array | None) -> np.ndarray:
        allowed = allowed_only(self.q[self._rows(observation)], mask) > -np.inf
        return epsilon_greedy(self.greedy(observation, mask), allowed, self.epsilon)

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"epsilon": self.epsilon, "in_costs": self.in_costs}, {
            "q": self.q,
            "best": self.best,
        }

    @classmethod
    def from_contents(
        cls, task: Task, header: dict[str, Any], tensors: dict[str, np.ndarray], agent: Any
    ) -> Self:
        q, best = tensors["q"], tensors["best"]
        shape = task.observations.input_shape[0], task.actions.count
        if q.shape != shape or best.shape != shape[:1] or not np.isin(best, range(shape[1])).all():
            raise ValueError("its table does not fit its spaces")
        return cls(task, q, best, float(header["epsilon"]), bool(header["in_costs"]))

    def _rows(self, observation: Observation) -> np.ndarray:
        return observation.vector[:, 0].astype(np.int64)
