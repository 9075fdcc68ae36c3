"""Models in float16 compute in float32, which CPUs do faster. Their inputs and outputs keep their types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinference.graph import FUSED, Graph, Node, Value, Weight
from kinference.graph.signature import ValueInfo
from kinference.ops.arrays import FLOAT32, MICROSOFT
from kinference.ops.fused import NEWEST_OPSET
from kinference.optimize.canonical import first
from kinference.optimize.exactness import exact_values
from kinference.optimize.inference import infer_element_types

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
    infer_element_types(graph)
    results = {value for node in graph.walk() for value in node.outputs if value.dtype == np.float16}
    exact = results & exact_values(graph)
    wide = {value: _widened(value) for value in halves if value.constant is not None or value in graph.inputs}
    entries = [_cast(value, wide[value], _FLOAT) for value in graph.inputs if value in wide]
    for each in list(graph.graphs()):
        each.nodes = [new for node in each.nodes for new in _widened_node(node, wide, exact)]
        each.outputs = [wide.get(value, value) for value in each.outputs]
        if each is not graph:
            results.update(value for value in each.inputs if value.dtype == np.float16)
    for value in results:
        value.dtype = FLOAT32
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


def _widened_node(node: Node, wide: dict[Value, Value], exact: set[Value]) -> list[Node]:
    # A cast that the model asks for still loses its bits, and so does arithmetic that an integer depends on.
    narrows = node.op in ("Cast", "CastLike") and first(node).dtype != np.float16
    node.inputs = [value and wide.get(value, value) for value in node.inputs]
    for name, attribute in node.attributes.items():
        if isinstance(attribute, np.ndarray) and attribute.dtype == np.float16:
            node.attributes[name] = attribute.astype(FLOAT32)
        elif name in ("dtype", "output_dtype", "to") and attribute == _HALF:
            node.attributes[name] = _FLOAT
    nodes = [node]
    for position, value in enumerate(node.outputs):
        if value in exact or (narrows and value.dtype == np.float16):
            node.outputs[position] = unrounded = Value(value.name)
            nodes.append(Node("RoundToHalf", [unrounded], [value], {}, FUSED))
    return nodes
