# The C kernels (see csrc/kernels.h and csrc/system.h), and how a row is cut into blocks.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t


cdef extern from "kernels.h" nogil:
    enum:
        BLOCK "KI_BLOCK"
        MOST_INSTRUCTION_SETS "KI_MOST_INSTRUCTION_SETS"

    ctypedef struct Tile "ki_tile":
        const float* a
        const float* b
        float* c
        ptrdiff_t a_stride, b_stride, c_stride
        int rows, columns, depth
        const float* bias
        int accumulate
        const char* prefetch
        ptrdiff_t prefetch_step

    ctypedef struct Block "ki_block":
        float* data
        ptrdiff_t stride
        int step

    ctypedef void (*Apply "ki_apply")(const Block*, const Block*, const Block*, int, int) noexcept nogil

    ctypedef struct Operation "ki_operation":
        const char* name
        Apply apply

    ctypedef struct Kernels "ki_kernels":
        int lanes, tile_rows, tile_columns
        void (*multiply)(const Tile*) noexcept nogil
        void (*dots)(float*, const float*, const float*, ptrdiff_t, int, int, int) noexcept nogil
        void (*copy)(float*, ptrdiff_t, const float*, ptrdiff_t, int, int) noexcept nogil
        void (*transpose)(float*, ptrdiff_t, const float*, ptrdiff_t, int, int) noexcept nogil
        const Operation* operations
        float (*sum)(const float*, int) noexcept nogil
        float (*sum_squares)(const float*, float, int) noexcept nogil
        void (*normalize)(float*, const float*, float, float, const float*, const float*, int) noexcept nogil
        float (*scale_peak)(float*, const float*, float, const float*, int) noexcept nogil
        float (*exp_sum)(float*, const float*, float, int) noexcept nogil
        void (*extend_range)(float*, const float*, int) noexcept nogil
        double (*spin)(int64_t) noexcept nogil

    ctypedef struct InstructionSet "ki_instruction_set":
        const char* name
        const Kernels* kernels

    int ki_instruction_sets(InstructionSet*)


cdef extern from "system.h" nogil:
    void* ki_allocate(size_t)
    void ki_release(void*, size_t)
    unsigned ki_flush_denormals()
    void ki_restore_float_mode(unsigned)


cdef extern from * nogil:
    """
    #define prefetch_line(address) __builtin_prefetch(address, 0, 2)
    """
    void prefetch_line(const void* address)


cdef inline void prefetch_rows(const float* data, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Start fetching short rows a stride apart, which the hardware does not foresee."""
    cdef Py_ssize_t row, column
    for row in range(rows):
        for column from 0 <= column < columns by 16:
            prefetch_line(data + row * stride + column)


cdef inline Py_ssize_t pieces(Py_ssize_t total, Py_ssize_t piece) noexcept nogil:
    return (total + piece - 1) // piece


cdef inline Py_ssize_t round_up(Py_ssize_t total, Py_ssize_t unit) noexcept nogil:
    return pieces(total, unit) * unit


cdef inline Py_ssize_t block_length(Py_ssize_t length) noexcept nogil:
    """The length of all but the last block of a row: near-equal, a multiple of 64, at most 512."""
    if length <= BLOCK:
        return max(round_up(length, 64), 64)
    return round_up(pieces(length, pieces(length, BLOCK)), 64)
