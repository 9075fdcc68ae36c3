"""The left operand of an integer product: rows of words, each followed by its blocks' scales."""

cimport numpy as cnp
from libc.stdint cimport int16_t, int32_t, uint8_t

from kinference.cpu.blocks cimport BLOCK, INT8, pieces, round_up
from kinference.cpu.buffers cimport borrow
from kinference.cpu.gemm cimport quantize_block
from kinference.cpu.movement cimport lowest_of
from kinference.cpu.runtime cimport parallel_for

cnp.import_array()

cdef enum:
    QUANTIZED_ROWS = 4  # by one task
    WIDENED_ROWS = 16


cdef struct Conversion:
    const Layout* layout
    Rows floats, words


cdef void quantize_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Conversion* job = <const Conversion*>data
    cdef Py_ssize_t at, row = index * QUANTIZED_ROWS
    cdef Rows x = job.floats
    x.count = min(x.count - row, QUANTIZED_ROWS)
    for at from 0 <= at < job.layout.depth by job.layout.block:
        x.data = job.floats.data + row * x.stride + at
        quantize_block(job.layout, &job.words, row, at, x)


cdef Py_ssize_t word_stride(const Layout* layout) noexcept nogil:
    """An odd number of cache lines, so that the rows of a tile use different sets. One word is for a sum."""
    cdef Py_ssize_t words = round_up(layout.depth, 64) // layout.per_step
    return round_up(words + pieces(layout.depth, layout.block) + 1, 16) | 16


cdef Rows rows_at(const float* start, const Layout* layout, Py_ssize_t count) noexcept nogil:
    cdef const float* scales = start + round_up(layout.depth, 64) // layout.per_step
    return Rows(start, count, word_stride(layout), scales, NULL, layout.kernels.byte_offset)


cdef Buffer new_rows(Rows* rows, const Layout* layout, Py_ssize_t count):
    cdef Buffer buffer = borrow(4 * count * word_stride(layout))
    rows[0] = rows_at(<const float*>buffer.data, layout, count)
    return buffer


cdef Buffer quantize_rows(Rows* rows, const Layout* layout, int threads):
    """Turn rows of floats into the left operand for this layout. They live as long as the result."""
    if layout.per_step == 1:
        return None
    cdef Conversion job
    job.layout, job.floats = layout, rows[0]
    cdef Buffer buffer = new_rows(&job.words, layout, rows.count)
    cdef double nanoseconds = rows.count * (20 + layout.depth * layout.per_step * 0.05)
    parallel_for(quantize_some, &job, pieces(rows.count, QUANTIZED_ROWS), threads, nanoseconds, 0)
    rows[0] = job.words
    return buffer


cdef uint8_t flip_for(const Layout* layout, int lowest) noexcept nogil:
    """What makes bytes with this lowest value unsigned or signed, as the tiles take them."""
    return -lowest ^ layout.kernels.byte_offset ^ 128


cdef Rows byte_rows(
    const float* start, const Layout* layout, Py_ssize_t count, Grid grid, bint summed
) noexcept nogil:
    """Rows for a model's own integers. Unless the grid's scale is `given`, their product is int32."""
    cdef Rows words = rows_at(start, layout, count)
    words.zero = grid.zero - grid.lowest + layout.kernels.byte_offset - 128
    words.sums = <int32_t*>words.scales + 1 if summed else NULL
    words.scales = words.scales if grid.given else NULL
    return words


cdef void fill_rows(
    const Layout* layout, const Rows* words, Py_ssize_t first, Py_ssize_t stop, const uint8_t* x, Py_ssize_t stride,
    Grid grid,
) noexcept nogil:
    """Fill some of `byte_rows` from rows of bytes. In int8 those may be the words themselves, if flipped already.

    What follows a row's last element meets zeros in the weights.
    """
    cdef Py_ssize_t row, k, depth = layout.depth
    cdef uint8_t unsigning = -grid.lowest
    cdef int total, zero = grid.zero + unsigning
    cdef void* out
    for row in range(first, stop):
        out = <void*>(words.data + row * words.stride)
        if layout.format != INT8:
            for k in range(depth):
                (<int16_t*>out)[k] = (x[k] ^ unsigning) - zero
        elif out != <void*>x:
            layout.kernels.copy_bytes(<uint8_t*>out, 0, x, 0, 1, depth, flip_for(layout, grid.lowest))
        if words.scales:
            (<float*>words.scales)[row * words.stride] = grid.scale
        if words.sums:
            total = -depth * zero
            for k from 0 <= k < depth by BLOCK:
                total += layout.kernels.sum_bytes(x + k, unsigning, min(depth - k, BLOCK))
            (<int32_t*>words.sums)[row * words.stride] = total
        x += stride


cdef struct Widening:
    const Layout* layout
    Rows words
    const uint8_t* x
    Grid grid


cdef void widen_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Widening* job = <const Widening*>data
    cdef Py_ssize_t row = index * WIDENED_ROWS, stop = min(row + WIDENED_ROWS, job.words.count)
    fill_rows(job.layout, &job.words, row, stop, job.x + row * job.layout.depth, job.layout.depth, job.grid)


cdef Buffer widen_bytes(
    Rows* rows, cnp.ndarray x, int zero, const float* scale, const Layout* layout, bint summed, int threads
):
    """Turn contiguous rows of int8 or uint8 into the left operand for a model's own integers.

    Without a scale the product is int32.
    """
    cdef Grid grid = Grid(scale[0] if scale else 0, zero, lowest_of(x), scale != NULL)
    cdef Widening job
    job.layout, job.x, job.grid = layout, <uint8_t*>x.data, grid
    cdef Buffer buffer = new_rows(rows, layout, cnp.PyArray_SIZE(x) // layout.depth)
    rows[0] = job.words = byte_rows(rows.data, layout, rows.count, grid, summed)
    cdef double nanoseconds = cnp.PyArray_SIZE(x) * (0.05 if summed else 0.03)
    parallel_for(widen_some, &job, pieces(rows.count, WIDENED_ROWS), threads, nanoseconds, 0)
    return buffer
