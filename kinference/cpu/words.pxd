cimport numpy as cnp
from libc.stdint cimport uint8_t

from kinference.cpu.blocks cimport Grid
from kinference.cpu.buffers cimport Buffer
from kinference.cpu.gemm cimport Rows
from kinference.cpu.layout cimport Layout

cdef Py_ssize_t word_stride(const Layout* layout) noexcept nogil
cdef Rows rows_at(const float* start, const Layout* layout, Py_ssize_t count) noexcept nogil
cdef Buffer new_rows(Rows* rows, const Layout* layout, Py_ssize_t count)
cdef Buffer quantize_rows(Rows* rows, const Layout* layout, int threads)
cdef uint8_t flip_for(const Layout* layout, int lowest) noexcept nogil
cdef Rows byte_rows(
    const float* start, const Layout* layout, Py_ssize_t count, Grid grid, bint summed
) noexcept nogil
cdef void fill_rows(
    const Layout* layout, const Rows* words, Py_ssize_t first, Py_ssize_t stop, const uint8_t* x, Py_ssize_t stride,
    Grid grid,
) noexcept nogil
cdef Buffer widen_bytes(
    Rows* rows, cnp.ndarray x, int zero, const float* scale, const Layout* layout, bint summed, int threads
)
