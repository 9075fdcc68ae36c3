"""Standard and com.microsoft composite operators, restated in the few that devices implement.

Each rule declines what it cannot restate, and the node then runs by its own portable definition.
"""

from __future__ import annotations

import numpy as np

from kinference.graph import Node, Value
from kinference.ops.arrays import MICROSOFT
from kinference.ops.fused_products import activation_node, operand_order, without_activation
from kinference.optimize import attention_lowering, rotary_lowering
from kinference.optimize.canonical import first
from kinference.optimize.emitting import apply_if_given, are_float32_if_given, are_unread, padded_inputs, size_of
from kinference.optimize.norms import is_last_axis
from kinference.optimize.rewriter import Rewriter, Rule


def _gemm(graph: Rewriter, node: Node) -> Value | None:
    a, b, c = padded_inputs(node, 3)
    options = graph.attributes(node)
    if a is None or b is None or not are_float32_if_given(a, b, c) or b.rank != 2 or a.rank not in (2, None):
        return None
    if a.rank is None and options["transA"]:
        return None
    a = graph.emit("Transpose", a, perm=(1, 0)) if options["transA"] else a
    b = graph.emit("Transpose", b, perm=(1, 0)) if options["transB"] else b
    y = graph.emit("Mul", graph.emit("MatMul", a, b), graph.constant(options["alpha"]))
    if c is None or options["beta"] == 0:
        return y
    return graph.emit("Add", y, graph.emit("Mul", c, graph.constant(options["beta"])))


def _norm(
    graph: Rewriter, x: Value, scale: Value | None, bias: Value | None, epsilon: float, centered: bool
) -> Value:
    normed = graph.emit_fused("Norm", x, epsilon=epsilon, centered=centered)
    return apply_if_given(graph, "Add", apply_if_given(graph, "Mul", normed, scale), bias)


def _standard_norm(graph: Rewriter, node: Node) -> Value | None:
    x, (_, scale, bias) = first(node), padded_inputs(node, 3)
    options = graph.attributes(node)
    if not (
        are_float32_if_given(x, scale, bias)
        and is_last_axis(options["axis"], x)
        and are_unread(graph, node.outputs[1:])
    ):
        return None
    if options["stash_type"] != 1:
        return None
    return _norm(graph, x, scale, bias, options["epsilon"], centered=node.op == "LayerNormalization")


def _skip_norm(graph: Rewriter, node: Node) -> list[Value] | None:
    centered = node.op == "SkipLayerNormalization"
    _, skip, scale, *rest = padded_inputs(node, 5)
    shift, bias = rest if centered else (None, rest[0])
    if not (are_float32_if_given(*node.inputs) and are_unread(graph, node.outputs[1:3])):
        return None
    total = graph.emit("Add", apply_if_given(graph, "Add", first(node), bias), skip)
    y = _norm(graph, total, scale, shift, graph.attributes(node)["epsilon"], centered)
    return [y, *node.outputs[1:3], total]


def _embed_norm(graph: Rewriter, node: Node) -> list[Value] | None:
    ids, segment_ids, words, positions, segments, scale, bias, mask, position_ids = padded_inputs(node, 9)
    if not (
        ids
        and words
        and positions
        and scale
        and bias
        and are_float32_if_given(words, positions, segments, scale, bias)
    ):
        return None
    if ids.rank != 2 or (segment_ids is None) != (segments is None):
        return None
    if mask is None and not are_unread(graph, node.outputs[1:2]):
        return None
    zero, one = graph.constant(0, np.int64), graph.constant(1, np.int64)
    position_ids = position_ids or graph.emit("Range", zero, size_of(graph, ids, 1), one)
    total = graph.emit("Add", graph.emit("Gather", words, ids), graph.emit("Gather", positions, position_ids))
    total = apply_if_given(graph, "Add", total, segments and graph.emit("Gather", segments, segment_ids))
    y = _norm(graph, total, scale, bias, graph.attributes(node)["epsilon"], centered=True)
    lengths = node.outputs[1:2] if mask is None else [graph.emit_fused("MaskLength", mask)]
    return [y, *lengths, total]


def _gelu(graph: Rewriter, node: Node) -> Value | None:
    approximate = node.op == "FastGelu" or node.attributes.get("approximate") == "tanh"
    if not are_float32_if_given(*node.inputs) or not (node.domain or approximate):
        return None
    x = apply_if_given(graph, "Add", first(node), padded_inputs(node, 2)[1])
    return graph.emit_fused("GeluTanh", x) if approximate else graph.emit("Gelu", x)


def _swish(graph: Rewriter, node: Node) -> Value | None:
    x = first(node)
    if not are_float32_if_given(x):
        return None
    scaled = graph.emit("Mul", x, graph.constant(graph.attributes(node)["alpha"]))
    return graph.emit("Mul", x, graph.emit("Sigmoid", scaled))


def _fused_matmul(graph: Rewriter, node: Node) -> Value | None:
    options, operands = graph.attributes(node), []
    if not are_float32_if_given(*node.inputs) or node.outputs[0].shape is None:
        return None
    for x, side in zip(node.inputs, "AB"):
        assert x is not None and x.rank is not None
        order = operand_order(x.rank, options[f"trans{side}"], options[f"transBatch{side}"])
        operands.append(graph.emit("Transpose", x, perm=tuple(order)))
    return graph.emit("Mul", graph.emit("MatMul", *operands), graph.constant(options["alpha"]))


def _activated_product(graph: Rewriter, node: Node) -> Value | None:
    last = activation_node(**graph.attributes(node))
    *operands, addend = padded_inputs(node, 4)
    if not are_float32_if_given(*node.inputs):
        return None
    y = graph.emit(node.op.removeprefix("Fused"), *operands, **without_activation(node.attributes))
    y = apply_if_given(graph, "Add", y, addend)
    if last is not None and last.op == "Clip":
        bounds = graph.attributes(last)
        return graph.emit("Clip", y, graph.constant(bounds["min"]), graph.constant(bounds["max"]))
    return y if last is None else graph.emit(last.op, y, **last.attributes)


RULES = [
    Rule("Gemm", _gemm),
    *(
        Rule(op, _standard_norm)
        for op in ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
    ),
    Rule("Gelu", _gelu),
    Rule("Swish", _swish),
    *attention_lowering.RULES,
    *rotary_lowering.RULES,
    Rule("FusedMatMul", _fused_matmul, MICROSOFT),
    *(Rule(op, _activated_product, MICROSOFT) for op in ("FusedGemm", "FusedConv")),
    Rule("EmbedLayerNormalization", _embed_norm, MICROSOFT),
    *(Rule(op, _skip_norm, MICROSOFT) for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")),
    *(Rule(op, _gelu, MICROSOFT) for op in ("Gelu", "BiasGelu", "FastGelu")),
    Rule("QuickGelu", _swish, MICROSOFT),
]
