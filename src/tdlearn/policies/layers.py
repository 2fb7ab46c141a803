"""The built-in networks. Each is described once, as data, and runs in NumPy, JAX and ONNX."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from tdlearn.arrays import Array, convolved, dense, namespace, relu
from tdlearn.spaces.observations import Observation, Observations
from tdlearn.spaces.one_hot import OneHot

Weights: TypeAlias = dict[str, Any]
Convolutions: TypeAlias = tuple[tuple[int, ...], ...]
"""(channels, kernel size, stride) for each layer."""

NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_CONVOLUTIONS_BY_SIZE = (
    NATURE_CONVOLUTIONS,
    ((16, 4, 2), (32, 4, 2), (32, 3, 1)),
    ((16, 3, 1),),
    (),
)
_PIXEL = np.float32(1 / 255)
_ROWS_AT_ONCE = 1024  # More would leave the cache.
_TINY = np.float32(1e-6)

ACTIVATIONS = {
    "relu": relu,
    "tanh": lambda x: namespace(x).tanh(x),
    "silu": lambda x: 0.5 * x * (1 + namespace(x).tanh(0.5 * x)),
}


class Network(Protocol):
    """The architecture of a network, apart from its weights."""

    @property
    def outputs(self) -> int: ...

    def __call__(self, weights: Weights, features: Observation) -> Array:
        """Outputs for features with any leading axes."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of each weight."""

    def describe(self) -> dict[str, Any]:
        """What a policy file records."""


class _Dense(NamedTuple):
    name: str
    weight: str
    bias: str
    is_head: bool
    before: slice
    after: slice
    """Like `before`, where the noise for its inputs and outputs lies."""


@dataclass(frozen=True)
class Layers:
    """Convolutions over each picture, then dense layers over their results and the numbers."""

    numbers: int
    pictures: tuple[tuple[int, ...], ...]
    convolutions: tuple[Convolutions, ...]
    """For each picture. One with none is flattened."""
    hidden: tuple[int, ...]
    outputs: int
    activation: str = "relu"
    layer_norm: bool = False
    value_outputs: int = 0
    """This many of the first outputs have dense layers of their own."""
    noisy: bool = False
    """Whether each dense weight also has a scale for noise (Fortunato et al., 2018)."""
    one_hot: OneHot = OneHot()  # noqa: RUF009
    padded: bool = True
    """Whether a convolution gets a last window that overhangs, where it would miss some pixels."""

    @classmethod
    def of(
        cls,
        observations: Observations,
        extra_inputs: int,
        convolutions: Convolutions | None,
        **fields: Any,
    ) -> Self:
        """Left out, each picture's convolutions are the deepest standard ones that fit it."""
        pictures = tuple(observations.image_shapes)
        options = _CONVOLUTIONS_BY_SIZE if convolutions is None else (convolutions,)
        fitting = [[one for one in options if convolved_size(shape, one) > 0] for shape in pictures]
        chosen = tuple(ones[0] if ones else options[0] for ones in fitting)
        numbers = observations.feature_count + extra_inputs
        return cls(numbers, pictures, chosen, one_hot=observations.one_hot, **fields)

    def __call__(
        self, weights: Weights, features: Observation, noise: Array | None = None
    ) -> Array:
        """`noise` has `noise_size` standard normal numbers. Without it, the mean weights act."""
        x, one_hot, activation = features.vector, self.one_hot, ACTIVATIONS[self.activation]
        if type(x) is np.ndarray and len(x) > _ROWS_AT_ONCE and noise is None:
            return np.concatenate([self(weights, piece) for piece in _pieces(features)])
        x = self._joined(weights, features) if self.pictures else x
        if noise is not None:
            noise = namespace(noise).sign(noise) * abs(noise) ** 0.5
        looks_up = one_hot.is_sparse and noise is None
        x = one_hot.expanded(x) if one_hot.counts and not looks_up else x
        results = []
        for stream in self._streams:
            y, product = x, one_hot.dense if looks_up else dense
            for name, weight, bias, is_head, before, after in stream:
                z = product(y, weights[weight].T if is_head else weights[weight], weights[bias])
                if noise is not None:
                    scales = weights[f"{weight}_noise"], weights[f"{bias}_noise"]
                    z = z + dense(y * noise[..., before], *scales) * noise[..., after]
                if not is_head:
                    y = activation(_normed(weights, name, z, -1) if self.layer_norm else z)
                product = dense
            results.append(z)
        return z if len(results) == 1 else namespace(z).concatenate(results, axis=-1)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        parts = ("bias", "gain", "shift") if self.layer_norm else ("bias",)
        for number, layers in enumerate(self.convolutions):
            inputs = self.pictures[number][0]
            for depth, (channels, kernel, _) in enumerate(layers):
                name = f"picture{number}.conv{depth}"
                shapes[f"{name}.weight"] = (channels, inputs, kernel, kernel)
                shapes |= {f"{name}.{part}": (channels, 1, 1, 1) for part in parts}
                inputs = channels
        for name, weight, bias, is_head, before, after in itertools.chain(*self._streams):
            # A head is narrow, and its products vectorise best with the long axis last. Biases
            # are rows, so that NumPy need not broadcast them for one observation.
            inputs, outputs = before.stop - before.start, after.stop - after.start
            shapes[weight] = (outputs, inputs) if is_head else (inputs, outputs)
            shapes |= {f"{name}.{part}": (1, outputs) for part in parts[: 1 if is_head else None]}
            if self.noisy:
                shapes |= {f"{weight}_noise": (inputs, outputs), f"{bias}_noise": (1, outputs)}
        return shapes

    def describe(self) -> dict[str, Any]:
        described = ("convolutions", "hidden", "activation", "layer_norm", "value_outputs")
        # Padding is recorded as true wherever it changes nothing.
        padded = self.padded or self._picture_sizes == replace(self, padded=True)._picture_sizes
        return {"type": "mlp", "padded": padded} | {name: getattr(self, name) for name in described}

    @classmethod
    def from_description(
        cls, data: dict[str, Any], observations: Observations, extra_inputs: int, outputs: int
    ) -> Self:
        pictures = tuple(observations.image_shapes)
        convolutions = data.get("convolutions", [[]] * len(pictures))
        if len(convolutions) != len(pictures) or data.get("activation", "relu") not in ACTIVATIONS:
            raise ValueError("it describes layers that cannot be built")
        optional = ("activation", "layer_norm", "value_outputs", "padded")
        return cls(
            observations.feature_count + extra_inputs,
            pictures,
            tuple(tuple(map(tuple, layers)) for layers in convolutions),
            tuple(data["hidden"]),
            outputs,
            one_hot=observations.one_hot,
            **{name: data[name] for name in optional if name in data},
        )

    @property
    def noise_size(self) -> int:
        return int(self._streams[-1][-1].after.stop)

    @cached_property
    def _picture_sizes(self) -> list[int]:
        pairs = zip(self.pictures, self.convolutions, strict=True)
        return [convolved_size(picture, layers, self.padded) for picture, layers in pairs]

    @cached_property
    def _streams(self) -> list[list[_Dense]]:
        first = self.numbers + sum(self._picture_sizes)
        names = [f"hidden{i}" for i in range(len(self.hidden))] + ["head"]
        heads = {"value.": self.value_outputs, "": self.outputs - self.value_outputs}
        streams: dict[str, list[_Dense]] = {prefix: [] for prefix in heads if heads[prefix]}
        end = 0
        for prefix, stream in streams.items():
            sizes = itertools.pairwise((first, *self.hidden, heads[prefix]))
            for name, (inputs, outputs) in zip(names, sizes, strict=True):
                noise = (slice(end, end := end + inputs), slice(end, end := end + outputs))
                layer = prefix + name
                stream.append(
                    _Dense(layer, f"{layer}.weight", f"{layer}.bias", name == "head", *noise)
                )
        return list(streams.values())

    def _joined(self, weights: Weights, features: Observation) -> Array:
        parts = [features.vector]
        for number, (x, layers) in enumerate(zip(features.images, self.convolutions, strict=True)):
            leading, size = x.shape[:-3], self._picture_sizes[number]
            if not layers:
                parts.append(x.reshape(*leading, size).astype(np.float32) / np.float32(255))
                continue
            x = x.reshape(-1, *x.shape[-3:]).transpose(1, 2, 3, 0)
            for depth, (_, kernel, stride) in enumerate(layers):
                name = f"picture{number}.conv{depth}"
                weight = weights[f"{name}.weight"]
                windows = _windows(x.shape[1:3], kernel, stride, self.padded)
                x = convolved(x, weight if depth else weight * _PIXEL, stride, windows)
                x = x + weights[f"{name}.bias"]
                x = ACTIVATIONS[self.activation](
                    _normed(weights, name, x, 0) if self.layer_norm else x
                )
            parts.append(x.reshape(size, -1).transpose(1, 0).reshape(*leading, size))
        return namespace(x).concatenate(parts, axis=-1)


def _pieces(features: Observation) -> Iterator[Observation]:
    for start in range(0, len(features.vector), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        yield Observation(features.vector[rows], tuple(x[rows] for x in features.images))


def _normed(weights: Weights, name: str, x: Array, axis: int) -> Array:
    """Layer normalisation (Ba et al., 2016)."""
    x = x - x.mean(axis=axis, keepdims=True)
    x = x * ((x * x).mean(axis=axis, keepdims=True) + _TINY) ** -0.5
    return x * weights[f"{name}.gain"] + weights[f"{name}.shift"]


def convolved_size(
    picture: tuple[int, ...], convolutions: Convolutions, padded: bool = False
) -> int:
    """How many numbers the convolutions leave of a picture: 0 if it is too small for them."""
    channels, sides = picture[0], picture[1:]
    for channels, kernel, stride in convolutions:  # noqa: B007
        sides = _windows(sides, kernel, stride, padded)
    return channels * math.prod(sides)


def _windows(sides: tuple[int, ...], kernel: int, stride: int, padded: bool) -> tuple[int, ...]:
    """How many windows a convolution places along each side."""
    rounded = math.ceil if padded else math.floor
    return tuple(max(0, rounded((side - kernel) / stride) + 1) for side in sides)


def beside(features: Observation, numbers: Array) -> Observation:
    """Features with further numbers, such as an action's."""
    vector = namespace(numbers).concatenate([features.vector, numbers], axis=-1)
    return Observation(vector, features.images)
