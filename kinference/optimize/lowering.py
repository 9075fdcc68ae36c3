"""Standard and com.microsoft composite operators, restated in the few that devices implement.

Each rule declines what it cannot restate, and the node then runs by its own portable definition.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kinference.graph import Dim, Node, Value
from kinference.ops.arrays import MICROSOFT
from kinference.optimize.canonical import first
from kinference.optimize.norms import is_last_axis
from kinference.optimize.rewriter import Rewriter, Rule


def padded_inputs(node: Node, count: int) -> list[Value | None]:
    return [*node.inputs, *[None] * count][:count]


def _float32(*values: Value | None) -> bool:
    return all(value is None or value.dtype == np.float32 for value in values)


def are_unread(graph: Rewriter, values: Sequence[Value]) -> bool:
    return not any(map(graph.readers, values))


def apply_if_given(graph: Rewriter, op: str, x: Value, operand: Value | None) -> Value:
    return x if operand is None else graph.emit(op, x, operand)


def _size(graph: Rewriter, x: Value, axis: int) -> Value:
    return graph.emit("Gather", graph.emit("Shape", x), graph.constant(axis, np.int64))


def _gemm(graph: Rewriter, node: Node) -> Value | None:
    a, b, c = padded_inputs(node, 3)
    options = graph.attributes(node)
    if a is None or b is None or not _float32(a, b, c) or b.rank != 2 or a.rank not in (2, None):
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
    if not (_float32(x, scale, bias) and is_last_axis(options["axis"], x) and are_unread(graph, node.outputs[1:])):
        return None
    if options["stash_type"] != 1:
        return None
    return _norm(graph, x, scale, bias, options["epsilon"], centered=node.op == "LayerNormalization")


def _skip_norm(graph: Rewriter, node: Node) -> list[Value] | None:
    centered = node.op == "SkipLayerNormalization"
    _, skip, scale, *rest = padded_inputs(node, 5)
    shift, bias = rest if centered else (None, rest[0])
    if not (_float32(*node.inputs) and are_unread(graph, node.outputs[1:3])):
        return None
    total = graph.emit("Add", apply_if_given(graph, "Add", first(node), bias), skip)
    y = _norm(graph, total, scale, shift, graph.attributes(node)["epsilon"], centered)
    return [y, *node.outputs[1:3], total]


def _embed_norm(graph: Rewriter, node: Node) -> list[Value] | None:
    ids, segment_ids, words, positions, segments, scale, bias, mask, position_ids = padded_inputs(node, 9)
    if not (ids and words and positions and scale and bias and _float32(words, positions, segments, scale, bias)):
        return None
    if ids.rank != 2 or (segment_ids is None) != (segments is None):
        return None
    if mask is None and not are_unread(graph, node.outputs[1:2]):
        return None
    zero, one = graph.constant(0, np.int64), graph.constant(1, np.int64)
    position_ids = position_ids or graph.emit("Range", zero, _size(graph, ids, 1), one)
    total = graph.emit("Add", graph.emit("Gather", words, ids), graph.emit("Gather", positions, position_ids))
    total = apply_if_given(graph, "Add", total, segments and graph.emit("Gather", segments, segment_ids))
    y = _norm(graph, total, scale, bias, graph.attributes(node)["epsilon"], centered=True)
    lengths = node.outputs[1:2] if mask is None else [graph.emit_fused("MaskLength", mask)]
    return [y, *lengths, total]


def _gelu(graph: Rewriter, node: Node) -> Value | None:
    approximate = node.op == "FastGelu" or node.attributes.get("approximate") == "tanh"
    if not _float32(*node.inputs) or not (node.domain or approximate):
        return None
    x = apply_if_given(graph, "Add", first(node), padded_inputs(node, 2)[1])
    return graph.emit_fused("GeluTanh", x) if approximate else graph.emit("Gelu", x)


def _swish(graph: Rewriter, node: Node) -> Value | None:
    x = first(node)
    if not _float32(x):
        return None
    scaled = graph.emit("Mul", x, graph.constant(graph.attributes(node)["alpha"]))
    return graph.emit("Mul", x, graph.emit("Sigmoid", scaled))


def _packed_attention(graph: Rewriter, node: Node) -> Value | None:
    x, weight, bias, mask_index, past, mask, past_length = padded_inputs(node, 7)
    options = graph.attributes(node)
    if not (x and weight and _float32(x, weight, bias, mask) and are_unread(graph, node.outputs[1:])):
        return None
    if past or past_length or options["do_rotary"] or options["past_present_share_buffer"]:
        return None
    if weight.constant is None or (x.rank, weight.rank) != (3, 2) or (mask and mask.rank != 4):
        return None
    heads, width = options["num_heads"], weight.constant.shape[1]
    sizes = options["qkv_hidden_sizes"] or (width // 3,) * 3
    if len(sizes) != 3 or sum(sizes) != width or heads < 1 or any(size < 1 or size % heads for size in sizes):
        return None
    packed = apply_if_given(graph, "Add", graph.emit("MatMul", x, weight), bias)
    q, k, v = graph.emit_all("Split", [packed, graph.constant(sizes, np.int64)], {"axis": -1}, 3)
    if mask_index is not None:
        extent = _size(graph, x, 1), _size(graph, x, 0)
        hiding = graph.emit_fused("IndexMask", mask_index, *extent, filter_value=options["mask_filter_value"])
        mask = apply_if_given(graph, "Add", hiding, mask)
    return graph.emit_fused(
        "Attention", q, k, v, mask, scale=options["scale"] or (sizes[0] // heads) ** -0.5,
        causal="end" if options["unidirectional"] else "no", split=(heads,) * 3, merge=True,
    )  # fmt: skip


def _by_head(x: Value | None, heads: int | None) -> tuple[int, Dim, int] | None:
    """The head count, length and head size of a standard Attention's operand, if count and size are fixed."""
    if x is None or x.shape is None or x.dtype != np.float32 or x.rank not in (3, 4):
        return None
    count, size = (x.shape[1] if x.rank == 4 else heads), x.shape[-1]
    if not (isinstance(count, int) and isinstance(size, int) and count > 0 and size > 0):
        return None
    if x.rank == 4:
        return count, x.shape[2], size
    return None if size % count else (count, x.shape[1], size // count)


def _standard_attention(graph: Rewriter, node: Node) -> list[Value] | None:
    q, k, v, mask, past_k, past_v, lengths = padded_inputs(node, 7)
    options = graph.attributes(node)
    queries = _by_head(q, options["q_num_heads"])
    keys, values = (_by_head(x, options["kv_num_heads"]) for x in (k, v))
    if not (q and k and v and queries and keys and values) or keys[0] != values[0] or queries[0] % keys[0]:
        return None
    windowed = options["left_window_size"] != -1 or options["right_window_size"] != -1
    if lengths or windowed or options["softcap"] or options["softmax_precision"] != 1:
        return None
    if (past_k is None) != (past_v is None) or not are_unread(graph, node.outputs[3:]):
        return None
    if past_k and options["is_causal"] and queries[1] != keys[1]:
        return None

    def with_past(x: Value, past: Value | None, size: int) -> Value:
        if x.rank == 3:
            x = graph.emit("Reshape", x, graph.constant([0, 0, keys[0], size], np.int64))
            x = graph.emit("Transpose", x, perm=(0, 2, 1, 3))
        return x if past is None else graph.emit("Concat", past, x, axis=2)

    k, v = with_past(k, past_k, keys[2]), with_past(v, past_v, values[2])
    if mask is not None:
        # A mask that is shorter than the keys would have to be padded.
        if not (mask.shape and k.shape and len(mask.shape) <= 4 and mask.dtype in (np.float32, np.bool_)):
            return None
        if not graph.facts.assume_at_most(k.shape[2], mask.shape[-1]):
            return None
        if mask.dtype == bool:
            mask = graph.emit("Where", mask, graph.constant(0), graph.constant(-np.inf))
    y = graph.emit_fused(
        "Attention", q, k, v, mask, scale=queries[2] ** -0.5 if options["scale"] is None else options["scale"],
        causal="no" if not options["is_causal"] else "end" if past_k else "start", masked_rows="zero",
        split=(queries[0] if q.rank == 3 else 0, 0, 0), groups=queries[0] // keys[0], merge=q.rank == 3,
    )  # fmt: skip
    return [y, k, v]


RULES = [
    Rule("Gemm", _gemm),
    *(
        Rule(op, _standard_norm)
        for op in ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
    ),
    Rule("Gelu", _gelu),
    Rule("Swish", _swish),
    Rule("Attention", _standard_attention),
    Rule("Attention", _packed_attention, MICROSOFT),
    Rule("EmbedLayerNormalization", _embed_norm, MICROSOFT),
    *(Rule(op, _skip_norm, MICROSOFT) for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")),
    *(Rule(op, _gelu, MICROSOFT) for op in ("Gelu", "BiasGelu", "FastGelu")),
    Rule("QuickGelu", _swish, MICROSOFT),
]
