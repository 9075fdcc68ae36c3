"""An encoder's step graph, run on the packed tokens of many sequences."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np

from kinference.text.binding import BoundStep
from kinference.text.device import Array, StepDevice


class PackedEncoder:
    def __init__(self, bound: BoundStep, device: StepDevice) -> None:
        step = bound.graph
        self._device, self._token_type = device, step.tokens.dtype
        self.positions = bound.tabulate(causal=False)
        inputs = [step.tokens, bound.own_keys, bound.firsts, *step.by_position]
        self._counts = any(bound.firsts in node.inputs for node in bound.nodes)
        self.program = bound.bind(step.needed_for([step.output], inputs, bound.nodes))

    def encode(self, sources: Sequence[Sequence[int]]) -> Array:
        """[1, all tokens, width]"""
        self.positions.cover(max(map(len, sources)))
        tokens = np.fromiter(chain.from_iterable(sources), self._token_type)[None]
        positions = np.concatenate([np.arange(len(source)) for source in sources])
        rows = self.positions.rows(self._device.upload(positions))
        keys = self._device.sequences([(None, len(source)) for source in sources]), None
        firsts = self._device.upload(np.arange(tokens.size) - positions) if self._counts else None
        return self.program.run([self._device.upload(tokens), keys, firsts, *rows, (tokens.size, 0)])[0]
