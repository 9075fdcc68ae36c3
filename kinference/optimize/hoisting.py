"""What depends only on the sizes of the feed is computed once for those sizes."""

from __future__ import annotations

from kinference.execution.memo import Memo
from kinference.execution.registry import definition_of
from kinference.graph import FUSED, Graph, Node, Value


def memoize_size_subgraphs(graph: Graph, feed_sizes: Value) -> None:
    for each in list(graph.graphs()):
        settled = {feed_sizes}
        hoisted, rest = [], []
        for node in each.nodes:
            if _is_pure(node) and all(value in settled or value.constant is not None for value in node.reads()):
                hoisted.append(node)
                settled.update(node.outputs)
            else:
                rest.append(node)
        if hoisted:
            read = {*each.outputs, *(value for node in rest for value in node.reads())}
            outputs = [value for node in hoisted for value in node.outputs if value in read]
            attributes = {"body": Graph([], outputs, hoisted), "memo": Memo()}
            each.nodes = [Node("Memoized", [feed_sizes], outputs, attributes, FUSED), *rest]


def _is_pure(node: Node) -> bool:
    """Whether the node gives the same tensors on every run."""
    tensors = all(value.dtype is not None for value in node.outputs)
    return tensors and definition_of(node).deterministic and not node.subgraphs()
