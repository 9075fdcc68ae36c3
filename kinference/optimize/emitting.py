"""What the rules that restate composite operators share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kinference.graph import Node, Value
from kinference.optimize.attention import HEADS_FIRST
from kinference.optimize.rewriter import Rewriter


def padded_inputs(node: Node, count: int) -> list[Value | None]:
    return [*node.inputs, *[None] * count][:count]


def are_float32_if_given(*values: Value | None) -> bool:
    return all(value is None or value.dtype == np.float32 for value in values)


def are_unread(graph: Rewriter, values: Sequence[Value]) -> bool:
    return not any(map(graph.readers, values))


def apply_if_given(graph: Rewriter, op: str, x: Value, operand: Value | None) -> Value:
    return x if operand is None else graph.emit(op, x, operand)


def size_of(graph: Rewriter, x: Value, axis: int) -> Value:
    return graph.emit("Gather", graph.emit("Shape", x), graph.constant(axis, np.int64))


def fixed_size(x: Value | None, axis: int, rank: int) -> int:
    """The size of an axis, or 0 unless it is a number and the value has this rank."""
    size = x.shape[axis] if x and x.shape and len(x.shape) == rank else 0
    return size if isinstance(size, int) else 0


def regrouped(graph: Rewriter, x: Value, *sizes: int) -> Value:
    """[batch, tokens, ...] as [batch, tokens, *sizes]."""
    return graph.emit("Reshape", x, graph.constant([0, 0, *sizes], np.int64))


def heads_first(graph: Rewriter, x: Value, heads: int, size: int) -> Value:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    return graph.emit("Transpose", regrouped(graph, x, heads, size), perm=HEADS_FIRST)


def split(graph: Rewriter, x: Value, sizes: Sequence[int], axis: int = -1) -> list[Value]:
    return graph.emit_all("Split", [x, graph.constant(sizes, np.int64)], {"axis": axis}, len(sizes))


def unsqueezed(graph: Rewriter, x: Value, axis: int) -> Value:
    return graph.emit("Unsqueeze", x, graph.constant([axis], np.int64))
