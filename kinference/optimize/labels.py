"""Converters spell "the label of the best class" as a look-up, a Reshape and Casts. That is one Gather."""

from __future__ import annotations

import numpy as np

from kinference.graph import Node, Value
from kinference.ops.prepared import ML
from kinference.optimize.canonical import first
from kinference.optimize.rewriter import Rewriter, Rule


def _looked_up(graph: Rewriter, value: Value) -> tuple[Value, Node] | None:
    """The constant vector that the value is picked from, and the ArgMax or ArgMin that picks."""
    picking = graph.producer(value, "ArrayFeatureExtractor", ML) or graph.producer(value, "Gather")
    if picking is None or not isinstance(first(picking).constant, np.ndarray) or first(picking).rank != 1:
        return None
    best = graph.producer(picking.inputs[1], "ArgMax") or graph.producer(picking.inputs[1], "ArgMin")
    return (first(picking), best) if best and picking.attributes.get("axis", 0) in (0, -1) else None


def _flat_labels(graph: Rewriter, node: Node) -> Value | None:
    found = _looked_up(graph, first(node))
    if found is None or node.inputs[1] is None or node.inputs[1].ints() != [-1]:
        return None
    labels, best = found
    if first(best).rank != 2:
        return None
    return graph.emit("Gather", labels, graph.emit(best.op, first(best), **best.attributes | {"keepdims": 0}))


def _cast_labels(graph: Rewriter, node: Node) -> Value | None:
    """Strings are left, since one that is never picked need not be a number."""
    found = _looked_up(graph, first(node))
    if found is None or found[0].array().dtype.kind not in "biuf":
        return None
    labels, best = found
    wanted = node.outputs[0].dtype
    if wanted is None or wanted.kind not in "biuf":
        return None
    cast = graph.emit("Cast", labels, **node.attributes)
    if graph.producer(first(node), "Gather"):
        return graph.emit("Gather", cast, *best.outputs)
    return graph.emit_all("ArrayFeatureExtractor", [cast, *best.outputs], {}, 1, ML)[0]


RULES = [Rule("Reshape", _flat_labels), Rule("Cast", _cast_labels)]
