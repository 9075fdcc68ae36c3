"""QuantizeLinear, its dynamic form and DequantizeLinear, between float32 and bytes, with one scale a tensor."""

cimport numpy as cnp
from libc.math cimport INFINITY, rintf
from libc.stdint cimport uint8_t

from kinference.cpu.blocks cimport BLOCK, pieces
from kinference.cpu.buffers cimport Buffer, borrow, new_array, new_floats
from kinference.cpu.movement cimport dense, floats, lowest_of, new_like
from kinference.cpu.runtime cimport active_kernels, parallel_for

cnp.import_array()

cdef enum:
    TASK_ELEMENTS = 16 * BLOCK

cdef cnp.dtype UINT8 = cnp.PyArray_DescrFromType(cnp.NPY_UINT8)
cdef cnp.dtype FLOATS = cnp.PyArray_DescrFromType(cnp.NPY_FLOAT32)


cdef struct Job:
    float* floats
    uint8_t* integers
    float* ranges  # two for each task
    Py_ssize_t count
    float scale
    int zero, lowest


cdef void find_range(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef float limits[2]
    cdef Py_ssize_t at
    limits[0] = limits[1] = 0
    for at from index * TASK_ELEMENTS <= at < min((index + 1) * TASK_ELEMENTS, job.count) by BLOCK:
        active_kernels().extend_range(limits, job.floats + at, min(job.count - at, BLOCK))
    job.ranges[2 * index], job.ranges[2 * index + 1] = limits[0], limits[1]


cdef void round_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Py_ssize_t at
    for at from index * TASK_ELEMENTS <= at < min((index + 1) * TASK_ELEMENTS, job.count) by BLOCK:
        active_kernels().round_to_bytes(
            job.integers + at, job.floats + at, job.scale, job.zero, job.lowest, min(job.count - at, BLOCK)
        )


cdef void scale_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Py_ssize_t at
    for at from index * TASK_ELEMENTS <= at < min((index + 1) * TASK_ELEMENTS, job.count) by BLOCK:
        active_kernels().scale_bytes(
            job.floats + at, job.integers + at, job.scale, job.zero, job.lowest, min(job.count - at, BLOCK)
        )


cdef cnp.ndarray rounded(cnp.ndarray x, float scale, int zero, cnp.dtype dtype, int threads):
    cdef cnp.ndarray out = new_like(x, dtype)
    cdef Job job = Job(<float*>x.data, <uint8_t*>out.data, NULL, cnp.PyArray_SIZE(x), scale, zero, lowest_of(out))
    parallel_for(round_some, &job, pieces(job.count, TASK_ELEMENTS), threads, 0.1 * job.count, 0)
    return out


def quantize(int threads, x, scale, cnp.ndarray zero not None):
    return rounded(dense(floats(x), threads), scale.item(), zero.item(), zero.descr, threads)


def quantize_dynamically(fallback, int threads, values):
    """A range that is empty or not finite goes to `fallback`."""
    cdef cnp.ndarray x = dense(floats(values), threads)
    cdef Py_ssize_t i, tasks = pieces(cnp.PyArray_SIZE(x), TASK_ELEMENTS)
    cdef Buffer ranges = borrow(8 * tasks + 8)
    cdef Job job = Job(<float*>x.data, NULL, <float*>ranges.data, cnp.PyArray_SIZE(x), 0, 0, 0)
    parallel_for(find_range, &job, tasks, threads, 0.1 * job.count, 0)
    cdef float low = 0, high = 0
    for i in range(tasks):
        low, high = min(low, job.ranges[2 * i]), max(high, job.ranges[2 * i + 1])
    cdef float step = (high - low) / <float>255
    if not 0 < step < INFINITY:
        return fallback(x)
    cdef cnp.ndarray scale = new_floats(0, NULL), zero = new_array(0, NULL, UINT8)
    (<float*>scale.data)[0] = step
    (<uint8_t*>zero.data)[0] = <uint8_t>min(rintf(-low / step), 255)
    return rounded(x, step, (<uint8_t*>zero.data)[0], UINT8, threads), scale, zero


def dequantize(int threads, integers, scale, zero=None):
    cdef cnp.ndarray x = dense(integers, threads), out = new_like(x, FLOATS)
    cdef Job job = Job(
        <float*>out.data, <uint8_t*>x.data, NULL, cnp.PyArray_SIZE(x),
        scale.item(), 0 if zero is None else zero.item(), lowest_of(x),
    )
    parallel_for(scale_some, &job, pieces(job.count, TASK_ELEMENTS), threads, 0.1 * job.count, 0)
    return out
