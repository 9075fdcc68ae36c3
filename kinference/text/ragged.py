"""The fast decoder: packed tokens on a step graph, with a cache that is appended to in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinference.cpu.steps import PackedStep
from kinference.errors import InputError
from kinference.execution import Program
from kinference.graph import FUSED, Graph, Node, Value
from kinference.loading import ModelFile
from kinference.text import signature
from kinference.text.binding import BoundStep
from kinference.text.cache import Cache, Lease
from kinference.text.decoder import Decoder, Move
from kinference.text.device import Array, Group, Projection, StepDevice, StepInputs
from kinference.text.logits import Logits
from kinference.text.packed import PackedEncoder
from kinference.text.step_graph import DoesNotQualifyError, StepGraph, derive, is_attention, token_axis


class _State(NamedTuple):
    own: Lease
    source: Lease


class RaggedDecoder(Decoder):
    """Raises DoesNotQualifyError for a model that has to run as exported.

    `tokens` restricts the search to those, which are distinct and rising. `programs` names what runs.
    """

    def __init__(
        self,
        device: StepDevice,
        decoder: ModelFile,
        encoder: ModelFile | None = None,
        tokens: np.ndarray | None = None,
        shortlist: bool = False,
    ) -> None:
        self._device = device
        if [info.name for info in decoder.outputs[:1]] != [signature.LOGITS]:
            raise DoesNotQualifyError(f"its first output is not {signature.LOGITS!r}")
        bound = BoundStep(derive(decoder), device)
        bound_encoder = encoder and BoundStep(derive(encoder), device)
        step = bound.graph
        if (step.source is None) != (encoder is None) or (bound_encoder and bound_encoder.source):
            raise DoesNotQualifyError("its encoder and decoder do not fit")
        logits = _float_logits(step)
        self.vocabulary_size: int = logits.shape[2]  # type: ignore[assignment, index]
        signature.check_subset(tokens, self.vocabulary_size)
        self._positions = bound.tabulate(causal=True)
        self._token_type, self._source_type = step.tokens.dtype, step.source.dtype if step.source else None
        self._source_operands = bound.source
        memory = device.narrow_cache, device.allocate
        self._cache = Cache([operand.heads_and_size for operand in bound.own], *memory)
        self._source_cache = Cache([operand.heads_and_size for operand in bound.source], *memory)
        self.programs: dict[str, Program] = {}
        head = _plain_head(bound.nodes, logits)
        self._bind_layers(bound, head, logits)
        self.project = self._projection(bound, head, tokens, shortlist)
        device.prepare_steps([self.programs["layers"], self.programs["last tokens"]])
        self._encoder = bound_encoder and PackedEncoder(bound_encoder, device)
        if self._encoder and step.source:
            outputs = [operand.value for operand in bound.source]
            self.programs["encoder"] = self._encoder.program
            self.programs["source keys"] = bound.bind(step.needed_for(outputs, [step.source], step.source_nodes))

    def _bind_layers(self, bound: BoundStep, head: Node | None, logits: Value) -> None:
        """Up to the head, if any. What follows the last attention runs for each beam's last token alone."""
        step, hidden = bound.graph, head.inputs[0] if head else logits
        assert hidden is not None
        cut = max(position for position, node in enumerate(bound.nodes) if is_attention(node)) + 1
        inputs = [step.tokens, bound.own_keys, bound.source_keys, *step.by_position]
        early = {*inputs, *(value for node in bound.nodes[:cut] for value in node.outputs)}
        read_late = [*(value for node in bound.nodes[cut:] for value in node.reads()), logits]
        carried = [value for value in dict.fromkeys(read_late) if value in early and token_axis(value) is not None]
        self._carried_axes = [token_axis(value) for value in carried]
        # Packing all of a step's weights at once lets each product prefetch the next one's.
        # What passes from part to part counts as an output, so it stays a plain array.
        self._device.factory.prepare(step.needed_for([*carried, hidden, logits], inputs, bound.nodes))
        self.programs["layers"] = Program(step.needed_for(carried, inputs, bound.nodes[:cut]), bound)
        self.programs["last tokens"] = Program(step.needed_for([hidden], carried, bound.nodes), bound)

    def _projection(
        self, bound: BoundStep, head: Node | None, tokens: np.ndarray | None, shortlist: bool
    ) -> Projection:
        device = self._device
        if head is not None:
            if projection := device.restricted(head, tokens, shortlist):
                return projection
            assert head.inputs[0] is not None
            self.programs["output projection"] = Program(Graph([head.inputs[0]], head.outputs, [head]), bound)
        program = self.programs.get("output projection")
        columns = None if tokens is None else device.upload(tokens)

        def project(hidden: Array) -> Logits:
            values = hidden if program is None else program.run([hidden])[0]
            return device.logits(values if columns is None else values.take(columns, axis=1), tokens)

        return project

    def begin(self, sources: Sequence[Sequence[int] | None]) -> list[_State]:
        states = [_State(self._cache.lease(), self._source_cache.lease()) for _ in sources]
        if not self._encoder or not sources:
            return states
        given = [source for source in sources if source is not None and len(source)]
        if len(given) < len(sources):
            raise InputError("an encoder needs at least one token")
        with np.errstate(all="ignore"), self._device.in_use():
            hidden = self._encoder.encode(given).astype(self._source_type, copy=False)
            operands = self.programs["source keys"].run([hidden, (0, hidden.shape[1])])
            for state, each in zip(states, given):
                state.source.table = self._source_cache.take(len(each))[None].copy()
            self._store_source([(state.source.table, len(each)) for state, each in zip(states, given)], operands)
        return states

    def _store_source(self, groups: list[Group], operands: list[Array]) -> None:
        sequences = self._device.sequences(groups)
        for pages, x, operand in zip(self._source_cache.pages, operands, self._source_operands):
            self._device.store(sequences, pages, x, operand.split)

    @np.errstate(all="ignore")
    def step(self, moves: Sequence[Move]) -> Logits:
        with self._device.in_use():
            packed = PackedStep(moves, self._cache.take, self._token_type, self._encoder is not None)
            self._positions.cover(packed.longest)
            version = self._cache.version, self._source_cache.version, self._positions.length
            return self.project(self._device.run_step(self._forward, packed, moves, version))

    def _forward(self, packed: PackedStep | StepInputs) -> Array:
        """[beams, width] for the projection."""
        own_keys, source_keys = (packed.own, self._cache.pages), (packed.source, self._source_cache.pages)
        inputs = [packed.tokens, own_keys, source_keys, *self._positions.rows(packed.positions), (packed.count, 0)]
        carried = self.programs["layers"].run(inputs)
        if packed.last_rows is not None:
            carried = [array.take(packed.last_rows, axis) for array, axis in zip(carried, self._carried_axes)]
        (hidden,) = self.programs["last tokens"].run([*carried, (packed.beams, 0)])
        return hidden[0]

    def truncate(self, state: _State, length: int) -> None:
        state.own.table = state.own.table[:1, :length].copy()

    def release(self, state: _State) -> None:
        self._cache.end(state.own)
        self._source_cache.end(state.source)


def _float_logits(step: StepGraph) -> Value:
    """The output or, if a model in half precision narrows it at the end, what it was before."""
    last = step.nodes[-1]
    narrowed = step.output.dtype != np.float32 and last.op == "Cast" and last.outputs == [step.output]
    logits = last.inputs[0] if narrowed else step.output
    if logits is None or logits.dtype != np.float32:
        raise DoesNotQualifyError("its logits are not floats")
    return logits


def _plain_head(nodes: list[Node], logits: Value) -> Node | None:
    """The product that makes the logits, unless more is fused into it."""
    heads = (node for node in nodes if (node.domain, node.op) == (FUSED, "Linear") and node.outputs == [logits])
    return next((node for node in heads if not node.attributes), None)
