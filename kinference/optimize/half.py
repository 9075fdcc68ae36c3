"""Models in float16 compute in float32, which CPUs do faster. Their inputs and outputs keep their types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinference.graph import FUSED, Graph, Node, Value, Weight
from kinference.graph.signature import ValueInfo
from kinference.ops.arrays import FLOAT32, MICROSOFT
from kinference.ops.fused import NEWEST_OPSET

_FLOAT, _HALF = 1, 10  # numbers of TensorProto.DataType


def widen_halves(graph: Graph, outputs: Sequence[ValueInfo]) -> bool:
    """Rewrite the graph, which declares these outputs, in place. Returns whether it did."""
    halves = {value for value in (*graph.inputs, *graph.uses()) if value.dtype == np.float16}
    if not halves or not all(map(_is_indifferent, graph.walk())):
        return False
    if any(value.dtype is None for value in graph.inputs):
        return False
    if any(info.dtype is None or info.kind != "tensor" or info.optional for info in outputs):
        return False
    wide = {value: _widened(value) for value in halves}
    entries = [_cast(value, wide[value], _FLOAT) for value in graph.inputs if value in halves]
    for each in list(graph.graphs()):
        each.nodes = [new for node in each.nodes for new in _widened_node(node, wide)]
        each.outputs = [wide.get(value, value) for value in each.outputs]
        if each is not graph:
            each.inputs = [wide.get(value, value) for value in each.inputs]
    graph.nodes = [*entries, *graph.nodes]
    for position, info in enumerate(outputs):
        if info.dtype == np.float16:
            narrow = Value()
            graph.nodes.append(_cast(graph.outputs[position], narrow, _HALF))
            graph.outputs[position] = narrow
    return True


def _is_indifferent(node: Node) -> bool:
    """Whether the node means the same on wider floats. A user's own operator may not."""
    return node.domain in ("", MICROSOFT) and node.op != "BitCast"


def _cast(source: Value, target: Value, to: int) -> Node:
    return Node("Cast", [source], [target], {"to": to}, "", NEWEST_OPSET, source.name)


def _widened(value: Value) -> Value:
    if isinstance(value.constant, Weight):
        return Value.of(replace(value.constant, dtype=FLOAT32), value.name)
    if value.constant is not None:
        return Value.of(value.constant.astype(FLOAT32), value.name)
    return Value(value.name, FLOAT32)


def _widened_node(node: Node, wide: dict[Value, Value]) -> list[Node]:
    node.inputs = [value and wide.get(value, value) for value in node.inputs]
    for name, attribute in node.attributes.items():
        if isinstance(attribute, np.ndarray) and attribute.dtype == np.float16:
            node.attributes[name] = attribute.astype(FLOAT32)
        elif name in ("dtype", "output_dtype") and attribute == _HALF:
            node.attributes[name] = _FLOAT
    if node.op != "Cast" or node.attributes.get("to") != _HALF:
        return [node]
    # A cast that the model asks for still loses its bits.
    single = Value()
    return [_cast(node.inputs[0], single, _FLOAT), Node("RoundToHalf", [single], node.outputs, {}, FUSED)]  # type: ignore[arg-type]
