"""From raw observations to a compact stored form, and from that to a network's input."""

import json
import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from tdlearn.arrays import Array, clip, namespace, squashed
from tdlearn.errors import SpaceError
from tdlearn.spaces import nesting
from tdlearn.spaces.actions import branch_sizes
from tdlearn.spaces.description import describe
from tdlearn.spaces.nesting import Leaf
from tdlearn.spaces.one_hot import OneHot

MAX_INPUTS = 2**24  # Also the largest index that float32 holds exactly.
_CLIP = np.float32(10)  # Standard deviations.


class Observation(NamedTuple):
    """A batch of observations as agents get and store them."""

    vector: Array
    """float32: each number, less any origin, and then the index of each discrete part."""
    images: tuple[Array, ...]
    """uint8 pictures, channels first."""


class Scaling(NamedTuple):
    """Brings raw numbers to a network's scale: `(number - mean) * gain`."""

    mean: Array
    gain: Array
    """Like `mean`, a row with an entry for each number."""


class Observations:
    """Encodes the observations of one space. The encoding follows the space, never the value.

    Args:
        space: The environment's observation space.
        channels: Whether a picture's colour axis is "first" or "last". None: its shorter end.
        clips: Whether a uint8 Box of four axes is a stack of colour pictures, and not numbers.
        squashes: Whether scaled numbers beyond ±10 are squashed. If not, they are clipped.
        origin: A float64 for each number, which is subtracted before the cast to float32.
    """

    def __init__(
        self,
        space: Space[Any],
        channels: str | None = None,
        clips: bool = True,
        squashes: bool = True,
        origin: np.ndarray | None = None,
    ) -> None:
        self.space, self.channels, self.clips = space, channels, clips
        self.squashes, self.origin = squashes, origin
        listed = None if origin is None else origin.tolist()
        self._identity = json.dumps([describe(space), channels, clips, squashes, listed])
        self.stack = nesting.stacker(space)

        parts = nesting.leaves(space)
        labels = [leaf for leaf in parts if _is_discrete(leaf.space)]
        self._images = [leaf for leaf in parts if is_image(leaf.space, clips)]
        numbers = [
            leaf
            for leaf in parts
            if not _is_discrete(leaf.space) and not is_image(leaf.space, clips)
        ]
        self._numbers = numbers
        ends = np.cumsum([math.prod(leaf.space.shape) for leaf in numbers])
        origins = [None] * len(numbers) if origin is None else np.split(origin, ends[:-1])
        self._offsets = [*origins, *(np.ravel(leaf.space.start) for leaf in labels)]
        self.vector_leaves = numbers + labels
        self.label_counts = np.array(
            [n for leaf in labels for n in branch_sizes(leaf.space)], np.int64
        )
        self.number_count = sum(math.prod(leaf.space.shape) for leaf in numbers)
        self.one_hot = OneHot(self.number_count, tuple(self.label_counts.tolist()))
        self._last_labels = (self.label_counts - 1).astype(np.float32)
        self.vector_size = self.number_count + len(self.label_counts)
        self.image_shapes = [self._image_shape(leaf.space.shape) for leaf in self._images]

        self.feature_count = self.number_count + sum(self.label_counts.tolist())
        inputs = self.feature_count + sum(map(math.prod, self.image_shapes))
        if not 0 < inputs <= MAX_INPUTS:
            raise SpaceError(
                f"The observation space {space} makes {inputs:,} network inputs, but there must be "
                f"from 1 to {MAX_INPUTS:,}. Each discrete value takes one; use a Box for amounts."
            )
        lone_box = self.image_shapes[0] if self._images else space.shape
        self.input_shape: tuple[int, ...] = (
            lone_box if isinstance(space, spaces.Box) and lone_box else (inputs,)
        )
        self._is_plain_vector = isinstance(space, spaces.Box) and len(space.shape) == 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Observations) and self._identity == other._identity

    def __reduce__(self) -> tuple[Any, ...]:
        return Observations, (self.space, self.channels, self.clips, self.squashes, self.origin)

    def __hash__(self) -> int:
        return hash(self._identity)

    def centred_at(self, origin: np.ndarray | None) -> "Observations":
        """The same encoding with another `origin`."""
        return Observations(self.space, self.channels, self.clips, self.squashes, origin)

    def origin_in(self, batch: Any) -> np.ndarray | None:
        """The first observation of a raw batch as an origin, or None if float32 would lose nothing.

        A Unix time in seconds needs one: float32 rounds it to the nearest 128.
        """
        self.pack(batch)  # Refuses a batch that does not fit.
        firsts = [_values(leaf, batch, np)[0].ravel() for leaf in self._numbers]
        parts = [x * np.float64(not np.can_cast(x.dtype, np.float32)) for x in firsts]
        origin = np.nan_to_num(np.concatenate([[], *parts]), posinf=0, neginf=0)
        origin[abs(origin) > np.finfo(np.float32).max] = 0  # Such a number is reported as a fault.
        return origin if origin.any() else None

    def pack(self, batch: Any, xp: Any = np) -> Observation:
        """The stored form of a batch of raw observations."""
        if (
            self._is_plain_vector
            and type(batch) is np.ndarray
            and batch.shape[1:] == self.input_shape
            and batch.dtype.kind == "f"
        ):
            centred = batch if self.origin is None else batch - self.origin
            return Observation(centred.astype(np.float32), ())
        try:
            columns = []
            for leaf, offset in zip(self.vector_leaves, self._offsets, strict=True):
                values = _values(leaf, batch, xp).reshape(-1, math.prod(leaf.space.shape))
                if offset is not None:
                    values = values - _subtrahend(offset, values)
                columns.append(values.astype(np.float32))
            images = tuple([self._pack_image(leaf, batch, xp) for leaf in self._images])
            if len(columns) == 1:
                return Observation(columns[0], images)
            if not columns:
                return Observation(images[0][:, :0, 0, 0].astype(np.float32), images)
            return Observation(xp.concatenate(columns, axis=1), images)
        except (LookupError, TypeError, ValueError) as error:
            raise nesting.misfit(self.space, error) from error

    def usable(self, vector: Array) -> Array:
        """For each entry of a vector: is it finite and, if it is an index, within its space?"""
        xp = namespace(vector)
        numbers, index = vector[..., : self.number_count], vector[..., self.number_count :]
        inside = (index >= 0) & (index < self.label_counts.astype(np.float32)) & (index % 1 == 0)
        return xp.concatenate([xp.isfinite(numbers), inside], axis=-1)

    def fault(self, observation: Observation) -> tuple[int, str] | None:
        """The first row of a NumPy batch that cannot be used, and what is wrong with it."""
        vector = observation.vector
        if math.isfinite(np.vdot(vector, vector)) and (
            self.vector_size == self.number_count
            or self._are_labels(vector[:, self.number_count :])
        ):
            return None
        with np.errstate(invalid="ignore"):
            usable = self.usable(vector)
        if usable.all():
            return None
        row, column = np.argwhere(~usable)[0]
        return int(row), self.explain(int(column), float(vector[row, column]))

    def explain(self, column: int, value: float) -> str:
        """What is wrong when `value` stands in `column` of the vector."""
        for leaf, start in zip(self.vector_leaves, self._offsets, strict=True):
            size = math.prod(leaf.space.shape)
            if column < size:
                name = leaf.name + (f"[{column}]" if leaf.space.shape else "")
                if not _is_discrete(leaf.space):
                    return f"{name} is {value}, but it must be a finite float32"
                return f"{name} is {value + start[column]:.10g}, outside {leaf.space}"
            column -= size
        raise IndexError(column)

    def features(self, observation: Observation, scaling: Scaling | None) -> Observation:
        """A network's input: scaled numbers and then the indices, beside the raw pictures."""
        if scaling is None or not self.number_count:
            return observation
        (vector, images), count = observation, self.number_count
        numbers = vector if self.vector_size == count else vector[..., :count]
        numbers = (numbers - scaling.mean) * scaling.gain
        numbers = squashed(numbers) if self.squashes else clip(numbers, -_CLIP, _CLIP)
        if self.vector_size > count:
            numbers = namespace(vector).concatenate([numbers, vector[..., count:]], axis=-1)
        return Observation(numbers, images)

    def blank(self, *batch: int) -> Observation:
        """Zeros in the stored form, with leading axes `batch`."""
        images = tuple(np.zeros((*batch, *shape), np.uint8) for shape in self.image_shapes)
        return Observation(np.zeros((*batch, self.vector_size), np.float32), images)

    def _are_labels(self, index: np.ndarray) -> bool:
        return not np.count_nonzero(np.minimum(abs(np.rint(index)), self._last_labels) - index)

    def _channels_last(self, shape: tuple[int, ...]) -> bool:
        shape = shape[-3:]
        guess = "first" if shape[0] < shape[-1] else "last"
        return len(shape) == 3 and (self.channels or guess) == "last"

    def _image_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        size = shape[-3:-1] if self._channels_last(shape) else shape[-2:]
        return (math.prod(shape) // math.prod(size), *size)

    def _pack_image(self, leaf: Leaf, batch: Any, xp: Any) -> Array:
        pixels, shape = _values(leaf, batch, xp), leaf.space.shape
        if pixels.dtype.kind == "f":
            raise TypeError(f"{leaf.name} has dtype {pixels.dtype}, not uint8")
        pixels = xp.moveaxis(pixels, -1, -3) if self._channels_last(shape) else pixels
        return pixels.astype(np.uint8).reshape(-1, *self._image_shape(shape))


def _values(leaf: Leaf, batch: Any, xp: Any) -> Array:
    values, wanted = xp.asarray(leaf.of(batch) if leaf.path else batch), leaf.space.shape
    if values.shape[1:] != wanted:
        # A bare number and a list of one are the same observation.
        if values.size != len(values) or math.prod(wanted) != 1:
            raise ValueError(f"{leaf.name} has shape {values.shape[1:]}, not {wanted}")
        return values.reshape(-1, *wanted)
    return values


def _subtrahend(offset: np.ndarray, values: Array) -> np.ndarray:
    """`offset` in a type that subtracts exactly from `values`, also where JAX has no float64."""
    is_whole = (
        type(values) is not np.ndarray and values.dtype == np.int32 and not (offset % 1).any()
    )
    return offset.astype(np.int32) if is_whole else offset


def _is_discrete(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)


def is_image(space: Space[Any], clips: bool) -> bool:
    # A uint8 board with a few kinds of cell is numbers: dividing it by 255 would flatten it.
    return (
        isinstance(space, spaces.Box)
        and space.dtype == np.uint8
        and 2 <= len(space.shape) <= 3 + clips
        and bool((space.high == 255).all())
    )
