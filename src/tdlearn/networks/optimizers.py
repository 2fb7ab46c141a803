"""Gradient steps with Adam or with the user's own Optax optimiser."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import optax

from tdlearn import checks
from tdlearn.arrays import Array
from tdlearn.policies.functions import Weights

_FLAT_WEIGHTS = 10_000  # Up to here, Adam is quicker on one long vector than layer by layer.


def check_optimizer(name: str, value: Any) -> Any:
    if not (callable(getattr(value, "init", None)) and callable(getattr(value, "update", None))):
        checks.refuse(name, value, "an Optax optimiser, such as optax.rmsprop(1e-3)")
    return value


class Descent:
    """Minimises a loss over the floating-point arrays among some weights."""

    def __init__(self, optimizer: Any, learning_rate: Array, max_grad_norm: Array | None) -> None:
        self._own, self._learning_rate = optimizer, learning_rate
        self._clip = [] if max_grad_norm is None else [optax.clip_by_global_norm(max_grad_norm)]

    def start(self, weights: Weights) -> Any:
        return self._optimizer(weights).init(eqx.filter(weights, eqx.is_inexact_array))

    def step(
        self, loss: Callable[[Weights], tuple[Array, Any]], weights: Weights, state: Any
    ) -> tuple[Weights, Any, Any]:
        """New weights and state, and the second thing that `loss` returned."""
        gradient, aside = eqx.filter_grad(loss, has_aux=True)(weights)
        trainable = eqx.filter(weights, eqx.is_inexact_array)
        change, state = self._optimizer(weights).update(gradient, state, trainable)
        return eqx.apply_updates(weights, change), state, aside

    def _optimizer(self, weights: Weights) -> Any:
        chain = optax.chain(*self._clip, self._own or optax.adam(self._learning_rate))
        small = sum(weight.size for weight in weights.values()) <= _FLAT_WEIGHTS
        return optax.flatten(chain) if small and self._own is None else chain
