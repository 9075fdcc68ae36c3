"""Which part of a Transformer each node of an optimized graph belongs to, judged by structure and not by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kinference.graph import FUSED, Node, Value

SELF_ATTENTION = "self-attention"
CROSS_ATTENTION = "cross-attention"
NORMALIZATION = "normalization"
FEED_FORWARD = "feed-forward"
OUTPUT_PROJECTION = "output projection"
EMBEDDING = "embedding"
OTHER = "other"

_PRODUCTS = ("Linear", "Gemm", "MatMul", "MatMulInteger", "MatMulIntegerToFloat", "MatMulNBits", "QLinearMatMul")


class _Core(NamedTuple):
    """An attention without its projections. The last node gives the result."""

    nodes: list[Node]
    query: Value | None
    keys_and_values: Sequence[Value | None]


def find_stages(nodes: Sequence[Node], query_position: int = 0) -> dict[Node, str]:
    """The stage of each node that has one. Attention nodes have their query at `query_position`."""
    if not any(node.domain == FUSED for node in nodes):
        return {}
    links = _Links(nodes)
    stages = {node: NORMALIZATION for node in nodes if node.op == "Norm"}
    stages |= {node: EMBEDDING for node in nodes if node.op == "Gather" and _is_matrix(node.inputs[0])}

    def claim(claimed: Iterable[Node], stage: str) -> None:
        for node in claimed:
            stages.setdefault(node, stage)

    for core in _cores(nodes, links, query_position):
        query, keys = links.before([core.query], _is_weighty), links.before(core.keys_and_values, _is_weighty)
        # Without any projection there is no sign of a second sequence.
        crosses = bool(_projected(query)) and _projected(query).isdisjoint(_projected(keys))
        around = [*query, *keys, *links.after(core.nodes[-1], _is_boundary)]
        around = [node for node in around if node.op != "Attention" and not node.subgraphs()]
        claim([*core.nodes, *around], CROSS_ATTENTION if crosses else SELF_ATTENTION)

    products = [node for node in nodes if _is_product(node) and node not in stages]
    for product in products:
        between = links.before(product.inputs[:1], _is_boundary)
        if any(node in products for node in between):
            claim([product, *between], FEED_FORWARD)
        elif any(map(_is_boundary, links.after(product, _is_boundary))):
            claim([product], FEED_FORWARD)
        else:
            claim([product], OUTPUT_PROJECTION)
    return stages


def _cores(nodes: Sequence[Node], links: _Links, query_position: int) -> Iterable[_Core]:
    def ends(node: Node) -> bool:
        return node.op == "MatMul" or _is_boundary(node)

    for node in nodes:
        if node.op == "Attention":
            query, *others = node.inputs[query_position : query_position + 3]
            yield _Core([node], query, others)
        elif node.op == "Softmax":  # an attention that was not fused
            before, after = links.before(node.inputs, ends), links.after(node, ends)
            first, last = (
                next((each for each in side if each.op == "MatMul" and not _is_product(each)), None)
                for side in (before, after)
            )
            if first and last:
                yield _Core([first, node, last], first.inputs[0], [first.inputs[1], last.inputs[1]])


class _Links:
    """Walks from node to node. A walk includes the nodes at which it ends, and has the nearest first."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._writers = {value: node for node in nodes for value in node.outputs}
        self._readers: dict[Value | None, list[Node]] = {}
        for node in nodes:
            for value in node.inputs:
                self._readers.setdefault(value, []).append(node)

    def before(self, values: Iterable[Value | None], ends: Callable[[Node], bool]) -> list[Node]:
        return _walk(self._writers_of(values), lambda node: self._writers_of(node.inputs), ends)

    def after(self, node: Node, ends: Callable[[Node], bool]) -> list[Node]:
        return _walk(self._readers_of(node), self._readers_of, ends)

    def _writers_of(self, values: Iterable[Value | None]) -> list[Node]:
        writers = [self._writers[value] for value in values if value in self._writers]
        return [node for node in writers if node.op != "Shape"]

    def _readers_of(self, node: Node) -> list[Node]:
        return [
            reader for value in node.outputs for reader in self._readers.get(value, ()) if reader.op != "Shape"
        ]


def _walk(first: list[Node], neighbours: Callable[[Node], list[Node]], ends: Callable[[Node], bool]) -> list[Node]:
    found = list(dict.fromkeys(first))
    seen = set(found)
    for node in found:
        for neighbour in () if ends(node) else neighbours(node):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found


def _projected(nodes: Sequence[Node]) -> set[Value | None]:
    return {node.inputs[0] for node in nodes if _is_product(node)}


def _is_matrix(value: Value | None) -> bool:
    return value is not None and value.constant is not None and (value.rank or 0) >= 2


def _is_product(node: Node) -> bool:
    return node.op in _PRODUCTS and any(map(_is_matrix, node.inputs[1:]))


def _is_weighty(node: Node) -> bool:
    return node.op == "Attention" or _is_product(node)


def _is_boundary(node: Node) -> bool:
    return node.op == "Norm" or _is_weighty(node)
