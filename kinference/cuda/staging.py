"""Large transfers, which pass through pinned memory a piece at a time.

The driver would stage them too, but on one thread and into fresh pages. Results are never pinned themselves: such
memory is scarce, and a forked child cannot rely on it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from kinference.cpu.buffers import pooled_array
from kinference.cpu.movement import copy_bytes
from kinference.cuda.runtime import cupy, synchronize

LEAST_BYTES = 1 << 18  # the driver is as quick below this
PIECE_BYTES = 2 << 20
_IN_FLIGHT = 8


def upload(target: Any, array: np.ndarray, threads: int) -> None:
    """Fill a contiguous device array of the same shape and type. The caller may change `array` afterwards."""
    if array.nbytes < LEAST_BYTES or not array.flags.c_contiguous:
        target.set(np.asarray(array, order="C"))
        return
    stream = cupy().cuda.get_current_stream()
    flying: deque[tuple[np.ndarray, Any]] = deque()
    try:
        for there, here in _pieces(target, array):
            if len(flying) == _IN_FLIGHT:
                flying[0][1].synchronize()
                flying.popleft()
            pinned = _pinned(here.size)
            copy_bytes(pinned, here, threads)
            there.set(pinned, stream)
            flying.append((pinned, stream.record()))
    finally:
        synchronize()  # before the pieces return to their pool


def download(source: Any, threads: int) -> np.ndarray:
    """A contiguous copy that shares memory with nothing."""
    if source.nbytes < LEAST_BYTES:
        return source.get()
    array = pooled_array(source.nbytes).view(source.dtype).reshape(source.shape)
    stream = cupy().cuda.get_current_stream()
    flying: deque[tuple[np.ndarray, np.ndarray, Any]] = deque()

    def land() -> None:
        here, pinned, arrival = flying[0]
        arrival.synchronize()
        copy_bytes(here, pinned, threads)
        flying.popleft()

    try:
        for there, here in _pieces(cupy().ascontiguousarray(source), array):
            if len(flying) == _IN_FLIGHT:
                land()
            flying.append((here, there.get(out=_pinned(here.size), blocking=False), stream.record()))
        while flying:
            land()
    except BaseException:
        synchronize()
        raise
    return array


def _pieces(there: Any, here: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    there, here = (x.reshape(-1).view(np.uint8) for x in (there, here))
    for start in range(0, here.size, PIECE_BYTES):
        yield there[start : start + PIECE_BYTES], here[start : start + PIECE_BYTES]


def _pinned(size: int) -> np.ndarray:
    return np.frombuffer(cupy().cuda.alloc_pinned_memory(size), np.uint8, size)
