"""Pools that hand freed memory out again, as CuPy's do, so that a graph which outlives its arrays goes wrong."""

import contextlib
import ctypes
import weakref

import numpy as np

from .state import CUDARuntimeError, state

_UNIT = 512


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


class Memory:
    """What cudaMalloc gives. It is freed when the last reference to it dies."""

    thread = None

    def __init__(self, size):
        if state.held + size > state.memory_limit:
            raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
        padded = np.empty(size + _UNIT, np.uint8)
        self.bytes = padded[-padded.ctypes.data % _UNIT :][:size]
        self.ptr, self.size, self.device_id = self.bytes.ctypes.data, size, state.thread.device
        self.thread = state.thread
        state.held += size

    def __del__(self):
        if self.thread is state.thread:  # else it is of an earlier test's device
            state.held -= self.size


class _Memory:
    """A chunk on loan. It goes back to its pool when the last array on it dies."""

    def __init__(self, chunk, pool, free):
        self._chunk, self._pool, self._free = chunk, weakref.ref(pool), free
        self.ptr, self.size, self.device_id = chunk.ptr, chunk.size, chunk.device_id

    def __del__(self):
        if (pool := self._pool()) is not None:
            pool._used -= self.size
            self._free.append(self._chunk)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __int__(self):
        return self.ptr


class MemoryPool:
    def __init__(self, allocator=None):
        self._allocator = allocator or (lambda size: MemoryPointer(Memory(size), 0))
        self._free, self._used, self._limit = {}, 0, 0

    def malloc(self, size):
        size = max(-(-size // _UNIT), 1) * _UNIT
        free = self._free.setdefault((state.thread.device, getattr(state.thread.stream, "ptr", 0), size), [])
        try:
            chunk = free.pop()
        except IndexError:
            if not self._fits(size):
                self.free_all_blocks()
            if not self._fits(size):
                raise OutOfMemoryError(size, self.total_bytes(), self._limit) from None
            chunk = self._allocator(size).mem
        self._used += size
        if state.recording is None:
            chunk.bytes.fill(0xFF)  # NaN, or -1
        else:
            state.recording._blocks.append(weakref.ref(chunk))
        return MemoryPointer(_Memory(chunk, self, free), 0)

    def _fits(self, size):
        return state.held + size <= state.memory_limit and not 0 < self._limit < self.total_bytes() + size

    def free_all_blocks(self, stream=None):
        for free in list(self._free.values()):
            free.clear()

    __del__ = free_all_blocks

    def used_bytes(self):
        return self._used

    def free_bytes(self):
        return sum(size * len(free) for (_, _, size), free in list(self._free.items()))

    def total_bytes(self):
        return self._used + self.free_bytes()

    def set_limit(self, size=None, fraction=None):
        self._limit = int(fraction * state.memory_limit) if fraction else size or 0

    def get_limit(self):
        return self._limit


def alloc(size):
    return (state.thread.allocator or state.pool.malloc)(size)


def alloc_pinned_memory(size):
    """A buffer that may be larger than asked, and is spoiled and used again once its last reference dies."""
    idle, size = state.idle_pinned, 1 << (max(size, _UNIT) - 1).bit_length()
    try:
        block = idle.pop()
    except IndexError:
        block = None
    if block is None or block.size != size:
        block = np.empty(size, np.uint8)
        state.pinned.append(block)
    loan = (ctypes.c_byte * size).from_buffer(block)
    weakref.finalize(loan, lambda: (block.fill(0xFF), idle.append(block)))
    return loan


def is_pinned(array):
    return any(np.may_share_memory(array, block) for block in state.pinned)


def unowned(array):
    """The same pinned memory, without keeping it on loan."""
    block = next(block for block in state.pinned if np.may_share_memory(array, block))
    return np.ndarray(array.shape, array.dtype, block, array.ctypes.data - block.ctypes.data, array.strides)


@contextlib.contextmanager
def using_allocator(allocator=None):
    previous, state.thread.allocator = state.thread.allocator, allocator
    try:
        yield
    finally:
        state.thread.allocator = previous
