"""The functions that policies compute. Each is written once, for NumPy and JAX alike."""

import inspect
import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np

from tdlearn.arrays import Array, dense, namespace
from tdlearn.spaces.observations import Observation, Observations, Scaling

Weights: TypeAlias = dict[str, Array]


class Network(Protocol):
    """The architecture of a network, apart from its weights."""

    def __call__(self, weights: Weights, features: Array) -> Array:
        """Outputs for a batch of flat inputs."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of each weight."""

    def describe(self) -> dict[str, Any]:
        """What a policy file records."""


@dataclass(frozen=True)
class Mlp:
    """Dense layers with ReLU between them."""

    inputs: int
    hidden: tuple[int, ...]
    outputs: int

    def __call__(self, weights: Weights, features: Array) -> Array:
        for weight, bias in self._hidden_names:
            features = dense(features, weights[weight], weights[bias], relu=True)
        return dense(features, weights["head.weight"].T, weights["head.bias"], relu=False)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        # Biases are rows, so that NumPy need not broadcast them for one observation.
        sizes = (self.inputs, *self.hidden)
        shapes: dict[str, tuple[int, ...]] = {}
        for (weight, bias), pair in zip(self._hidden_names, itertools.pairwise(sizes), strict=True):
            shapes |= {weight: pair, bias: (1, pair[1])}
        # The head is narrow, and its products vectorise best with the long axis last.
        return shapes | {"head.weight": (self.outputs, sizes[-1]), "head.bias": (1, self.outputs)}

    def describe(self) -> dict[str, Any]:
        return {"type": "mlp", "hidden": list(self.hidden)}

    @cached_property
    def _hidden_names(self) -> list[tuple[str, str]]:
        return [(f"hidden{i}.weight", f"hidden{i}.bias") for i in range(len(self.hidden))]


@dataclass(frozen=True)
class QFunction:
    """Action values from a network, with all the scaling that goes before and after it."""

    observations: Observations
    network: Network
    dueling: bool
    weights: Weights
    scaling: Scaling | None
    reward_unit: Array
    """The network works in multiples of this much reward."""

    def features(self, observation: Observation) -> Array:
        return self.observations.features(observation, self.scaling)

    def scaled_values(self, features: Array) -> Array:
        """Q(s, ·) in units of `reward_unit`.

        With dueling heads (Wang et al., 2016), Q(s, a) = V(s) + A(s, a) - mean A(s, ·).
        """
        outputs = self.network(self.weights, features)
        if not self.dueling:
            return outputs
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - advantages.mean(axis=-1, keepdims=True)

    def values(self, observation: Observation) -> Array:
        """Q(s, ·) in the environment's reward units."""
        return self.scaled_values(self.features(observation)) * self.reward_unit

    def preferences(self, observation: Observation) -> Array:
        """Numbers that rank the actions as Q does, for less work."""
        outputs = self.network(self.weights, self.features(observation))
        return outputs[..., 1:] if self.dueling else outputs


def allowed_only(values: Array, mask: Array | None) -> Array:
    """`values`, with minus infinity for the actions that are not allowed."""
    return values if mask is None else namespace(values).where(mask, values, -np.inf)


def epsilon_greedy(best: np.ndarray, allowed: np.ndarray, epsilon: float) -> np.ndarray:
    """Probabilities that share ε among the allowed actions, and give the rest to `best`."""
    chances = epsilon * allowed / np.maximum(allowed.sum(axis=1, keepdims=True), 1)
    chances[np.arange(len(best)), best] += 1 - chances.sum(axis=1)
    return chances


def drawn_from(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One index for each row of probabilities. An index with probability 0 is never drawn."""
    cumulative = chances.cumsum(axis=1)
    return (cumulative > rng.random((len(chances), 1)) * cumulative[:, -1:]).argmax(axis=1)


def accepts_mask(function: Any) -> bool:
    """Whether a user's plain function wants to be told the allowed actions."""
    try:
        return "mask" in inspect.signature(function).parameters
    except ValueError:
        return False  # Compiled functions may have no signature.
