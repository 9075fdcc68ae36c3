"""Binding step graphs to a device, with ragged attention in place of the exported one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from kinference.execution import Operator, OperatorFactory, Program
from kinference.execution.registry import definition_of
from kinference.graph import Graph, Node, Value
from kinference.text.device import Array, Sequences, StepDevice
from kinference.text.positions import Bias, PositionTables
from kinference.text.step_graph import SOURCE_COUNT, DoesNotQualifyError, StepGraph, is_attention, is_running_count

# Whose keys one kind of attention reads in this step, and from which pages, if they are cached.
Keys: TypeAlias = tuple[Sequences, Sequence[Array] | None]


class Operand(NamedTuple):
    """An attention's keys or values."""

    value: Value
    split: int

    @property
    def heads_and_size(self) -> tuple[int, int]:
        shape: Any = self.value.shape
        return (self.split, shape[2] // self.split) if self.split else (shape[1], shape[3])


class BoundStep(OperatorFactory):
    """Makes the programs of one step graph. Those with attention take `own_keys` and `source_keys` as inputs,
    and those with a running count `firsts`: where each token's sequence starts.
    """

    def __init__(self, step: StepGraph, device: StepDevice) -> None:
        self.graph, self._device, self._factory = step, device, device.factory
        self.own_keys, self.source_keys = Value("own keys"), Value("keys of the source")
        self.own: list[Operand] = []  # keys, values, keys...
        self.source: list[Operand] = []
        self._places: dict[Node, tuple[int, Value | None]] = {}  # where its keys are in those, and its mask
        self.firsts = Value("first tokens")
        self.nodes = [
            self._on_keys(node) if is_attention(node) else self._by_sequence(node) for node in step.nodes
        ]
        self._masks = list(dict.fromkeys(mask for _, mask in self._places.values() if mask))
        self._positions: PositionTables | None = None

    def _on_keys(self, node: Node) -> Node:
        """The node as it reads its inputs here: no mask, and nothing of the source but its cache."""
        q, k, v, mask = [*node.inputs, None][:4]
        assert k and v and k.shape
        crosses, split = SOURCE_COUNT in k.shape, definition_of(node).keywords(node)["split"]
        inputs = [self.source_keys, q] if crosses else [self.own_keys, q, k, v]
        ragged = Node(node.op, inputs, node.outputs, node.attributes, node.domain, node.opset, node.name)
        operands = self.source if crosses else self.own
        self._places[ragged] = len(operands), mask
        operands += [Operand(k, split[1]), Operand(v, split[2])]
        return ragged

    def _by_sequence(self, node: Node) -> Node:
        if not is_running_count(node):
            return node
        return Node(node.op, [node.inputs[0], self.firsts], node.outputs, {}, node.domain, node.opset, node.name)

    def tabulate(self, causal: bool) -> PositionTables:
        """Check that the masks are what a cache, or an encoder, needs."""
        self._positions = PositionTables(self.graph, self._masks, self._device)
        for node in self._places:
            bias = self._bias(node)
            if self.crosses(node) and (bias.causal or bias.values is not None):
                raise DoesNotQualifyError(f"{node} masks the source")
            if causal and not self.crosses(node) and not bias.causal:
                raise DoesNotQualifyError(f"{node} sees later tokens")
        return self._positions

    def crosses(self, attention: Node) -> bool:
        return attention.inputs[0] is self.source_keys

    def _bias(self, node: Node) -> Bias:
        assert self._positions is not None
        mask = self._places[node][1]
        causal, values = self._positions.biases[self._masks.index(mask)] if mask else (False, None)
        return Bias(causal or node.attributes.get("causal", "no") != "no", values)

    def bind(self, graph: Graph) -> Program:
        self._factory.prepare(graph)
        return Program(graph, self)

    def create(self, node: Node) -> Operator:
        if self.firsts in node.inputs:
            return Operator(_count_by_sequence, node.inputs, "ragged running count")
        if node not in self._places:
            return self._factory.create(node)
        options = definition_of(node).keywords(node)
        attend, store = self._device.attention(options), self._device.store
        (place, mask), (_, k_split, v_split) = self._places[node], options["split"]
        causal, positions = self._bias(node).causal, self._positions
        assert positions is not None
        which = self._masks.index(mask) if mask else None

        def to_source(keys: Keys, q: Array) -> Array:
            sequences, pages = keys
            return attend(sequences, q, pages[place], pages[place + 1], False, None)  # type: ignore[index]

        def to_own(keys: Keys, q: Array, k: Array, v: Array) -> Array:
            sequences, pages = keys
            if pages is not None:
                store(sequences, pages[place], k, k_split)
                store(sequences, pages[place + 1], v, v_split)
                k, v = pages[place], pages[place + 1]
            return attend(sequences, q, k, v, causal, None if which is None else positions.biases[which].values)

        kernel = "ragged cross-attention" if self.crosses(node) else "ragged self-attention"
        return Operator(to_source if self.crosses(node) else to_own, node.inputs, kernel)


def _count_by_sequence(x: Array, firsts: Array) -> Array:
    totals = x.cumsum(1, x.dtype)
    return totals - (totals - x).take(firsts, 1)
