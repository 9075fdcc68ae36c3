"""An exported model as graphs that run on the packed tokens of any number of sequences.

The export is optimized for one whole sequence without a past. Its nodes then fall in three kinds:
  - those that do not depend on the tokens, such as masks and position embeddings, and can be tabulated;
  - those that treat each token alike and by itself, and so work on tokens of several sequences too;
  - attention, the only place where tokens meet, but for the running counts by which some encoders number them.
A graph with any other node does not qualify.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinference.execution.registry import definition_of
from kinference.graph import FUSED, Facts, Graph, Node, Size, Value
from kinference.graph.signature import ValueInfo
from kinference.loading import ModelFile
from kinference.optimize import optimize
from kinference.optimize.inference import is_built_in
from kinference.plan import checked_operators
from kinference.text import signature

TOKEN_COUNT, SOURCE_COUNT = Size.symbol(0), Size.symbol(1)

_BY_ELEMENT = {"Elementwise", "Cast", "Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Clip", "Min", "Max"}
_BY_ELEMENT |= {"Where", "Equal", "Less", "Greater", "Not", "And", "Or", "IsNaN", "IsInf", "Relu", "LeakyRelu"}
_BY_ELEMENT |= {"Tanh", "Sigmoid", "Sqrt", "Exp", "Erf", "Gelu", "QuantizeLinear", "DequantizeLinear"}
# If one of these works along the tokens, their number changes.
_KEEPING_TOKENS = {"Transpose", "Split", "Concat", "Expand", "ReduceMean", "ReduceSum", "ReduceMax"}
_ALONG_LAST_AXIS = {"Linear", "Norm", "Rotary", "RotaryEmbedding"}
_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}


class DoesNotQualifyError(Exception):
    """The model has to run as it was exported. The message says why."""


@dataclass
class StepGraph:
    """`nodes` and `source_nodes` run on packed tokens and on packed encoder states. They read `sizes`, which holds
    those two counts, and `by_position`, which `position_nodes` make from the inputs in `fillers`."""

    tokens: Value
    source: Value | None
    sizes: Value
    fillers: dict[str, Value]
    output: Value
    nodes: list[Node]
    source_nodes: list[Node]
    position_nodes: list[Node]
    by_position: list[Value]
    facts: Facts

    def needed_for(self, outputs: Iterable[Value], inputs: Sequence[Value], nodes: list[Node]) -> Graph:
        """The part of these nodes that leads from the inputs to the outputs."""
        made = [node for node in nodes if not set(node.outputs) <= set(inputs)]
        graph = Graph([*inputs, self.sizes], list(outputs), made)
        graph.prune()
        return graph


def token_axis(value: Value) -> int | None:
    """The axis of the tokens, if all others have fixed sizes."""
    free = [(axis, size) for axis, size in enumerate(value.shape or ()) if isinstance(size, Size)]
    return free[0][0] if len(free) == 1 and free[0][1] in {TOKEN_COUNT, SOURCE_COUNT} else None


def is_attention(node: Node) -> bool:
    return (node.domain, node.op) == (FUSED, "Attention")


def is_running_count(node: Node) -> bool:
    """A plain CumSum of integers along the tokens, which RoBERTa and MPNet take for positions."""
    if (node.domain, node.op) != ("", "CumSum") or any(node.attributes.values()):
        return False
    x, axis = node.inputs
    assert x and axis
    along_tokens = x.shape == (1, TOKEN_COUNT) and axis.constant is not None and axis.array().item() in (1, -1)
    return along_tokens and x.dtype is not None and x.dtype.kind == "i"


def derive(file: ModelFile, in_one_step: bool = False) -> StepGraph:
    """The step graph for the model's first output. An encoder sees all of a sequence `in_one_step`."""
    graph, facts, sizes = file.graph(), Facts(True), Value("sizes of the feed")
    checked_operators(graph)
    inputs = {info.name: value for info, value in zip(file.inputs, graph.inputs)}
    for info in file.inputs:
        _specialize(inputs[info.name], info)
    if signature.TOKENS not in inputs or not graph.outputs:
        raise DoesNotQualifyError(f"it has no input {signature.TOKENS!r}")
    del graph.outputs[1:]
    optimize(graph, facts, sizes, file.outputs[:1])
    nodes = [
        each
        for node in graph.nodes
        for each in (node.attributes["body"].nodes if node.op == "Memoized" else [node])
    ]
    tokens, source = inputs.pop(signature.TOKENS), inputs.pop(signature.SOURCE, None)
    fillers = {name: value for name, value in inputs.items() if value.constant is None}
    step = StepGraph(tokens, source, sizes, fillers, graph.outputs[0], [], [], [], [], facts)
    sorter = _Sorter(step, nodes, in_one_step)
    for node in nodes:
        sorter.add(node)
    if step.output.rank != 3 or token_axis(step.output) != 1 or not any(map(is_attention, step.nodes)):
        raise DoesNotQualifyError("its first output is not a vector for each token, made by attention")
    return step


def _specialize(value: Value, info: ValueInfo) -> None:
    shape: Any = info.shape or ()
    if info.name == signature.CACHE_SWITCH and all(isinstance(size, int) for size in shape):
        value.constant = np.zeros(shape, bool)
        value.shape = value.constant.shape
    elif signature.is_past(info) and len(shape) == 4 and isinstance(shape[1], int) and isinstance(shape[3], int):
        value.constant = np.zeros((1, shape[1], 0, shape[3]), info.dtype)
        value.shape = value.constant.shape
    elif len(shape) == 0 or isinstance(shape[min(len(shape), 2) - 1], int):
        raise DoesNotQualifyError(f"its input {info.name!r} has no free axis of tokens")
    elif (
        info.name in (signature.TOKENS, signature.MASK, signature.POSITIONS, signature.TOKEN_TYPES)
        and len(shape) == 2
    ):
        value.shape = (1, TOKEN_COUNT)
    elif info.name == signature.CACHE_POSITIONS and len(shape) == 1:
        value.shape = (TOKEN_COUNT,)
    elif info.name == signature.SOURCE_MASK and len(shape) == 2:
        value.shape = (1, SOURCE_COUNT)
    elif info.name == signature.SOURCE and len(shape) == 3 and isinstance(shape[2], int):
        value.shape = (1, SOURCE_COUNT, shape[2])
    else:
        raise DoesNotQualifyError(f"its input {info.name!r} is not understood")


class _Sorter:
    """Puts nodes, given in the order in which they run, into a step graph's lists by what they depend on."""

    def __init__(self, step: StepGraph, nodes: list[Node], in_one_step: bool) -> None:
        self._step, self._in_one_step = step, in_one_step
        self._of_tokens, self._of_source = {step.tokens}, {step.source}
        self._of_positions = {step.sizes, *step.fillers.values()}
        self._shapes = {node.outputs[0] for node in nodes if node.op == "Sizes"}

    def add(self, node: Node) -> None:
        definition = definition_of(node)
        if node.subgraphs() or not (definition.deterministic and is_built_in(definition)):
            raise DoesNotQualifyError(f"{node} may do anything")
        read = [value for value in node.inputs if value is not None]
        if node.op == "Sizes" or not self._varying(read):
            self._add_independent(node, read)
        elif is_attention(node):
            self._add_attention(node, read)
        elif self._in_one_step and is_running_count(node):
            self._step.nodes.append(node)
            self._of_tokens.update(node.outputs)
        else:
            self._add_row_wise(node, read)

    def _varying(self, values: list[Value]) -> list[Value]:
        return [value for value in values if value in self._of_tokens or value in self._of_source]

    def _add_independent(self, node: Node, read: list[Value]) -> None:
        step, on_positions = self._step, not self._of_positions.isdisjoint(read)
        step.position_nodes.append(node)
        if node.op == "Sizes" or not on_positions:  # these serve packed tokens as they are
            step.nodes.append(node)
            step.source_nodes.append(node)
        if on_positions:
            self._of_positions.update(node.outputs)

    def _add_attention(self, node: Node, read: list[Value]) -> None:
        q, k, v, *mask = read
        has_keys = {k, v} <= self._of_source or {k, v} <= self._of_tokens
        if q not in self._of_tokens or not has_keys or self._varying(mask):
            raise DoesNotQualifyError(f"{node} is neither self- nor cross-attention under a mask of positions")
        for x, split in zip(read, definition_of(node).keywords(node)["split"]):
            if not x.shape or token_axis(x) != (1 if split else 2) or x.shape[0] != 1:
                raise DoesNotQualifyError(f"{node} has heads of unknown layout")
        self._step.nodes.append(node)
        self._of_tokens.update(node.outputs)

    def _add_row_wise(self, node: Node, read: list[Value]) -> None:
        step = self._step
        data = read[:1] if node.op in ("Reshape", "Expand") and read[1] in self._shapes else read
        tabulated = [value for value in data if value in self._of_positions]
        on_tokens = not self._of_tokens.isdisjoint(read)
        mixed = not self._of_source.isdisjoint(read) and (on_tokens or tabulated)
        if mixed or not _is_row_wise(node, self._varying(data), tabulated):
            raise DoesNotQualifyError(f"{node} may mix tokens")
        step.by_position = list(dict.fromkeys([*step.by_position, *tabulated]))
        (step.nodes if on_tokens else step.source_nodes).append(node)
        (self._of_tokens if on_tokens else self._of_source).update(node.outputs)


def _is_row_wise(node: Node, varying: list[Value], tabulated: list[Value]) -> bool:
    values = [*varying, *tabulated, *node.outputs]
    if not varying or None in map(token_axis, values):
        return False
    x, y = varying[0], node.outputs[0]
    axis, out_axis = token_axis(x) or 0, token_axis(y) or 0
    assert x.shape is not None and y.shape is not None
    if len({value.shape[token_axis(value)] for value in values}) > 1:  # type: ignore[index]
        return False
    if node.op in _RESHAPES:
        return math.prod(x.shape[:axis]) == math.prod(y.shape[:out_axis])
    if node.op == "Gather":
        return len(varying) + len(tabulated) == 1  # along the tokens, constant indices would fix their number
    if node.op == "Slice":
        axes = node.inputs[3].ints() if len(node.inputs) > 3 and node.inputs[3] else node.attributes.get("axes")
        return x is node.inputs[0] and bool(axes) and all(each % len(x.shape) != axis for each in axes or ())
    if node.op in _ALONG_LAST_AXIS:
        return out_axis != len(y.shape) - 1
    return node.op in _BY_ELEMENT or node.op in _KEEPING_TOKENS
