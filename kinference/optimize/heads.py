"""Heads that an export folds into the batch, for products of rank 3, get their own axis back.

Such an export unfolds its scores to add a mask, which hides the core of its attention.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from kinference.graph import Dim, Node, Value
from kinference.graph.dims import from_feed
from kinference.optimize.canonical import first, permutation
from kinference.optimize.norms import is_last_axis
from kinference.optimize.patterns import scalar_of
from kinference.optimize.rewriter import Rewriter, Rule

_DEEPEST = 6

# Builds a value with four axes, once the match is certain.
Builder: TypeAlias = Callable[[], Value]


class _Unfolding:
    """Moves a reshape from [batch * heads, m, n] to [batch, heads, m, n] back to the reshapes that it undoes."""

    def __init__(self, graph: Rewriter, batch: Dim, heads: int) -> None:
        self.graph, self.leading = graph, (batch, heads)

    def unfolded_shape(self, value: Value | None) -> tuple[Dim, ...] | None:
        shape, (batch, heads) = value and value.shape, self.leading
        return (batch, heads, *shape[1:]) if shape and len(shape) == 3 and shape[0] == batch * heads else None

    def of(self, value: Value | None, depth: int = _DEEPEST) -> Builder | None:
        graph, shape = self.graph, self.unfolded_shape(value)
        if value is None or shape is None or depth == 0:
            return None
        if (fold := graph.producer(value, "Reshape")) and first(fold).shape == shape:
            return lambda: first(fold)
        if (node := graph.producer(value, "Transpose")) and permutation(node) == (0, 2, 1):
            return self._again(node, [self.of(first(node), depth - 1)], perm=(0, 1, 3, 2))
        if (node := graph.sole_producer(value, "Softmax")) and is_last_axis(graph.attributes(node)["axis"], value):
            return self._again(node, [self.of(first(node), depth - 1)], axis=-1)
        if node := graph.sole_producer(value, "MatMul"):
            return self._again(node, [self.of(x, depth - 1) for x in node.inputs])
        node = next(filter(None, (graph.sole_producer(value, op) for op in ("Add", "Mul", "Div"))), None)
        if node is None or node.attributes:
            return None
        found = [self.of(x, depth - 1) for x in node.inputs]
        operands = [built or self._as_it_is(x) for built, x in zip(found, node.inputs)]
        return self._again(node, operands) if any(found) else None

    def _as_it_is(self, value: Value | None) -> Builder | None:
        """A scale or a bias."""
        graph, shape = self.graph, self.unfolded_shape(value)
        if value is not None and value.rank == 0 and scalar_of(value) is not None:
            return lambda: value
        if shape is None or not all(map(from_feed, shape)):
            return None
        return lambda: graph.emit("Reshape", value, graph.sizes(shape, (4,)), allowzero=1)

    def _again(self, node: Node, operands: list[Builder | None], **attributes: object) -> Builder | None:
        if not all(operands):
            return None
        return lambda: self.graph.emit(node.op, *(build() for build in operands if build), **attributes)


def _unfolded_heads(graph: Rewriter, node: Node) -> Value | None:
    shape = node.outputs[0].shape
    if shape is None or len(shape) != 4 or not isinstance(shape[1], int):
        return None
    unfolding = _Unfolding(graph, shape[0], shape[1])
    build = unfolding.of(first(node)) if unfolding.unfolded_shape(first(node)) == shape else None
    return build() if build else None


RULES = [Rule("Reshape", _unfolded_heads)]
