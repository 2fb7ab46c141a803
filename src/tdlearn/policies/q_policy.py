"""Action values from a network, and the policy that is greedy for them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tdlearn.arrays import Array, log_softmax, namespace
from tdlearn.policies.base import Policy
from tdlearn.policies.functions import epsilon_greedy
from tdlearn.policies.layers import Weights
from tdlearn.policies.stored import Stored, flattened
from tdlearn.spaces.actions import Actions, allowed_only
from tdlearn.spaces.observations import Observation, Observations, Scaling
from tdlearn.spaces.task import Task


@dataclass(frozen=True)
class QFunction:
    """A value for each option of each branch, with all the scaling before and after the network."""

    observations: Observations
    actions: Actions
    network: Any
    dueling: bool
    atoms: int | None
    """How many quantiles or categories describe a return, or None for its mean alone."""
    weights: Weights
    scaling: Scaling | None
    reward_unit: Array
    """The network works in multiples of this much reward."""
    support: Array | None = None
    """The return that each category stands for, in `reward_unit`."""
    noise: Array | None = None
    """For noisy layers."""

    def features(self, observation: Observation) -> Observation:
        return self.observations.features(observation, self.scaling)

    def outputs(self, features: Observation) -> Array:
        """Values (..., options), or else quantiles or log-probabilities (..., atoms, options).

        With dueling heads (Wang et al., 2016), each is V(s) + A(s, a) - mean A(s, ·).
        """
        outputs, atoms = self._raw(features), self.atoms or 1
        value, outputs = outputs[..., :atoms], outputs[..., atoms * self.dueling :]
        if self.atoms:
            value = value[..., None]
            outputs = outputs.reshape(*outputs.shape[:-1], atoms, self.actions.count)
        if self.dueling:
            sizes = np.array(self.actions.sizes, np.float32)
            means = self.actions.grouped(outputs, 0).sum(axis=-1) / sizes
            outputs = value + outputs - self.actions.spread(means)
        return outputs if self.support is None else log_softmax(outputs, axis=-2)

    def means(self, outputs: Array) -> Array:
        """Q(s, ·) in units of `reward_unit`."""
        if self.support is not None:
            return (namespace(outputs).exp(outputs) * self.support[:, None]).sum(axis=-2)
        return outputs.mean(axis=-2) if self.atoms else outputs

    def values(self, observation: Observation) -> Array:
        """Q(s, ·) in the environment's reward units."""
        return self.means(self.outputs(self.features(observation))) * self.reward_unit

    def preferences(self, observation: Observation) -> Array:
        """Numbers that rank the actions as Q does, for less work."""
        features = self.features(observation)
        if self.atoms:
            return self.means(self.outputs(features))
        return self._raw(features)[..., 1:] if self.dueling else self._raw(features)

    def act(self, observation: Observation, mask: Array | None, noise: Array) -> Array:
        """The best allowed action after a bonus for each option. Further noise is the layers'."""
        q, count = self, self.actions.count
        if noise.shape[-1] > count:
            q, noise = replace(self, noise=noise[..., count:]), noise[..., :count]
        return self.actions.choose(q.preferences(observation) + noise, mask)

    def with_mean_weights(self) -> Self:
        """Noisy layers as plain ones."""
        network = replace(self.network, noisy=False)
        weights = {name: self.weights[name] for name in network.shapes()}
        return replace(self, network=network, weights=weights)

    def _raw(self, features: Observation) -> Array:
        if self.noise is None:
            return self.network(self.weights, features)
        return self.network(self.weights, features, self.noise)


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

    def greedy(self, observation: Observation, mask: Array | None) -> Array:
        return self.task.actions.choose(self.q.preferences(observation), mask)

    def distribution(self, observation: Observation, mask: Array | None) -> np.ndarray:
        actions = self.task.actions
        best = actions.split(np.asarray(self.greedy(observation, mask)))[0]
        allowed = np.ones((len(best), actions.count)) if mask is None else mask
        return actions.ungrouped(epsilon_greedy(best, actions.grouped(allowed, 0), self.epsilon))

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        q = self.q
        settings = {
            "network": q.network.describe(),
            "dueling": q.dueling,
            "atoms": q.atoms,
            "epsilon": self.epsilon,
        }
        return settings, flattened(
            network=q.weights, observation=q.scaling, reward_unit=q.reward_unit, support=q.support
        )

    @classmethod
    def from_contents(cls, task: Task, stored: Stored) -> Self:
        dueling, atoms = bool(stored.header["dueling"]), stored.header["atoms"]
        network, weights = stored.network("network", (task.actions.count + dueling) * (atoms or 1))
        support = stored.tensors["support"].reshape(atoms) if "support" in stored.tensors else None
        scales = stored.scaling(), stored.number("reward_unit"), support
        q = QFunction(task.observations, task.actions, network, dueling, atoms, weights, *scales)
        return cls(task, q, float(stored.header["epsilon"]))
