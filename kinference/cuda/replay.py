"""Capturing work as CUDA graphs, and replaying it.

A graph repeats its kernels with the very addresses and scalars that they had. So each graph has its own input
buffers and its own memory pool, and keeps alive whatever else the work has passed to `hold`. The graphs of
one cache share cuBLAS's workspace, so they run one after the other, whatever their streams.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from kinference.cuda import cublas, staging
from kinference.cuda.capturing import capturing
from kinference.cuda.runtime import cupy, on_stream, synchronize
from kinference.cuda.transfers import to_device

Result = TypeVar("Result")

MOST_GRAPHS = 16
MOST_BYTES = 2 << 30
_MOST_COUNTED = 1024
_CALLS_TO_CAPTURE = 2
_CALLS_TO_EVICT = 8  # or a round of more shapes than there is room for would capture on every other call

# How CuPy words a failure outside its pools, as in loading a kernel or instantiating a graph.
_SHORTAGES = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY")


def _allocate_for_good(blocks: list[Any], size: int) -> Any:
    """A pool that runs short frees its idle blocks, which the kernels captured so far would still use."""
    blocks.append(cupy().cuda.Memory(size))
    return cupy().cuda.MemoryPointer(blocks[-1], 0)


class _Replay:
    def __init__(self, inputs: Sequence[Any], threads: int) -> None:
        self._threads = threads
        self._blocks: list[Any] = []
        self._pool = cupy().cuda.MemoryPool(partial(_allocate_for_good, self._blocks))
        with cupy().cuda.using_allocator(self._pool.malloc):
            self._buffers = [cupy().empty(given.shape, given.dtype) for given in inputs]
        self._held: list[Any] = []
        self._graph: Any = None
        self._results: Any = None
        self.began = False  # whether the work has run plainly, and its capture has begun

    @property
    def nbytes(self) -> int:
        return sum(block.size for block in self._blocks)

    def capture(self, work: Callable[..., Any], inputs: Sequence[Any], stream: Any, workspace: Any) -> None:
        self._held.append(work)  # and with it the weights
        self._fill(inputs)
        synchronize()
        with on_stream(stream):
            try:
                work(*self._buffers)  # compiles kernels, and fills the caches of this stream
            finally:
                stream.synchronize()
            self.began = True
            with capturing(self._held, workspace), cupy().cuda.using_allocator(self._pool.malloc):
                stream.begin_capture()
                try:
                    self._results = work(*self._buffers)
                finally:
                    self._graph = stream.end_capture()

    def launch(self, inputs: Sequence[Any], stream: Any) -> Any:
        self._fill(inputs)
        self._graph.launch(stream)
        return self._results

    def _fill(self, inputs: Sequence[Any]) -> None:
        for buffer, given in zip(self._buffers, inputs):
            if not given.size:
                continue
            if isinstance(given, np.ndarray):
                staging.upload(buffer, given, self._threads)
            else:
                buffer[...] = given


class ReplayCache:
    """The most recently used graphs of one GPU. Threads may share it."""

    def __init__(self, most_graphs: int = MOST_GRAPHS, most_bytes: int = MOST_BYTES, threads: int = 1) -> None:
        self._threads = threads  # for large uploads
        self._most_graphs, self._most_bytes = most_graphs, most_bytes
        self._replays: dict[Hashable, _Replay] = {}  # the most recently used last
        self._calls: dict[Hashable, float] = {}
        self._stream: Any = None
        self._workspace: Any = None
        self._last_use: Any = None
        self._lock = threading.Lock()
        self.failures: dict[Hashable, str] = {}  # why a kind of work is no longer captured

    def __len__(self) -> int:
        return len(self._replays)

    def run(
        self,
        kind: Hashable,
        work: Callable[..., Any],
        inputs: Sequence[Any],
        take: Callable[[Any], Result],
        variant: Hashable = (),
    ) -> Result:
        """`take(work(*inputs))` on the current stream, where `inputs` are NumPy or CuPy arrays.

        `work` gets them on the device. Its launches must follow from `kind`, `variant` and the inputs' shapes and
        types alone, and running it twice must do no harm. `take` must copy what it wants of the results, which the
        next replay overwrites. If a capture fails, that `kind` is never captured again.
        """
        # A thread that finds the graphs in use does not wait for them.
        if kind not in self.failures and self._lock.acquire(blocking=False):
            try:
                key = kind, variant, *[(given.shape, given.dtype) for given in inputs]
                replay = self._replays.pop(key, None) or self._capture_if_due(key, kind, work, inputs)
                if replay is not None:
                    self._replays[key] = replay
                    return self._replay(replay, inputs, take)
            finally:
                self._lock.release()
        return take(work(*[to_device(given, self._threads) for given in inputs]))

    def _replay(self, replay: _Replay, inputs: Sequence[Any], take: Callable[[Any], Result]) -> Result:
        stream = cupy().cuda.get_current_stream()
        if self._last_use is not None:
            stream.wait_event(self._last_use)
        try:
            return take(replay.launch(inputs, stream))
        finally:
            self._last_use = stream.record()

    def clear(self) -> bool:
        """Give back the graphs' memory, and say whether there were any."""
        with self._lock:
            if self._last_use is not None:
                self._last_use.synchronize()  # before the workspace goes to other work
            dropped, self._replays, self._workspace = self._replays, {}, None
            self._calls.clear()
        return bool(dropped)

    def _capture_if_due(
        self, key: Hashable, kind: Hashable, work: Callable[..., Any], inputs: Sequence[Any]
    ) -> _Replay | None:
        calls = self._calls[key] = self._calls.pop(key, 0) + 1
        if len(self._calls) > _MOST_COUNTED:
            del self._calls[next(iter(self._calls))]
        is_full = len(self._replays) >= self._most_graphs or 2 * self._bytes() > self._most_bytes
        if calls < (_CALLS_TO_EVICT if is_full else _CALLS_TO_CAPTURE):
            return None
        if self._stream is None:
            self._stream = cupy().cuda.Stream(non_blocking=True)
        replay = None
        try:
            if self._workspace is None:
                self._workspace = cublas.new_workspace()
            replay = _Replay(inputs, self._threads)
            replay.capture(work, inputs, self._stream, self._workspace)
        except Exception as error:  # if the work itself is at fault, running it plainly says so
            if replay is not None and replay.began and not ran_out_of_memory(error):
                self.failures[kind] = str(error)
                self._stream = None
            self._calls[key] = -np.inf
            return None
        size = replay.nbytes
        if size > self._most_bytes:
            self._calls[key] = -np.inf
            return None
        del self._calls[key]
        while self._replays and (len(self) >= self._most_graphs or self._bytes() + size > self._most_bytes):
            del self._replays[next(iter(self._replays))]
        return replay

    def _bytes(self) -> int:
        return sum(replay.nbytes for replay in self._replays.values())


def ran_out_of_memory(error: BaseException | None) -> bool:
    """Whether an allocation on the GPU failed, which the executor reports as the cause of a node's failure."""
    while error is not None and not isinstance(error, MemoryError):
        if isinstance(error, RuntimeError) and str(error).startswith(_SHORTAGES):
            return True
        error = error.__cause__
    return error is not None and not type(error).__module__.startswith("numpy")
