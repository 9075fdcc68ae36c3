"""The GPU's parts of the ragged decoder."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any
from weakref import proxy

import numpy as np

from kinference.cpu.steps import PackedStep
from kinference.cuda import ragged
from kinference.cuda.capturable import is_capturable
from kinference.cuda.factory import CUDAOperatorFactory
from kinference.cuda.index_checks import FeedChecks
from kinference.cuda.replay import ReplayCache, ran_out_of_memory
from kinference.cuda.runtime import check_process, on_gpu, synchronize
from kinference.cuda.transfers import to_device
from kinference.errors import ExecutionError
from kinference.execution import OperatorFactory, Program
from kinference.execution.executor import OBSERVER
from kinference.text.cuda_logits import CUDALogits, Demand
from kinference.text.decoder import Move
from kinference.text.device import Array, Attend, Group, StepDevice, StepInputs
from kinference.text.logits import Logits

_ALIGNMENT = 16
_LEAST_BYTES = 1 << 14  # of a step's inputs
_MOST_GRAPHS = 64  # a batch that drains goes through a number of beams for each request


class CUDAStepDevice(StepDevice):
    """The cache is always in float32, and a shortlist is the whole vocabulary."""

    factory: CUDAOperatorFactory

    def __init__(self, factory: CUDAOperatorFactory) -> None:
        self.factory, self.host_factory = factory, OperatorFactory()
        self._xp: Any = factory.xp
        self.store = partial(ragged.store, self._xp)
        self._process = os.getpid()
        self._demand = Demand()
        self._replays = ReplayCache(most_graphs=_MOST_GRAPHS)
        self._capturable = False
        self._version: Hashable = None

    def prepare_steps(self, programs: Sequence[Program]) -> None:
        self._capturable = all(map(is_capturable, programs))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        check_process(self._process)
        number = self.factory.device_number
        with on_gpu(number):
            try:
                yield
            except Exception as error:
                if not ran_out_of_memory(error):
                    raise
                self._replays.clear()
                raise ExecutionError(f"cuda:{number} is out of memory: {error}") from None

    def allocate(self, words: int, word: type[np.generic]) -> Array:
        return self._xp.empty(words, word)

    def upload(self, array: np.ndarray) -> Array:
        uploaded = to_device(array)
        synchronize()  # a later step may run on another stream
        return uploaded

    def sequences(self, groups: Sequence[Group]) -> ragged.Sequences:
        queries, slots = ragged.describe(groups)
        return ragged.Sequences(to_device(queries), to_device(np.concatenate(slots)) if slots else None)

    def attention(self, attributes: dict[str, Any]) -> Attend:
        attend = ragged.RaggedAttention(self._xp, **attributes)

        def run(*arguments: Any) -> Array:
            result = attend(*arguments)
            if OBSERVER.get() is not None:  # a profile gives each operator the time of its own kernels
                synchronize()
            return result

        return run

    def run_step(
        self, forward: Callable[[Any], Array], packed: PackedStep, moves: Sequence[Move], version: Hashable
    ) -> Array:
        parts, slots = _inputs_of(packed, moves)
        joined, starts = _joined([*parts, slots])
        run = proxy(forward)  # A graph keeps its work, and must not keep the decoder that owns it.

        def work(inputs: Array) -> tuple[Array, FeedChecks]:
            tokens, positions, last_rows, own, source = map(partial(_part_of, inputs), parts, starts)
            slots = inputs[starts[-1] :].view(np.int32)
            keys = ragged.Sequences(own, slots), None if source is None else ragged.Sequences(source, slots)
            checks = FeedChecks([tokens])
            with checks.collecting():
                return run(StepInputs(tokens, positions, last_rows, *keys, packed.count, packed.beams)), checks

        def take(outcome: tuple[Array, FeedChecks]) -> Array:
            hidden, checks = outcome
            try:
                checks.verify_for([packed.tokens])
            except IndexError as error:
                raise ExecutionError(f"a token is out of range for one of the model's tables: {error}") from error
            return hidden.copy()

        if version != self._version:
            self._replays.clear()
            self._version = version
        if self._capturable and packed.count == packed.beams and OBSERVER.get() is None:
            return self._replays.run("step", work, [joined], take, packed.beams)
        return take(work(to_device(joined)))

    def logits(self, values: Array, tokens: np.ndarray | None) -> Logits:
        return CUDALogits(self._xp, self._xp.ascontiguousarray(values), tokens, self._demand)


def _inputs_of(packed: PackedStep, moves: Sequence[Move]) -> tuple[list[np.ndarray | None], np.ndarray]:
    """The arrays whose sizes follow from the numbers of tokens and beams, and the slots of both caches."""
    own, slots = ragged.describe([(move.state.own.table, len(move.tokens[0])) for move in moves])
    source = None
    if packed.source is not None:
        groups = [(move.state.source.table, len(move.tokens) * len(move.tokens[0])) for move in moves]
        source, source_slots = ragged.describe(groups, sum(map(len, slots)))
        slots += source_slots
    return [packed.tokens, packed.positions, packed.last_rows, own, source], np.concatenate(slots)


def _joined(parts: Sequence[np.ndarray | None]) -> tuple[np.ndarray, list[int]]:
    """Their bytes and where each starts. Padding to a power of two lets one graph serve many lengths."""
    pieces = [b"" if part is None else part.tobytes() for part in parts]
    pieces = [piece + bytes(-len(piece) % _ALIGNMENT) for piece in pieces]
    *starts, size = accumulate(map(len, pieces), initial=0)
    padding = bytes(max(_LEAST_BYTES, 1 << size.bit_length()) - size)
    return np.frombuffer(bytearray().join([*pieces, padding]), np.uint8), starts


def _part_of(joined: Array, like: np.ndarray | None, start: int) -> Array | None:
    return None if like is None else joined[start : start + like.nbytes].view(like.dtype).reshape(like.shape)
