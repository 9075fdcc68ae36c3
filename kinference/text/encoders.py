"""The two ways to get a vector for each token of many sequences. Neither pads."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kinference.engine import CPUEngine, InferenceEngine
from kinference.errors import ModelError, UnsupportedError
from kinference.loading import read_model
from kinference.text import signature
from kinference.text.device import StepDevice
from kinference.text.opening import step_device

if TYPE_CHECKING:
    from kinference.text.step_graph import StepGraph

Tokens = Sequence[int]

_BATCHES_A_THREAD = 4  # with fewer, some threads would be idle for long at the end
_BY_WHOLE_TENSOR = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}

_growing = threading.Lock()  # for any encoder's position tables, which grow a few times in its life


def _unlock() -> None:
    """A forked child lacks the thread that held the lock. The tables are sound: their length is set last."""
    global _growing
    _growing = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)


class Encoder(ABC):
    """Computes the model's first output, which is `output`."""

    output: str
    fallback_reason: str | None = None
    mixes_rows = False

    @abstractmethod
    def run(self, sequences: Sequence[Tokens]) -> np.ndarray:
        """[all tokens, width] in float32, for one of the `batches`."""

    @abstractmethod
    def batches(self, lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
        """Which sequences run together, by their places. The longest come first."""

    def run_all(self, batches: Sequence[Sequence[Tokens]]) -> Iterator[np.ndarray]:
        """What `run` gives for each, in order."""
        return map(self.run, batches)


def open_encoder(engine: InferenceEngine, source: str | Path) -> Encoder:
    device = step_device(engine)
    if device is None:
        return _Exported(engine, source, "this device has no ragged attention")
    from kinference.text.step_graph import DoesNotQualifyError, derive

    try:
        with read_model(source) as file, device.in_use():
            step, output = derive(file, in_one_step=True), file.outputs[0].name
            if step.source is not None:
                raise DoesNotQualifyError("it reads another encoder's output")
            if isinstance(engine, CPUEngine):
                return _PackedOnCPU(device, step, output, engine.thread_count)
            return _Packed(device, step, output)
    except DoesNotQualifyError as error:
        reason = str(error)
    return _Exported(engine, source, reason)


class _Packed(Encoder):
    def __init__(self, device: StepDevice, step: StepGraph, output: str) -> None:
        from kinference.text.binding import BoundStep
        from kinference.text.packed import PackedEncoder

        self.output, self._device = output, device
        self._encoder = PackedEncoder(BoundStep(step, device), device)

    @np.errstate(all="ignore")
    def run(self, sequences: Sequence[Tokens]) -> np.ndarray:
        positions, longest = self._encoder.positions, max(map(len, sequences))
        with self._device.in_use():
            if longest > positions.length:
                with _growing:
                    positions.cover(longest)
            rows = self._encoder.encode(sequences)[0]
            return np.asarray(rows if isinstance(rows, np.ndarray) else rows.get(), np.float32)

    def batches(self, lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
        return _filled(_longest_first(lengths), lengths, most_tokens)


class _PackedOnCPU(_Packed):
    """Of many batches, each thread takes whole ones: its rows stay in its own cache, and it waits for no other."""

    def __init__(self, device: Any, step: StepGraph, output: str, thread_count: Callable[[], int]) -> None:
        super().__init__(device, step, output)
        factory = copy(device.factory)  # on the same weights
        factory.threads = 1
        self._on_one_thread, self._thread_count = _Packed(type(device)(factory), step, output), thread_count

    def run_all(self, batches: Sequence[Sequence[Tokens]]) -> Iterator[np.ndarray]:
        threads = self._thread_count()
        if threads == 1 or len(batches) < _BATCHES_A_THREAD * threads:
            yield from super().run_all(batches)
            return
        pool, started = ThreadPoolExecutor(threads), deque[Future[np.ndarray]]()
        try:
            for batch in batches:
                started.append(pool.submit(self._on_one_thread.run, batch))
                if len(started) > _BATCHES_A_THREAD * threads:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


class _Exported(Encoder):
    """A batch holds sequences of one length."""

    def __init__(self, engine: InferenceEngine, source: str | Path, reason: str) -> None:
        self.fallback_reason = reason
        self._model = model = engine.load_model(source)
        known = (signature.TOKENS, signature.MASK, signature.POSITIONS, signature.TOKEN_TYPES)
        self._inputs = [info for info in model.inputs if info.name in known or not info.optional]
        if all(info.name != signature.TOKENS for info in self._inputs) or not model.outputs:
            raise UnsupportedError(f"cannot encode text with a model without the input {signature.TOKENS!r}")
        for info in self._inputs:
            if info.name not in known:
                raise UnsupportedError(f"cannot encode text with a model that has the input {info.name!r}")
            if info.shape and isinstance(info.shape[-1], int) and info.shape[-1] > 0:
                raise UnsupportedError(f"the input {info.name!r} has a fixed length; export it with a free one")
        self.output = model.outputs[0].name
        self.mixes_rows = any(name.rpartition(".")[2] in _BY_WHOLE_TENSOR for name in model.operator_counts)
        self._runs_alone = self.mixes_rows or any(info.shape and info.shape[0] == 1 for info in self._inputs)

    def run(self, sequences: Sequence[Tokens]) -> np.ndarray:
        tokens = np.array(sequences, np.int64)
        arrays = {
            signature.TOKENS: tokens,
            signature.MASK: np.ones_like(tokens),
            signature.POSITIONS: np.indices(tokens.shape)[1],
            signature.TOKEN_TYPES: np.zeros_like(tokens),
        }
        feed = {info.name: arrays[info.name].astype(info.dtype or np.int64, copy=False) for info in self._inputs}
        rows = self._model.predict(feed, [self.output])[self.output]
        if not isinstance(rows, np.ndarray) or rows.shape[:-1] != tokens.shape or rows.dtype.kind != "f":
            raise ModelError(f"the model's first output, {self.output!r}, is not a vector for each token")
        return rows.reshape(tokens.size, -1).astype(np.float32, copy=False)

    def batches(self, lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
        for _, alike in groupby(_longest_first(lengths), lengths.__getitem__):
            yield from _filled(list(alike), lengths, 0 if self._runs_alone else most_tokens)


def _longest_first(lengths: Sequence[int]) -> list[int]:
    return sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)


def _filled(places: list[int], lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
    batch: list[int] = []
    count = 0
    for place in places:
        if batch and count + lengths[place] > most_tokens:
            yield batch
            batch, count = [], 0
        batch.append(place)
        count += lengths[place]
    if batch:
        yield batch
