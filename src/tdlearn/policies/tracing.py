"""Arrays that record what is done to them as ONNX nodes.

Policies are written against an array namespace. Run on these arrays, the very code that acts in
NumPy writes its own graph. Each array carries NumPy examples for batches of 2 and 3, which settle
its type and show which axis is the batch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdlearn import arrays

_BATCHES = (2, 3)


class _Batch(int):
    """The length of an axis that grows with the batch."""


class Graph:
    """The namespace of its own arrays."""

    constant, available = staticmethod(lambda x: x), np.dtype

    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []

    def input(self, name: str, shape: tuple[int, ...], dtype: Any) -> "Traced":
        value = Traced(self, name, [np.zeros((batch, *shape), dtype) for batch in _BATCHES])
        self._inputs.append(self._declared(name, value))
        return value

    def finished(self, outputs: dict[str, "Traced"]) -> Any:
        """The GraphProto, without whatever the outputs do not need."""
        helper, needed = self._onnx.helper, set(outputs)
        nodes = self._nodes + [
            helper.make_node("Identity", [x.name], [n]) for n, x in outputs.items()
        ]
        kept = []
        for node in reversed(nodes):
            if node.output[0] in needed:
                kept.append(node)
                needed.update(node.input)
        constants = [tensor for tensor in self._constants if tensor.name in needed]
        declared = [self._declared(name, value) for name, value in outputs.items()]
        return helper.make_graph(kept[::-1], "policy", self._inputs, declared, constants)

    def node(
        self, op: str, inputs: Sequence[Any], function: Callable[..., Any], **attributes: Any
    ) -> "Traced":
        """`function` does to NumPy arrays what `op` does."""
        given, name = [self.asarray(one) for one in inputs], f"{op}_{len(self._nodes)}"
        self._nodes.append(
            self._onnx.helper.make_node(op, [x.name for x in given], [name], **attributes)
        )
        with np.errstate(all="ignore"):
            return Traced(
                self,
                name,
                [
                    np.asarray(function(*each))
                    for each in zip(*(x.examples for x in given), strict=True)
                ],
            )

    def elementwise(self, op: str, function: Callable[..., Any], *operands: Any) -> "Traced":
        """ONNX does not promote types, so the operands are cast as NumPy would."""
        dtype = np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in operands))
        # Runtimes have few kernels for narrow integers.
        wide = np.int32 if dtype.kind in "iu" and dtype.itemsize < 4 else dtype
        result = self.node(op, [self.asarray(x).astype(wide) for x in operands], function)
        return result if result.dtype == bool else result.astype(dtype)

    def code(self, dtype: Any) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def asarray(self, value: Any) -> "Traced":
        if isinstance(value, Traced):
            return value
        name, array = f"constant_{len(self._constants)}", np.asarray(value)
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return Traced(self, name, [array] * len(_BATCHES))

    def where(self, condition: Any, first: Any, second: Any) -> "Traced":
        dtype = np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in (first, second)))
        wide = dtype if dtype.kind == "f" else np.int64
        both = [self.asarray(x).astype(wide) for x in (first, second)]
        return self.node("Where", [condition, *both], np.where).astype(dtype)

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> "Traced":
        dtype = np.result_type(*(part.dtype for part in parts))
        filled = [self.asarray(p).astype(dtype) for p in parts if p.shape[axis]] or parts[:1]
        return self.node("Concat", filled, lambda *each: np.concatenate(each, axis), axis=axis)

    def moveaxis(self, x: "Traced", source: int, destination: int) -> "Traced":
        return x.transpose(*np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)

    def minimum(self, x: Any, y: Any) -> "Traced":
        return self.elementwise("Min", np.minimum, x, y)

    def maximum(self, x: Any, y: Any) -> "Traced":
        return self.elementwise("Max", np.maximum, x, y)

    def tanh(self, x: Any) -> "Traced":
        return self.node("Tanh", [x], np.tanh)

    def exp(self, x: Any) -> "Traced":
        return self.node("Exp", [x], np.exp)

    def log(self, x: Any) -> "Traced":
        return self.node("Log", [x], np.log)

    def round(self, x: Any) -> "Traced":
        return self.node("Round", [x], np.round)

    def relu(self, x: Any) -> "Traced":
        return self.node("Relu", [x], np.copy)

    def rows_of(self, weight: Any, index: Any) -> "Traced":
        return self.asarray(weight)[index]

    def matmul(self, x: Any, weight: Any) -> "Traced":
        return self.node("MatMul", [x, weight], np.matmul)

    def convolved(
        self, x: "Traced", weight: np.ndarray, stride: int, size: tuple[int, ...]
    ) -> "Traced":
        def example(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
            result = arrays.convolved(x.transpose(1, 2, 3, 0), weight, stride, size)
            return result.transpose(3, 0, 1, 2)

        pads = [0, 0, *arrays.overhang(x.shape[1:3], weight.shape[-1], stride, size)]
        batch_first = x.transpose(3, 0, 1, 2).astype(np.float32)
        result = self.node("Conv", [batch_first, weight], example, strides=[stride] * 2, pads=pads)
        return result.transpose(1, 2, 3, 0)

    def _declared(self, name: str, value: "Traced") -> Any:
        return self._onnx.helper.make_tensor_value_info(
            name, self.code(value.dtype), ["batch", *value.shape[1:]]
        )


def _operator(
    op: str, function: Callable[..., Any], reflected: bool = False
) -> Callable[..., "Traced"]:
    def apply(self: "Traced", other: Any) -> "Traced":
        return self.graph.elementwise(
            op, function, *((other, self) if reflected else (self, other))
        )

    return apply


class Traced:
    __array_ufunc__ = None  # NumPy then leaves `array * traced` to us.

    def __init__(self, graph: Graph, name: str, examples: list[np.ndarray]) -> None:
        self.graph, self.name, self.examples = graph, name, examples
        self.dtype, self.ndim = examples[0].dtype, examples[0].ndim
        self.shape = tuple(
            a if a == b else _Batch(a) for a, b in zip(*(x.shape for x in examples), strict=True)
        )

    def __array_namespace__(self) -> Graph:
        return self.graph

    __add__, __radd__ = _operator("Add", np.add), _operator("Add", np.add, True)
    __sub__, __rsub__ = _operator("Sub", np.subtract), _operator("Sub", np.subtract, True)
    __mul__, __rmul__ = _operator("Mul", np.multiply), _operator("Mul", np.multiply, True)
    __truediv__, __pow__ = _operator("Div", np.divide), _operator("Pow", np.power)
    __gt__ = _operator("Greater", np.greater)
    __ge__ = _operator("GreaterOrEqual", np.greater_equal)
    __and__, __or__ = _operator("And", np.logical_and), _operator("Or", np.logical_or)
    __eq__: Any = _operator("Equal", np.equal)

    def __abs__(self) -> "Traced":
        return self.graph.node("Abs", [self], np.abs)

    def __getitem__(self, key: Any) -> "Traced":
        """Slices, new axes, and one whole number or array of them."""
        parts = key if isinstance(key, tuple) else (key,)
        named = sum(part is not None and part is not ... for part in parts)
        x, axis, node = self, 0, self.graph.node
        for part in parts:
            if part is ...:
                axis += self.ndim - named
            elif part is None:
                x = node("Unsqueeze", [x, [axis]], lambda x, at: np.expand_dims(x, at[0]))
                axis = axis + 1
            elif isinstance(part, slice):
                if part != slice(None):
                    start, stop, _ = part.indices(x.shape[axis])
                    x = node(
                        "Slice",
                        [x, [start], [stop], [axis]],
                        lambda x, a, b, at: x.take(range(a[0], b[0]), at[0]),
                    )
                axis += 1
            else:
                index = self.graph.asarray(part).astype(np.int64)
                x = node(
                    "Gather",
                    [x, index],
                    functools.partial(np.take, axis=axis, mode="clip"),
                    axis=axis,
                )
                axis += index.ndim
        return x

    def astype(self, dtype: Any) -> "Traced":
        if self.dtype == dtype:
            return self
        return self.graph.node("Cast", [self], lambda x: x.astype(dtype), to=self.graph.code(dtype))

    def reshape(self, *shape: int) -> "Traced":
        sizes = np.array([-1 if isinstance(size, _Batch) else size for size in shape], np.int64)
        return self.graph.node("Reshape", [self, sizes], np.reshape)

    def transpose(self, *order: int) -> "Traced":
        return self.graph.node("Transpose", [self], lambda x: x.transpose(order), perm=list(order))

    def argmax(self, axis: int) -> "Traced":
        # Not every runtime has this in float64, so the largest is found first.
        largest = (
            (self >= self.max(axis, keepdims=True)).astype(np.float32)
            if self.dtype == np.float64
            else self
        )
        return self.graph.node("ArgMax", [largest], lambda x: x.argmax(axis), axis=axis, keepdims=0)

    def sum(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("ReduceSum", np.sum, axis, keepdims)

    def mean(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("ReduceMean", np.mean, axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("ReduceMax", np.max, axis, keepdims)

    def _reduced(
        self, op: str, function: Callable[..., Any], axis: int, keepdims: bool
    ) -> "Traced":
        return self.graph.node(
            op,
            [self, [axis % self.ndim]],
            lambda x, _: function(x, axis, keepdims=keepdims),
            keepdims=int(keepdims),
        )
