"""The float arithmetic that must be done as written, because an integer depends on its last bit."""

from __future__ import annotations

from kinference.graph import Graph, Value

_INTEGER_TYPES = {2, 3, 4, 5, 6, 7, 12, 13}  # numbers of TensorProto.DataType
_ROUNDINGS = {"Floor", "Ceil", "Round"}

# The specification leaves the last bits of these sums open, or the result has nothing to do with them.
_BARRIERS = {"MatMul", "Gemm", "Linear", "Conv", "Attention", "Einsum", "Shape", "Size", "ArgMax", "ArgMin"}


def exact_values(graph: Graph) -> set[Value]:
    exact: set[Value] = set()
    _mark(graph, exact)
    return exact


def _mark(graph: Graph, exact: set[Value]) -> None:
    for node in reversed(graph.nodes):
        needed = not exact.isdisjoint(node.outputs) and node.op not in _BARRIERS
        for subgraph in node.subgraphs():
            if needed:
                exact.update(subgraph.outputs)
            _mark(subgraph, exact)
            if not needed and not exact.isdisjoint(subgraph.inputs):
                # A loop carries its outputs to those inputs.
                needed = True
                exact.update(subgraph.outputs)
                _mark(subgraph, exact)
        casts = node.op == "Cast" and node.attributes.get("to") in _INTEGER_TYPES
        if needed or casts or node.op in _ROUNDINGS or (node.op == "CastLike" and _is_integer(node.inputs[1])):
            exact.update(value for value in node.inputs if value is not None)


def _is_integer(value: Value | None) -> bool:
    return value is not None and value.dtype is not None and value.dtype.kind in "iu"
