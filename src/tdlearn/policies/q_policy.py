"""The policy of an agent that learns action values with a network."""

import math
from typing import Any, Self

import numpy as np

from tdlearn.arrays import Array
from tdlearn.errors import SettingError
from tdlearn.policies.base import Policy
from tdlearn.policies.functions import Mlp, Network, QFunction, allowed_only, epsilon_greedy
from tdlearn.spaces.observations import Observation, Scaling
from tdlearn.spaces.task import Task


class QPolicy(Policy):
    """Greedy for a Q-network. Sampled, it is ε-greedy, with the ε that training had reached."""

    kind = "q-network"

    def __init__(self, task: Task, q: QFunction, epsilon: float) -> None:
        super().__init__(task)
        self.q, self.epsilon = q, epsilon

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Each action's value in the environment's reward units; -inf where it is not allowed."""
        packed, masks = self._read_one(observation, mask)
        return allowed_only(np.asarray(self.q.values(packed)), masks)[0]

    def greedy(self, observation: Observation, mask: Array | None) -> np.ndarray:
        return allowed_only(np.asarray(self.q.preferences(observation)), mask).argmax(axis=1)

    def distribution(self, observation: Observation, mask: Array | None) -> np.ndarray:
        best = self.greedy(observation, mask)
        allowed = np.ones((len(best), self.task.actions.count)) if mask is None else mask
        return epsilon_greedy(best, allowed, self.epsilon)

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        q = self.q
        settings = {"network": q.network.describe(), "dueling": q.dueling, "epsilon": self.epsilon}
        tensors = {f"network.{name}": weight for name, weight in q.weights.items()}
        if q.scaling is not None:
            tensors |= {"observation.mean": q.scaling.mean, "observation.gain": q.scaling.gain}
        return settings, tensors | {"reward_unit": q.reward_unit}

    @classmethod
    def from_contents(
        cls, task: Task, header: dict[str, Any], tensors: dict[str, np.ndarray], agent: Any
    ) -> Self:
        dueling = bool(header["dueling"])
        weights = {
            name.removeprefix("network."): tensor
            for name, tensor in tensors.items()
            if name.startswith("network.")
        }
        shapes = {name: weight.shape for name, weight in weights.items()}
        shape, outputs = task.observations.input_shape, task.actions.count + dueling
        if header["network"]["type"] == "mlp":
            network: Network = Mlp(math.prod(shape), tuple(header["network"]["hidden"]), outputs)
            if network.shapes() != shapes:
                raise ValueError("its weights do not have the shapes that it describes")
        else:
            network = _users_network(agent, shape, outputs, shapes)
        scaling = None
        if "observation.mean" in tensors:
            size = task.observations.number_count
            scaling = Scaling(
                *(tensors[f"observation.{n}"].reshape(1, size) for n in Scaling._fields)
            )
        unit = tensors["reward_unit"].reshape(())
        q = QFunction(task.observations, network, dueling, weights, scaling, unit)
        return cls(task, q, float(header["epsilon"]))


def _users_network(
    agent: Any, input_shape: tuple[int, ...], outputs: int, saved: dict[str, tuple[int, ...]]
) -> Network:
    if getattr(agent, "network", None) is None:
        raise SettingError(
            "This policy uses your own network, and policy files hold no code. Load it with "
            "td.load(path, agent=td.DQN(network=your_function))."
        )
    network: Network = agent.architecture(input_shape, outputs)
    if network.shapes() != saved:
        raise SettingError(
            f"The agent's network has the weights {network.shapes()}, but the policy was saved "
            f"with {saved}. Pass an agent with the network that was trained."
        )
    return network
