"""What this machine can do at best: the yardsticks of the benchmarks."""

cimport numpy as cnp

from kinference.cpu.blocks cimport BLOCK
from kinference.cpu.layout cimport format_number, integer_format
from kinference.cpu.runtime cimport active_kernels, parallel_for

from time import perf_counter

from kinference.cpu.buffers import lasting_bytes

cnp.import_array()

cdef enum:
    ROUNDS = 1 << 20
    STREAMS = 4
    STREAM_FLOATS = 1 << 20
    MEMORY_BYTES = 1 << 29  # beyond any cache
    TRIES = 7


cdef void spin(const void* job, Py_ssize_t index, char* scratch) noexcept nogil:
    active_kernels().spin((<const int*>job)[0], ROUNDS)


cdef void read(const void* job, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const float* start = <const float*>job + index * STREAMS * STREAM_FLOATS
    cdef float sums[STREAMS]
    cdef Py_ssize_t at
    for at from 0 <= at < STREAM_FLOATS by BLOCK:
        active_kernels().dots(sums, start, start + at, STREAM_FLOATS, STREAMS, BLOCK, False)


def peak_gflops(int threads, precision="float32"):
    """The rate of multiply-adds on registers, counted as two operations each."""
    cdef int format = integer_format(active_kernels(), format_number(precision), 4096, 4096)
    best = float("inf")
    for _ in range(TRIES):
        start = perf_counter()
        parallel_for(spin, &format, 8 * threads, threads, 1e9, 0)
        best = min(best, perf_counter() - start)
    return 8 * threads * active_kernels().spin(format, ROUNDS) / best / 1e9


def memory_gigabytes_per_second(int threads):
    """The rate of reading from main memory."""
    cdef cnp.ndarray memory = lasting_bytes(MEMORY_BYTES)
    memory.fill(0)
    best = float("inf")
    for _ in range(TRIES):
        start = perf_counter()
        parallel_for(read, memory.data, MEMORY_BYTES // (4 * STREAMS * STREAM_FLOATS), threads, 1e9, 0)
        best = min(best, perf_counter() - start)
    return MEMORY_BYTES / best / 1e9
