"""Layer and RMS norms that exporters spell out, and the scale and bias that follow a Norm."""

from __future__ import annotations

import numpy as np

from kinference.graph import FUSED, Node, Value
from kinference.optimize.canonical import first
from kinference.optimize.patterns import Pattern, fusion, op, scalar_of, variable
from kinference.optimize.rewriter import Rewriter, Rule


def is_last_axis(axis: object, x: Value) -> bool:
    return axis == -1 or (x.rank is not None and axis == x.rank - 1)


def row_vector(graph: Rewriter, constant: Value | None, x: Value) -> Value | None:
    """A float32 constant as a vector, if it has one element for each column of x and leaves x's shape alone."""
    if constant is None or constant.constant is None or constant.dtype != np.float32 or not constant.shape:
        return None
    *leading, length = constant.shape
    if not x.shape or length != x.shape[-1] or len(leading) >= len(x.shape) or any(dim != 1 for dim in leading):
        return None
    return Value.of(constant.array().reshape(-1), constant.name) if leading else constant


def _keeps_last_axis(graph: Rewriter, node: Node) -> bool:
    listed = node.inputs[1] if len(node.inputs) > 1 else None
    axes = node.attributes.get("axes") if listed is None else listed.ints()
    if not isinstance(axes, tuple | list) or len(axes) != 1:
        return False
    return graph.attributes(node)["keepdims"] == 1 and is_last_axis(axes[0], first(node))


def _mean(x: Pattern) -> Pattern:
    return op("ReduceMean", x, where=_keeps_last_axis)


_x, _deviation = variable("x"), variable("deviation")
_variance = _mean(_deviation * _deviation) + variable("epsilon")
_root = op("Sqrt", _variance)
_centered = _x - _mean(_x)


def _norm(graph: Rewriter, deviation: Value, epsilon: Value) -> Value | None:
    amount = scalar_of(epsilon)
    if amount is None:
        return None
    bound = _centered.match(graph, deviation)
    return graph.emit_fused("Norm", bound["x"] if bound else deviation, epsilon=amount, centered=bool(bound))


def _scale_or_bias(graph: Rewriter, node: Node) -> Value | None:
    for normed, other in (node.inputs, node.inputs[::-1]):
        norm = graph.producer(normed, "Norm", FUSED)
        if norm is None or (vector := row_vector(graph, other, first(norm))) is None:
            continue
        x, scale, bias = (*norm.inputs, None, None)[:3]
        if bias is None and node.op == "Add":
            return graph.emit_fused("Norm", x, scale, vector, **norm.attributes)
        if bias is None and scale is None:
            return graph.emit_fused("Norm", x, vector, **norm.attributes)
    return None


RULES = [
    fusion(op("Div", _deviation, _root), _norm),
    fusion(op("Mul", op("Reciprocal", _root) | op("Pow", _variance, -0.5), _deviation), _norm),
    Rule("Mul", _scale_or_bias),
    Rule("Add", _scale_or_bias),
]
