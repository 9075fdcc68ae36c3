"""Products with a constant matrix."""

from __future__ import annotations

import numpy as np

from kinference.graph import FUSED, Node, Value
from kinference.optimize.canonical import RESHAPES, first, reshaped_from
from kinference.optimize.norms import row_vector
from kinference.optimize.rewriter import Rewriter, Rule


def _constant_product(graph: Rewriter, node: Node) -> Value | None:
    x, weight = first(node), node.inputs[1]
    if weight is None or weight.constant is None or weight.rank != 2 or 0 in weight.constant.shape:
        return None
    if x.dtype != np.float32 or weight.dtype != np.float32 or x.rank == 0:
        return None
    return graph.emit_fused("Linear", x, None, weight)


def _bias(graph: Rewriter, node: Node) -> Value | None:
    for product, other in (node.inputs, node.inputs[::-1]):
        linear = graph.sole_producer(product, "Linear", FUSED)
        if linear is None or linear.inputs[1] is not None:
            continue
        x, _, weight = linear.inputs
        # Whatever the rank of x, the product has the weight's columns.
        like = product if product and product.shape else Value(shape=weight.shape[1:])  # type: ignore
        if (bias := row_vector(graph, other, like)) is not None:
            return graph.emit_fused("Linear", x, bias, weight)
    return None


def _unflattened(graph: Rewriter, node: Node) -> Value | None:
    """Gemm takes only matrices, so exporters flatten its input and restore its result."""
    linear = graph.sole_producer(first(node), "Linear", FUSED)
    flatten = linear and reshaped_from(graph, first(linear))
    if linear is None or flatten is None:
        return None
    x, shape = first(flatten), node.outputs[0].shape
    _, bias, weight = linear.inputs
    if (
        not (x.shape and shape and weight)
        or (x.shape[-1], shape[-1]) != weight.shape
        or x.shape[:-1] != shape[:-1]
    ):
        return None
    return graph.emit_fused("Linear", x, bias, weight)


MAKING_RULES = [Rule("MatMul", _constant_product)]
GROWING_RULES = [Rule("Add", _bias), *(Rule(op, _unflattened) for op in RESHAPES)]
