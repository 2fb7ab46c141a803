"""The ONNX model of a policy: raw observations and masks in, final actions out."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tdlearn import __version__
from tdlearn.errors import SettingError
from tdlearn.extras import needed
from tdlearn.files import write_atomically
from tdlearn.policies.base import Policy
from tdlearn.policies.remembering import MemoryPolicy
from tdlearn.policies.table_policy import TablePolicy
from tdlearn.policies.tracing import Graph, Traced
from tdlearn.spaces import nesting
from tdlearn.spaces.actions import Actions
from tdlearn.spaces.description import describe
from tdlearn.spaces.labels import Names

_OPSET, _IR_VERSION = 18, 8
_KINDS = ("q-network", "table", "actor-critic", "squashed-actor")
_MOST_BYTES = 2 * 10**9  # Protocol buffers end at 2 GiB.


def to_onnx(policy: Policy, path: Path, sample: bool) -> None:
    inner = policy.inner if isinstance(policy, MemoryPolicy) else policy
    _check_exportable(inner)
    onnx = needed("onnx", "onnx", "Exporting a policy")
    graph, task = Graph(onnx), inner.task
    labels = policy.labels if policy.prefers_labels else None
    if labels and labels.states.by_number and not labels.states.are_indices:
        seen = _state_indices(graph, labels.states)
    else:
        seen = _inputs(graph, "observation", policy.observation_space)
    if isinstance(policy, MemoryPolicy):
        seen = policy.window.seeing(_inputs(graph, "memory", policy.window.past_space), seen, graph)
    mask = task.masks(seen, xp=graph)
    if task.masked and mask is None:
        mask = graph.input("mask", (task.actions.count,), bool)
    packed = (
        inner.cells.traced_rows(seen, graph)
        if isinstance(inner, TablePolicy)
        else task.observations.pack(seen, graph)
    )
    chosen = inner.greedy(packed, mask)
    if sample:
        chosen = inner.with_noise(packed, mask, _noise(graph, task.actions, chosen))
    actions = task.actions.to_env(chosen)

    outputs = _outputs("action", policy.action_space, actions)
    if labels and len(labels.actions.by_number) == len(labels.actions):
        outputs = {"action": graph.asarray(_numbers(labels.actions))[actions]}
    if isinstance(policy, MemoryPolicy):
        outputs |= _outputs(
            "next_memory", policy.window.past_space, policy.window.doing(seen, actions, graph)
        )
    model = onnx.helper.make_model(
        graph.finished(outputs),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="tdlearn",
        producer_version=__version__,
    )
    about = {
        name: json.dumps(describe(getattr(policy, name)))
        for name in ("observation_space", "action_space")
    }
    about["sampled"] = json.dumps(sample)
    if policy.labels:
        about["labels"] = policy.labels.to_bytes().tobytes().decode()
    onnx.helper.set_model_props(model, about)
    onnx.checker.check_model(model)
    write_atomically(path, model.SerializeToString())


def _check_exportable(policy: Policy) -> None:
    instead = "Ship its file, and act with td.load."
    if policy.kind not in _KINDS:
        why = (
            "It searches at random through its model for each action"
            if policy.kind == "planner"
            else "Its code is your own"
        )
        raise SettingError(f"A {type(policy).__name__} cannot be exported. {why}. {instead}")
    settings, tensors = policy.contents()
    if settings.get("network", settings.get("actor")) == {"type": "user"}:
        raise SettingError(
            f"This policy cannot be exported, since its network is your own code. {instead} Or "
            "train with the built-in layers: hidden, activation and convolutions."
        )
    if sum(tensor.nbytes for tensor in tensors.values()) > _MOST_BYTES:
        raise SettingError(
            f"This policy cannot be exported, since ONNX files end at 2 GB. {instead}"
        )


def _numbers(names: Names) -> np.ndarray:
    """The labels that are numbers, in the order of their indices: int64 if all are whole."""
    numbers = list(names.by_number)
    whole = all(x % 1 == 0 and abs(x) < 2**63 for x in numbers)
    return np.array(numbers, np.int64 if whole else np.float64)


def _state_indices(graph: Graph, states: Names) -> Traced:
    """Takes states by their labels, and finds them by bisection. An unknown one makes it fail."""
    numbers, indices = _numbers(states), np.array(list(states.by_number.values()))
    order = numbers.argsort()
    ordered, last = graph.asarray(numbers[order]), len(order) - 1
    label = graph.input("observation", (), numbers.dtype)
    place = (label > label).astype(np.int64)  # A zero for each row.
    for power in reversed(range(last.bit_length())):
        further = graph.minimum(place + 2**power, last)
        place = graph.where(label >= ordered[further], further, place)
    return graph.asarray(indices[order])[graph.where(ordered[place] == label, place, last + 1)]


def _noise(graph: Graph, actions: Actions, batch: Traced) -> Traced:
    """What `host_noise` draws, for as many rows as `batch` has."""
    column = (batch[:, :1] if batch.ndim > 1 else batch[:, None]).astype(np.float32)

    def drawn(op: str, count: int, **attributes: float) -> Traced:
        shaped = column * np.zeros((1, count), np.float32)
        return graph.node(op, [shaped], np.ones_like, **attributes)

    uniform = drawn("RandomUniformLike", actions.count, low=1e-20, high=1 - 1e-7)
    gumbel = 0 - graph.log(0 - graph.log(uniform))
    return graph.concatenate([gumbel, drawn("RandomNormalLike", actions.reals)], axis=1)


def _name(prefix: str, leaf: nesting.Leaf) -> str:
    return ".".join(map(str, (prefix, *leaf.path)))


def _dtype(space: Any) -> Any:
    return np.int64 if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else space.dtype


def _inputs(graph: Graph, prefix: str, space: Space[Any]) -> Any:
    return nesting.build(
        space, lambda leaf: graph.input(_name(prefix, leaf), leaf.space.shape, _dtype(leaf.space))
    )


def _outputs(prefix: str, space: Space[Any], values: Any) -> dict[str, Traced]:
    return {
        _name(prefix, leaf): leaf.of(values).astype(_dtype(leaf.space))
        for leaf in nesting.leaves(space)
    }
