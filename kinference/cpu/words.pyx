"""The left operand of an integer product: rows of words, each followed by its blocks' scales."""

from kinference.cpu.blocks cimport INT8, Quantizing, pieces, round_up
from kinference.cpu.buffers cimport borrow
from kinference.cpu.runtime cimport parallel_for

cdef enum:
    QUANTIZED_ROWS = 4  # by one task


cdef struct Conversion:
    const Layout* layout
    Rows floats, words


cdef void quantize_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Conversion* job = <const Conversion*>data
    cdef const Layout* layout = job.layout
    cdef Py_ssize_t at, row = index * QUANTIZED_ROWS, stride = job.words.stride
    cdef Quantizing blocks = Quantizing(
        <float*>job.words.data + row * stride, <float*>job.words.scales + row * stride,
        job.floats.data + row * job.floats.stride, stride, stride, job.floats.stride,
        min(job.floats.count - row, QUANTIZED_ROWS), 0, job.words.zero,
    )
    for at from 0 <= at < layout.depth by layout.block:
        blocks.count = min(layout.block, layout.depth - at)
        (layout.kernels.quantize_int8 if layout.format == INT8 else layout.kernels.quantize_int16)(&blocks)
        blocks.words += layout.block // layout.per_step
        blocks.x += layout.block
        blocks.scales += 1


cdef Buffer quantize_rows(Rows* rows, const Layout* layout, int threads):
    """Turn rows of floats into the left operand for this layout. They live as long as the result."""
    if layout.per_step == 1:
        return None
    cdef Py_ssize_t words = round_up(layout.depth, 64) // layout.per_step
    # An odd number of cache lines, so that the rows of a tile use different sets.
    cdef Py_ssize_t stride = round_up(words + pieces(layout.depth, layout.block), 16) | 16
    cdef Buffer buffer = borrow(4 * rows.count * stride)
    cdef const float* start = <const float*>buffer.data
    cdef Conversion job = Conversion(
        layout, rows[0], Rows(start, rows.count, stride, start + words, NULL, layout.kernels.byte_offset)
    )
    cdef double nanoseconds = rows.count * (20 + layout.depth * layout.per_step * 0.05)
    parallel_for(quantize_some, &job, pieces(rows.count, QUANTIZED_ROWS), threads, nanoseconds, 0)
    rows[0] = job.words
    return buffer
