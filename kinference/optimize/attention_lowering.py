"""The standard and the com.microsoft attention operators, restated around the fused Attention.

Masks, positions and angles become nodes of their own, which all layers then share.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kinference.graph import FUSED, Dim, Node, Value
from kinference.ops.arrays import MICROSOFT
from kinference.ops.group_query_attention import window_of
from kinference.ops.refusals import refuse
from kinference.optimize.emitting import (
    apply_if_given,
    are_float32_if_given,
    are_unread,
    fixed_size,
    heads_first,
    padded_inputs,
    regrouped,
    size_of,
    split,
    unsqueezed,
)
from kinference.optimize.rewriter import Rewriter, Rule
from kinference.optimize.rotary_lowering import angles, rotated, rotated_width


def _by_head(x: Value | None, heads: int | None) -> tuple[int, Dim, int] | None:
    """The head count, length and head size of an operand of rank 3 or 4, if count and size are fixed."""
    if x is None or x.shape is None or x.dtype != np.float32 or x.rank not in (3, 4):
        return None
    count, size = (x.shape[1] if x.rank == 4 else heads), x.shape[-1]
    if not (isinstance(count, int) and isinstance(size, int) and count > 0 and size > 0):
        return None
    if x.rank == 4:
        return count, x.shape[2], size
    return None if size % count else (count, x.shape[1], size // count)


def _after_past(graph: Rewriter, x: Value, past: Value | None, heads: int, size: int) -> Value:
    x = heads_first(graph, x, heads, size) if x.rank == 3 else x
    return x if past is None else graph.emit("Concat", past, x, axis=2)


def _standard(graph: Rewriter, node: Node) -> list[Value] | None:
    q, k, v, mask, past_k, past_v, lengths = padded_inputs(node, 7)
    options = graph.attributes(node)
    queries = _by_head(q, options["q_num_heads"])
    keys, values = (_by_head(x, options["kv_num_heads"]) for x in (k, v))
    if not (q and k and v and queries and keys and values) or keys[0] != values[0] or queries[0] % keys[0]:
        return None
    left, right, is_causal = options["left_window_size"], options["right_window_size"], options["is_causal"]
    if min(left, right) < -1 or options["softcap"] or options["softmax_precision"] != 1:
        return None
    if (past_k is None) != (past_v is None) or not are_unread(graph, node.outputs[3:]):
        return None
    if not are_float32_if_given(past_k, past_v) or (
        lengths and (past_k or lengths.rank != 1 or lengths.dtype != np.int64)
    ):
        return None

    k, v = _after_past(graph, k, past_k, keys[0], keys[2]), _after_past(graph, v, past_v, keys[0], values[2])
    if mask is not None:
        # A mask that is shorter than the keys would have to be padded.
        if not (mask.shape and k.shape and len(mask.shape) <= 4 and mask.dtype in (np.float32, np.bool_)):
            return None
        if not graph.facts.assume_at_most(k.shape[2], mask.shape[-1]):
            return None
        if mask.dtype == bool:
            mask = graph.emit("Where", mask, graph.constant(0), graph.constant(-np.inf))
    causal = "no" if not is_causal else "end" if past_k else "start"
    if lengths or max(left, right) >= 0 or (causal == "end" and queries[1] != keys[1]):
        tokens = size_of(graph, q, -2)
        if lengths:
            starts = graph.emit("Sub", lengths, tokens)
        else:
            starts = unsqueezed(graph, size_of(graph, past_k, 2), 0) if past_k else graph.constant([0], np.int64)
        extent = tokens, size_of(graph, k, 2)
        window = graph.emit_fused(
            "WindowMask", starts, *extent, lengths, left=left, right=0 if is_causal else right
        )
        mask, causal = apply_if_given(graph, "Add", window, mask), "no"
    y = graph.emit_fused(
        "Attention", q, k, v, mask, scale=queries[2] ** -0.5 if options["scale"] is None else options["scale"],
        causal=causal, masked_rows="zero", split=(queries[0] if q.rank == 3 else 0, 0, 0),
        groups=queries[0] // keys[0], merge=q.rank == 3,
    )  # fmt: skip
    return [y, k, v]


def _attend_masked(
    graph: Rewriter,
    operands: tuple[Value, Value, Value],
    mask_index: Value | None,
    mask: Value | None,
    size: int,
    options: dict[str, Any],
) -> Value:
    """The core of Attention and MultiHeadAttention, on queries of rank 3 and keys and values of rank 3 or 4."""
    q, k, _ = operands
    if mask_index is not None:
        extent = size_of(graph, k, -2), size_of(graph, q, 0)
        hiding = graph.emit_fused("IndexMask", mask_index, *extent, filter_value=options["mask_filter_value"])
        mask = apply_if_given(graph, "Add", hiding, mask)
    return graph.emit_fused(
        "Attention", *operands, mask, scale=options["scale"] or size**-0.5,
        causal="end" if options["unidirectional"] else "no",
        split=tuple(options["num_heads"] if x.rank == 3 else 0 for x in operands), merge=True,
    )  # fmt: skip


def _packed(graph: Rewriter, node: Node) -> list[Value] | None:
    x, weight, bias, mask_index, past, mask = padded_inputs(node, 6)
    options = graph.attributes(node)
    refuse("Attention", **{"a mask_index of rank 4": mask_index and mask_index.rank == 4})
    if not (x and are_float32_if_given(x, weight, bias, past, mask)) or x.rank != 3 or (mask and mask.rank != 4):
        return None
    heads, width = options["num_heads"], fixed_size(weight, 1, 2)
    sizes = options["qkv_hidden_sizes"] or (width // 3,) * 3
    if len(sizes) != 3 or sum(sizes) != width or heads < 1 or any(size < 1 or size % heads for size in sizes):
        return None
    has_cache, size = past or not are_unread(graph, node.outputs[1:]), sizes[0] // heads
    if (has_cache and len(set(sizes)) > 1) or (past and past.rank != 5) or (bias and bias.rank != 1):
        return None
    packed = apply_if_given(graph, "Add", graph.emit("MatMul", x, weight), bias)
    if not has_cache:
        q, k, v = split(graph, packed, sizes)
        return [_attend_masked(graph, (q, k, v), mask_index, mask, size, options)]
    q, new = split(graph, packed, (sizes[0], 2 * sizes[0]))
    new = graph.emit("Transpose", regrouped(graph, new, 2, heads, size), perm=(2, 0, 3, 1, 4))
    present = graph.emit("Concat", past, new, axis=3) if past else new
    k, v = (
        graph.emit("Squeeze", half, graph.constant([0], np.int64)) for half in split(graph, present, (1, 1), 0)
    )
    return [_attend_masked(graph, (q, k, v), mask_index, mask, size, options), present]


def _unpacked(graph: Rewriter, x: Value | None, count: int, heads: int) -> list[Value | None]:
    """The parts of [batch, tokens, heads, count, size], each of rank 3. They are None if it is not that."""
    size = fixed_size(x, 4, 5)
    if not (x and x.shape and size) or x.shape[2:4] != (heads, count):
        return [None] * count
    return [regrouped(graph, part, heads * size) for part in split(graph, x, (1,) * count, 3)]


def _multi_head(graph: Rewriter, node: Node) -> list[Value] | None:
    q, k, v, bias, mask_index, mask, past_k, past_v = padded_inputs(node, 8)
    options = graph.attributes(node)
    heads = options["num_heads"]
    if k is None and v is None:
        q, k, v = _unpacked(graph, q, 3, heads)
    elif v is None:
        k, v = _unpacked(graph, k, 2, heads)
    queries, keys, values = (_by_head(x, heads) for x in (q, k, v))
    if not (q and k and v and queries and keys and values and are_float32_if_given(bias, mask, past_k, past_v)):
        return None
    if q.rank != 3 or k.rank != v.rank or not heads == keys[0] == values[0] or (mask and mask.rank != 4):
        return None
    if (past_k is None) != (past_v is None) or (options["unidirectional"] and queries[1] != keys[1]):
        return None
    if bias is not None:
        if bias.rank != 1:
            return None
        q_bias, k_bias, v_bias = split(graph, bias, [heads * each[2] for each in (queries, keys, values)])
        q = graph.emit("Add", q, q_bias)
        if k.rank == 3:
            k, v = graph.emit("Add", k, k_bias), graph.emit("Add", v, v_bias)
    k, v = _after_past(graph, k, past_k, heads, keys[2]), _after_past(graph, v, past_v, heads, values[2])
    if k.rank != 4 or v.rank != 4:
        return None
    return [_attend_masked(graph, (q, k, v), mask_index, mask, queries[2], options), k, v]


def _group_query(graph: Rewriter, node: Node) -> list[Value] | None:
    q, k, v, past_k, past_v, last, total, cos, sin, position_ids, bias, sink = padded_inputs(node, 12)
    options = graph.attributes(node)
    heads, shared, window = options["num_heads"], options["kv_num_heads"], window_of(**options)
    if sink or options["softcap"] or options["smooth_softmax"] == 1 or window is None:
        return None
    if not (q and last and total and are_float32_if_given(q, k, v, past_k, past_v, bias)) or (
        bias and bias.rank != 4
    ):
        return None
    if min(heads, shared) < 1 or heads % shared or (past_k is None) != (past_v is None):
        return None
    is_packed = k is None and v is None
    size, spare = divmod(fixed_size(q, 2, 3), heads + 2 * shared * is_packed)
    width = rotated_width(cos, sin)
    if spare or not size or (options["do_rotary"] and not 0 < width <= size):
        return None
    if is_packed:
        q, k, v = split(graph, q, [count * size for count in (heads, shared, shared)])
    if not (k and v and fixed_size(k, 2, 3) == fixed_size(v, 2, 3) == shared * size):
        return None

    tokens, slots = size_of(graph, q, 1), size_of(graph, past_k, 2) if past_k else graph.constant(0, np.int64)
    sizes = graph.emit("Concat", *(unsqueezed(graph, x, 0) for x in (size_of(graph, q, 0), tokens, slots)), axis=0)
    inputs = [last, total, sizes, position_ids if options["do_rotary"] else None]
    starts, stops, positions = graph.emit_all("CacheSpans", inputs, {}, 3, FUSED)
    if options["do_rotary"]:
        turns, layout = angles(graph, cos, sin, positions), (size, width, options["rotary_interleaved"])
        q, k = rotated(graph, q, turns, heads, *layout), rotated(graph, k, turns, shared, *layout)

    def extended(x: Value, past: Value | None) -> list[Value]:
        new = heads_first(graph, x, shared, size)
        if slots.ints() == [0]:
            return [new, new]
        return graph.emit_all("ExtendCache", [past, new, starts, total], {}, 2, FUSED)

    (present_k, k), (present_v, v) = extended(k, past_k), extended(v, past_v)
    mask = graph.emit_fused("WindowMask", starts, tokens, total, stops, **window)
    y = graph.emit_fused(
        "Attention", q, k, v, apply_if_given(graph, "Add", mask, bias), scale=options["scale"] or size**-0.5,
        masked_rows="zero", split=(heads, 0, 0), groups=heads // shared, merge=True,
    )  # fmt: skip
    return [y, present_k, present_v]


RULES = [
    Rule("Attention", _standard),
    Rule("Attention", _packed, MICROSOFT),
    Rule("MultiHeadAttention", _multi_head, MICROSOFT),
    Rule("GroupQueryAttention", _group_query, MICROSOFT),
]
