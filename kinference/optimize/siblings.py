"""Linears that read the same input, such as the projections to Q, K and V, become one and a Split."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from kinference.graph import FUSED, Graph, Node, Value
from kinference.ops.fused import NEWEST_OPSET


def merge_sibling_linears(graph: Graph) -> None:
    for each in graph.graphs():
        families: dict[Value | None, list[Node]] = defaultdict(list)
        for node in each.nodes:
            if (node.op, node.domain) == ("Linear", FUSED) and not node.attributes:
                families[node.inputs[0]].append(node)
        replacements: dict[Node, list[Node]] = {}
        for family in families.values():
            if len(family) > 1 and len({_weight(node).shape[:1] for node in family}) == 1:  # type: ignore[index]
                replacements |= {node: [] for node in family} | {family[0]: _merged(family)}
        each.nodes = [new for node in each.nodes for new in replacements.get(node, [node])]


def _weight(linear: Node) -> Value:
    assert linear.inputs[2] is not None
    return linear.inputs[2]


def _merged(family: list[Node]) -> list[Node]:
    weights = [_weight(node) for node in family]
    widths = [weight.constant.shape[1] for weight in weights]  # type: ignore[union-attr]
    biases = [node.inputs[1] for node in family]
    bias = None
    if any(biases):
        parts = [each.array() if each else np.zeros(width, np.float32) for each, width in zip(biases, widths)]
        bias = Value.of(np.concatenate(parts))
    like, name = family[0].outputs[0], family[0].name
    product = Value("", like.dtype, like.shape and (*like.shape[:-1], sum(widths)))
    sizes = Value.of(np.array(widths, np.int64))
    return [
        Node(
            "Linear", [family[0].inputs[0], bias, *weights], [product], {"weights": len(weights)}, FUSED, name=name
        ),
        Node(
            "Split", [product, sizes], [node.outputs[0] for node in family], {"axis": -1}, "", NEWEST_OPSET, name
        ),
    ]
