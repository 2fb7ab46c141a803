"""A user's Equinox module as a `Network`, and first weights for any network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from tdlearn.arrays import Array
from tdlearn.errors import SettingError
from tdlearn.identity import fingerprint
from tdlearn.policies.layers import Network, Weights
from tdlearn.spaces.observations import Observation
from tdlearn.spaces.one_hot import OneHot

_NOISE_SCALE, _FIRST_BIAS = 0.5, 0.1


@dataclass(frozen=True)
class UserNetwork:
    """The module that `make(input_shape, outputs, key)` builds, with its arrays held outside it."""

    make: Callable[[tuple[int, ...], int, Array], Any]
    input_shape: tuple[int, ...]
    outputs: int
    one_hot: OneHot
    code: str = field(init=False)
    """A digest of `make` and the data that it reads, on which compiled code is keyed."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", fingerprint(self.make))

    @jax.jit(static_argnums=0)
    def __call__(self, weights: Weights, features: Observation) -> Array:
        module = jax.tree.map_with_path(
            lambda path, leaf: weights.get(_name(path), leaf), self._skeleton
        )
        leading = features.vector.shape[:-1]
        pixels = [image.reshape(*leading, -1) / jnp.float32(255) for image in features.images]
        inputs = jnp.concatenate([self.one_hot.expanded(features.vector), *pixels], axis=-1)
        return jax.vmap(module)(inputs.reshape(-1, *self.input_shape)).reshape(*leading, -1)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        leaves = jax.tree.leaves_with_path(self._skeleton)
        return {
            _name(p): leaf.shape for p, leaf in leaves if isinstance(leaf, jax.ShapeDtypeStruct)
        }

    def describe(self) -> dict[str, Any]:
        return {"type": "user"}

    def weights(self, key: Array) -> Weights:
        leaves = jax.tree.leaves_with_path(self.make(self.input_shape, self.outputs, key))
        return {_name(path): jnp.asarray(leaf) for path, leaf in leaves if eqx.is_array(leaf)}

    @cached_property
    def _skeleton(self) -> Any:
        key = jax.random.key(0)
        example = jax.ShapeDtypeStruct(self.input_shape, jnp.float32)
        wanted = (
            f"network({self.input_shape}, {self.outputs}, key) must make an Equinox module that "
            f"maps one input of shape {self.input_shape} to {self.outputs} numbers"
        )
        try:
            module = eqx.filter_eval_shape(self.make, self.input_shape, self.outputs, key)
            shape = eqx.filter_eval_shape(lambda module, x: module(x), module, example).shape
        except Exception as error:
            raise SettingError(f"{wanted}, but it raised {error!r}.") from error
        if shape != (self.outputs,):
            raise SettingError(f"{wanted}, but its output has shape {shape}.")
        return module


def first_weights(network: Network, key: Array) -> Weights:
    """Built-in networks start uniform with variance 1/inputs, and with heads near zero."""
    shapes = network.shapes()
    if isinstance(network, UserNetwork):
        return network.weights(key)
    # One draw for all layers: each call to the generator adds to the time to compile.
    noise = jax.random.uniform(key, (sum(map(math.prod, shapes.values())),), jnp.float32, -1, 1)
    weights = {}
    for name, shape in shapes.items():
        part, noise = jnp.split(noise, [math.prod(shape)])
        layer, _, role = name.rpartition(".")
        if role == "weight":
            weights[name] = _bound(layer, shape) * part.reshape(shape)
        elif role == "bias" and "hidden" in layer:
            # With no bias, an input of zeros leaves every ReLU at its kink, with no gradient.
            weights[name] = _FIRST_BIAS * part.reshape(shape)
        elif role.endswith("noise"):
            inputs = shapes[f"{layer}.weight_noise"][0]
            weights[name] = jnp.full(shape, _NOISE_SCALE / math.sqrt(inputs), jnp.float32)
        else:
            weights[name] = jnp.full(shape, role == "gain", jnp.float32)
    return weights


def _bound(layer: str, shape: tuple[int, ...]) -> float:
    if layer.endswith("head"):
        return 0.1 * math.sqrt(3 / shape[-1])
    return math.sqrt(6 / math.prod(shape[1:]) if len(shape) == 4 else 3 / shape[0])


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
