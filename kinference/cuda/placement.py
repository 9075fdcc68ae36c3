"""Which nodes of a graph run on the GPU, and which on the host."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from kinference.cuda.transfers import fits_gpu
from kinference.execution.registry import definition_of
from kinference.graph import FUSED, Container, Graph, Node, Value
from kinference.optimize.inference import is_built_in

# The operators that have no GPU form, by domain. Types that CuPy lacks need no entry.
HOST_OPERATORS: dict[str, set[str]] = {
    "": {
        "ImageDecoder",
        "NonMaxSuppression",
        "RegexFullMatch",
        "StringConcat",
        "StringNormalizer",
        "StringSplit",
        "TfIdfVectorizer",
        "Unique",
    },
    "ai.onnx.ml": {
        "CastMap",
        "CategoryMapper",
        "DictVectorizer",
        "LabelEncoder",
        "OneHotEncoder",
        "TreeEnsemble",
        "TreeEnsembleClassifier",
        "TreeEnsembleRegressor",
        "ZipMap",
    },
    "com.microsoft": {"Tokenizer"},
}

_MEASURING = {("", "Shape"), ("", "Size"), (FUSED, "Sizes")}
_PASSING_ON = {"Identity", "If", "Loop", "Scan", "Optional", "OptionalGetElement", "OptionalHasElement"}
_PASSING_ON |= {"SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert"}
_PASSING_ON |= {"SequenceLength", "SequenceMap", "SplitToSequence", "ConcatFromSequence"}
_GROWING = {"ConstantOfShape", "Expand", "EyeLike", "OneHot", "Range", "Tile"}
_MOST_IN_A_SETTING = 8


class Place(Enum):
    DEVICE = auto()
    HOST = auto()  # its inputs are fetched
    SHAPE = auto()  # on the host, since it reads only its input's shape
    EITHER = auto()  # it passes tensors on, wherever they are
    MEMO = auto()


class Placed(NamedTuple):
    place: Place
    sizes: frozenset[Value] = frozenset()  # its inputs and outputs that are on the host and follow from shapes


def place_nodes(graph: Graph) -> dict[Node, Placed]:
    """The place of every node, those of subgraphs included."""
    placer = _Placer(graph)
    placer.visit(graph, memoized=False)
    return placer.placed


def place_alone(node: Node) -> Place:
    """The node's place if nothing is known of where its inputs come from."""
    if is_built_in(definition_of(node)):
        if (node.domain, node.op) in _MEASURING:
            return Place.SHAPE
        if (node.domain, node.op) == (FUSED, "Memoized"):
            return Place.MEMO
        # The oldest Scan writes its body's results into arrays of its own.
        if node.op in HOST_OPERATORS.get(node.domain, ()) or (node.op == "Scan" and node.opset < 9):
            return Place.HOST
        if not node.domain and node.op in _PASSING_ON:
            return Place.EITHER
    return Place.DEVICE if all(map(_has_gpu_type, [*node.inputs, *node.outputs])) else Place.HOST


def host_operands(graph: Graph) -> set[Value]:
    """The values that some node needs on the host."""
    return {
        value
        for node in graph.walk()
        for position, value in enumerate(node.inputs)
        if value is not None and (position in definition_of(node).host or place_alone(node) is Place.HOST)
    }


def settings(graph: Graph) -> set[Value]:
    """The inputs of a few integers or flags from which the host decides something, such as the branch of an If.

    They stay on the host, where they count as sizes do.
    """
    makers = {value: node for node in graph.walk() for value in node.outputs}
    deciding: set[Value] = set()
    pending = list(host_operands(graph))
    while pending:
        value = pending.pop()
        if value in deciding or not isinstance(value.type, np.dtype) or value.type.kind not in "biu":
            continue
        deciding.add(value)
        if (node := makers.get(value)) and place_alone(node) is Place.DEVICE:
            pending += node.reads()
    return {value for value in graph.inputs if value in deciding and _is_tiny(value)}


def _is_tiny(value: Value) -> bool:
    if value.shape is None or len(value.shape) > 1:
        return False
    return all(isinstance(size, int) and size <= _MOST_IN_A_SETTING for size in value.shape)


class _Placer:
    def __init__(self, graph: Graph) -> None:
        self.placed: dict[Node, Placed] = {}
        self._sizes = settings(graph)
        self._host_operands = host_operands(graph)

    def visit(self, graph: Graph, memoized: bool) -> None:
        for node in graph.nodes:
            place = place_alone(node)
            for body in node.subgraphs():
                self.visit(body, place is Place.MEMO)
            if place is Place.MEMO:
                # The memo uploads the others, once for each shape.
                for outer, inner in zip(node.outputs, node.subgraphs()[0].outputs):
                    if inner in self._sizes and (_is_short(outer) or outer in self._host_operands):
                        self._sizes.add(outer)
                    else:
                        self._sizes.discard(outer)
            elif place is Place.SHAPE:
                self._sizes.update(node.outputs)
            elif self._follows_from_sizes(node) and (memoized or self._stays_small(node)):
                place = Place.HOST
                self._sizes.update(node.outputs)
            self.placed[node] = Placed(place, frozenset(self._sizes.intersection([*node.inputs, *node.outputs])))

    def _follows_from_sizes(self, node: Node) -> bool:
        return (
            definition_of(node).deterministic
            and not node.subgraphs()
            and all(value in self._sizes or isinstance(value.constant, np.ndarray) for value in node.reads())
        )

    def _stays_small(self, node: Node) -> bool:
        return all(
            _is_short(value) or value in self._host_operands or (value.rank is None and node.op not in _GROWING)
            for value in node.outputs
        )


def _is_short(value: Value) -> bool:
    return value.rank is not None and value.rank <= 1


def _has_gpu_type(value: Value | None) -> bool:
    """An unknown type counts as one."""
    known = None if value is None else value.type
    while isinstance(known, Container):
        known = known.element
    return known is None or fits_gpu(known)
