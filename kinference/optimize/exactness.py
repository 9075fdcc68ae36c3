"""The float arithmetic that must be done as written, because an integer depends on its last bit."""

from __future__ import annotations

from kinference.graph import Graph, Node, Value

_INTEGER_TYPES = {2, 3, 4, 5, 6, 7, 12, 13, 21, 22, 25, 26}  # numbers of TensorProto.DataType
_ROUNDINGS = {"Floor", "Ceil", "Round"}

# The specification leaves the last bits of these sums open, or the result has nothing to do with them.
_BARRIERS = {"MatMul", "Gemm", "Linear", "Conv", "Attention", "Einsum", "Shape", "Size", "ArgMax", "ArgMin"}
_BARRIERS |= {"MatMulNBits", "QAttention", "ConvTranspose", "Convolution", "IntegerConvolution"}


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
                if not exact.issuperset(subgraph.outputs):  # or nested loops would double the work at each level
                    exact.update(subgraph.outputs)
                    _mark(subgraph, exact)
        if needed or _gives_whole_numbers(node):
            sources = node.inputs[:1] if node.op == "CastLike" else node.inputs
            exact.update(value for value in sources if value is not None)


def _gives_whole_numbers(node: Node) -> bool:
    if node.op == "CastLike" and not node.domain:
        target = node.inputs[1]
        return target is not None and target.dtype is not None and "int" in target.dtype.name
    return node.op in _ROUNDINGS or (node.op == "Cast" and node.attributes.get("to") in _INTEGER_TYPES)


def hides_a_target_type(node: Node) -> bool:
    """Whether the node may cast a computed value to an integer, which only inferred types would show."""
    if node.op != "CastLike" or node.domain:
        return False
    source, target = node.inputs
    return source is not None and source.constant is None and target is not None and target.dtype is None
