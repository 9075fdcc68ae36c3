"""Attention, found from its MatMul-Softmax-MatMul core and then grown over the reshaping of its heads."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from kinference.graph import FUSED, Node, Value
from kinference.ops.fused import REPLACING_MASK
from kinference.optimize.canonical import first, permutation
from kinference.optimize.norms import is_last_axis
from kinference.optimize.patterns import op, scalar_of, variable
from kinference.optimize.rewriter import Rewriter, Rule

HEADS_FIRST = (0, 2, 1, 3)
_MOST_MASKS = 4
_weights = variable("weights")
_NAN_TO_ZERO = op("Where", op("IsNaN", _weights), 0, _weights)

# Builds the mask for what has been peeled off the scores, once the match is certain.
MaskBuilder = Callable[[], Value | None]


def _unscaled(graph: Rewriter, value: Value) -> tuple[Value, float]:
    """The value before its multiplications and divisions by numbers, and their product."""
    scale = 1.0
    while node := graph.producer(value, "Mul") or graph.producer(value, "Div"):
        left, right = node.inputs
        if node.op == "Mul" and scalar_of(right) is None:
            left, right = right, left
        number = scalar_of(right)
        if left is None or not number or not 1e-6 < abs(number) < 1e6:
            break
        value, scale = left, scale * number if node.op == "Mul" else scale / number
    return value, scale


def _scores(graph: Rewriter, value: Value, rank: int, masks: int) -> tuple[Node, float, MaskBuilder] | None:
    """The product under a value, its scale, and the one additive mask that stands for all that follows it."""
    unscaled, scale = _unscaled(graph, value)
    if product := graph.sole_producer(unscaled, "MatMul"):
        return product, scale, lambda: None
    node = graph.sole_producer(value, "Add") or graph.sole_producer(value, "Where")
    if node is None or masks == 0 or value.rank != rank:
        return None
    *condition, a, b = node.inputs
    for inner, other in ((a, b), (b, a)):
        fill = scalar_of(other)
        if inner is None or other is None or (condition and not (fill is not None and fill <= REPLACING_MASK)):
            continue
        if found := _scores(graph, inner, rank, masks - 1):
            break
    else:
        return None
    product, scale, inner_mask = found

    def mask() -> Value | None:
        earlier = inner_mask()
        if not condition:
            return other if earlier is None else graph.emit("Add", earlier, other)
        kept = earlier or graph.constant(0)
        return graph.emit("Where", *condition, *((kept, other) if inner is a else (other, kept)))

    return product, scale, mask


def _core(graph: Rewriter, node: Node) -> Value | None:
    weights, v = node.inputs
    assert weights is not None and v is not None
    guarded = _NAN_TO_ZERO.match(graph, weights)
    if guarded and graph.readers(weights) > 1:
        return None
    weights = guarded["weights"] if guarded else weights
    softmax = graph.producer(weights, "Softmax")
    rank = v.rank
    if softmax is None or graph.readers(weights) > (2 if guarded else 1) or rank not in (2, 3, 4):
        return None
    found = _scores(graph, first(softmax), rank, _MOST_MASKS)
    if found is None or not is_last_axis(graph.attributes(softmax)["axis"], weights):
        return None
    product, scale, mask = found
    q, transposed = product.inputs
    assert q is not None and transposed is not None
    if any(x.rank != rank or x.dtype != np.float32 for x in (q, transposed, v, weights)):
        return None

    q, q_scale = _unscaled(graph, q)
    transposed, outer_scale = _unscaled(graph, transposed)
    k, inner_scale = _unscaled(
        graph, graph.emit("Transpose", transposed, perm=(*range(rank - 2), rank - 1, rank - 2))
    )
    scale *= math.prod((q_scale, outer_scale, inner_scale))
    if not 1e-12 < abs(scale) < 1e12:
        return None
    padding = graph.constant(range(4 - rank), np.int64)
    operands = [x if rank == 4 else graph.emit("Unsqueeze", x, padding) for x in (q, k, v)]
    result = graph.emit_fused(
        "Attention", *operands, mask(), scale=scale, masked_rows="nan_to_zero" if guarded else "nan"
    )
    return result if rank == 4 else graph.emit("Squeeze", result, padding)


def _before_repeating(graph: Rewriter, value: Value | None) -> tuple[Value, int] | None:
    """Keys or values before each head is repeated by Unsqueeze, Expand and Reshape, and how often it is."""
    reshape = graph.producer(value, "Reshape")
    expand = reshape and graph.producer(first(reshape), "Expand")
    spread = expand and (graph.producer(first(expand), "Unsqueeze") or graph.producer(first(expand), "Reshape"))
    if not (value and expand and spread):
        return None
    source, expanded = first(spread), expand.outputs[0].shape
    if source.shape is None or expanded is None or (len(source.shape), len(expanded)) != (4, 5):
        return None
    batch, heads, tokens, size = source.shape
    groups = expanded[2]
    shapes = first(expand).shape, expanded, value.shape
    wanted = (
        (batch, heads, 1, tokens, size),
        (batch, heads, groups, tokens, size),
        (batch, heads * groups, tokens, size),
    )
    return (source, groups) if isinstance(groups, int) and groups > 0 and shapes == wanted else None


def _grouped_heads(graph: Rewriter, node: Node) -> Value | None:
    q, k, v, *mask = node.inputs
    keys, values = _before_repeating(graph, k), _before_repeating(graph, v)
    if keys is None or values is None or keys[1] != values[1] or graph.attributes(node)["groups"] != 1:
        return None
    return graph.emit_fused("Attention", q, keys[0], values[0], *mask, **{**node.attributes, "groups": keys[1]})


def before_heads_first(graph: Rewriter, value: Value | None) -> Value | None:
    transpose = graph.producer(value, "Transpose")
    return first(transpose) if transpose and permutation(transpose) == HEADS_FIRST else None


def _splits_last_axis(whole: Value, split: Value) -> bool:
    if whole.shape is None or split.shape is None or (len(whole.shape), len(split.shape)) != (3, 4):
        return False
    return whole.shape == (*split.shape[:2], split.shape[2] * split.shape[3])


def _split_heads(graph: Rewriter, node: Node) -> Value | None:
    inputs, split = list(node.inputs), list(graph.attributes(node)["split"])
    for position in range(3):
        by_token = before_heads_first(graph, inputs[position])
        reshape = graph.producer(by_token, "Reshape")
        if by_token and by_token.shape and reshape and _splits_last_axis(first(reshape), by_token):
            heads = by_token.shape[2]
            if isinstance(heads, int) and heads > 0:
                inputs[position], split[position] = first(reshape), heads
    if inputs == node.inputs:
        return None
    return graph.emit_fused("Attention", *inputs, **{**node.attributes, "split": tuple(split)})


def _merged_heads(graph: Rewriter, node: Node) -> Value | None:
    by_token = first(node)
    by_head = before_heads_first(graph, by_token)
    attention = graph.sole_producer(by_head, "Attention", FUSED)
    if attention is None or graph.readers(by_token) > 1 or not _splits_last_axis(node.outputs[0], by_token):
        return None
    return graph.emit_fused("Attention", *attention.inputs, **{**attention.attributes, "merge": True})


RULES = [
    Rule("MatMul", _core),
    Rule("Attention", _grouped_heads, FUSED),
    Rule("Attention", _split_heads, FUSED),
    Rule("Reshape", _merged_heads),
]
