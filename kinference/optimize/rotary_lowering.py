"""The standard and the com.microsoft RotaryEmbedding, restated as Rotary."""

from __future__ import annotations

import numpy as np

from kinference.graph import Node, Value
from kinference.ops.arrays import MICROSOFT
from kinference.optimize.attention import HEADS_FIRST
from kinference.optimize.canonical import first
from kinference.optimize.emitting import (
    are_float32_if_given,
    fixed_size,
    heads_first,
    padded_inputs,
    regrouped,
    size_of,
    split,
    unsqueezed,
)
from kinference.optimize.rewriter import Rewriter, Rule


def rotated_width(cos: Value | None, sin: Value | None, rank: int = 2) -> int:
    """How many features of a head these angles turn, or 0 if Rotary cannot take them."""
    half = fixed_size(cos, -1, rank)
    return 2 * half if half == fixed_size(sin, -1, rank) and are_float32_if_given(cos, sin) else 0


def angles(graph: Rewriter, cos: Value | None, sin: Value | None, positions: Value | None) -> list[Value]:
    """Cosines and sines as Rotary takes them. All layers that ask for the same ones share them."""
    halves = [x if positions is None else graph.emit("Gather", x, positions) for x in (cos, sin)]
    return [unsqueezed(graph, graph.emit("Concat", x, x, axis=-1), 1) for x in halves]


def rotated(
    graph: Rewriter, x: Value, turns: list[Value], heads: int, size: int, width: int, interleaved: int
) -> Value:
    """[batch, tokens, heads * size], with the first `width` features of each head turned."""

    def swapped(y: Value, rows: int, columns: int) -> Value:
        y = graph.emit("Transpose", regrouped(graph, y, heads, rows, columns), perm=(0, 1, 2, 4, 3))
        return regrouped(graph, y, heads * width)

    if width < size:
        front, rest = split(graph, regrouped(graph, x, heads, size), (width, size - width))
        front = rotated(graph, regrouped(graph, front, heads * width), turns, heads, width, width, interleaved)
        whole = graph.emit("Concat", regrouped(graph, front, heads, width), rest, axis=-1)
        return regrouped(graph, whole, heads * size)
    y = graph.emit_fused("Rotary", swapped(x, width // 2, 2) if interleaved else x, *turns, heads=heads)
    return swapped(y, 2, width // 2) if interleaved else y


def _rotary(
    graph: Rewriter, node: Node, cos: Value | None, sin: Value | None, positions: Value | None, heads: int
) -> Value | None:
    x, options = first(node), graph.attributes(node)
    width = rotated_width(cos, sin, 3 if positions is None else 2)
    if x.rank == 4:
        heads, size = fixed_size(x, 1, 4), fixed_size(x, 3, 4)
    else:
        size = fixed_size(x, 2, 3) // heads if heads > 0 and fixed_size(x, 2, 3) % heads == 0 else 0
    if not (
        are_float32_if_given(x)
        and heads
        and 0 < width <= size
        and width == (options["rotary_embedding_dim"] or size)
    ):
        return None
    if positions is not None and positions.rank != 2:
        return None
    rows = x if x.rank == 3 else regrouped(graph, graph.emit("Transpose", x, perm=HEADS_FIRST), heads * size)
    y = rotated(graph, rows, angles(graph, cos, sin, positions), heads, size, width, options["interleaved"])
    return y if x.rank == 3 else heads_first(graph, y, heads, size)


def _standard(graph: Rewriter, node: Node) -> Value | None:
    _, cos, sin, positions = padded_inputs(node, 4)
    return _rotary(graph, node, cos, sin, positions, graph.attributes(node)["num_heads"] or 0)


def _by_position(graph: Rewriter, node: Node) -> Value | None:
    x, (_, positions, cos, sin), options = first(node), node.inputs, graph.attributes(node)
    heads, width = options["num_heads"], rotated_width(cos, sin)
    if not (positions and width and x.rank in (3, 4)):
        return None
    if not heads and not options["rotary_embedding_dim"]:
        heads = fixed_size(x, 2, 3) // width
    if positions.rank in (0, 1) and positions.dtype == np.int64:
        zero, one = graph.constant(0, np.int64), graph.constant(1, np.int64)
        offset = graph.emit("Reshape", positions, graph.constant([1, 1], np.int64))
        positions = graph.emit("Add", offset, graph.emit("Range", zero, size_of(graph, x, -2), one))
    return _rotary(graph, node, cos, sin, positions, heads)


RULES = [Rule("RotaryEmbedding", _standard), Rule("RotaryEmbedding", _by_position, MICROSOFT)]
