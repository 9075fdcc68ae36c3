"""A model's own matrix of integers, packed without loss."""

cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uint32_t

from kinference.cpu.blocks cimport INT8, INT16, pieces, round_up
from kinference.cpu.layout cimport Layout, format_number, offset, plan_given_layout
from kinference.cpu.panels cimport Panels
from kinference.cpu.runtime cimport active_kernels

import numpy as np

cnp.import_array()


def exact_format():
    """The format that multiplies bytes by bytes. Without a dot product of bytes, int16 cannot saturate."""
    return "int16" if active_kernels().multiply[INT8] == NULL else "int8"


cdef struct Bytes:
    char* data
    Py_ssize_t row_stride, column_stride
    bint is_signed


cdef inline void pack_words(
    uint32_t* words, int32_t* sums, const int32_t* shifts, Bytes x, int count, int rows, int bits
) noexcept nogil:
    cdef int i, k, value, total, flip = 128 if x.is_signed else 0
    cdef uint32_t word
    for i in range(count):
        word = total = 0
        for k in range(rows):
            value = (<uint8_t>x.data[k * x.row_stride + i * x.column_stride] ^ flip) - flip + shifts[i]
            word |= (<uint32_t>value & ((1 << bits) - 1)) << k * bits
            total += value
        words[i] = word
        if sums:
            sums[i] += total


cdef void unpack_words(
    const uint32_t* words, const int32_t* shifts, Bytes out, int count, int rows, int bits
) noexcept nogil:
    cdef int i, k, field
    for i in range(count):
        for k in range(rows):
            field = words[i] >> k * bits & ((1 << bits) - 1)
            out.data[k * out.row_stride + i * out.column_stride] = field - shifts[i]


cdef class IntegerPanels(Panels):
    """Filled from, and read as, int8 or uint8. `set_grid` comes first, for the same columns.

    An element is stored with its column's shift added, which moves it into the format's range.
    """

    cdef cnp.ndarray shifts, shifted_zeros

    def __init__(self, str format, Py_ssize_t depth, Py_ssize_t columns, Py_ssize_t block):
        self.layout = plan_given_layout(active_kernels(), format_number(format), depth, block)
        self.columns = columns
        self.shifts = np.zeros(columns, np.int32)
        self.shifted_zeros = np.zeros(round_up(columns, self.layout.width), np.int32)

    @property
    def row_unit(self):
        return self.layout.per_row

    def set_grid(self, Py_ssize_t column, const float[:, :] scales, const float[:, :] zeros, bint is_signed):
        """Give the columns from `column` on a scale and a zero point for each block."""
        cdef const Layout* layout = &self.layout
        cdef Py_ssize_t i, block, blocks = pieces(layout.depth, layout.block), count = scales.shape[1]
        if (scales.shape[0], zeros.shape[0], zeros.shape[1]) != (blocks, blocks, count):
            raise ValueError("the grid does not fit the matrix")
        self.check_part(0, column, np.empty((0, count)))
        cdef int32_t* shifts = <int32_t*>self.shifts.data + column
        cdef int32_t* shifted_zeros = <int32_t*>self.shifted_zeros.data + column
        cdef float* header
        for i in range(count):
            if layout.format == INT16:
                shifts[i] = -<int32_t>zeros[0, i]
            elif layout.format == INT8:
                shifts[i] = 0 if is_signed else -128
                shifted_zeros[i] = <int32_t>zeros[0, i] + shifts[i]
                if shifted_zeros[i]:
                    self.zeros = <int32_t*>self.shifted_zeros.data
            else:
                shifts[i] = 1 << (32 // layout.per_row - 1) if is_signed else 0
            for block in range(blocks):
                header = <float*>self.word_at(offset(layout, block * layout.block), column + i)
                header[0] = scales[block, i]
                if layout.format != INT16:
                    header[layout.width] = 0 if layout.format == INT8 else zeros[block, i] + shifts[i]

    cdef uint32_t* word_at(self, Py_ssize_t row_offset, Py_ssize_t column) noexcept nogil:
        cdef char* panel = self.data + column // self.layout.width * self.layout.panel_bytes
        return <uint32_t*>(panel + row_offset) + column % self.layout.width

    def fill(self, Py_ssize_t row, Py_ssize_t column, values):
        self.visit(row, column, values, True)

    def read(self, Py_ssize_t row, Py_ssize_t column, cnp.ndarray out not None):
        if not cnp.PyArray_ISWRITEABLE(out):
            raise ValueError("the array must be writable")
        self.visit(row, column, out, False)

    cdef bint visit(self, Py_ssize_t row, Py_ssize_t column, object values, int stores) except -1:
        cdef const Layout* layout = &self.layout
        cdef cnp.ndarray part = values
        self.check_part(row, column, part)
        if part.dtype != np.int8 and part.dtype != np.uint8:
            raise TypeError(f"expected int8 or uint8, not {part.dtype}")
        cdef Bytes x = Bytes(NULL, part.strides[0], part.strides[1], part.dtype == np.int8)
        cdef Py_ssize_t at, count, rows, start = column, stop = column + part.shape[1], per_row = layout.per_row
        cdef uint32_t* words
        cdef int32_t* sums
        cdef const int32_t* shifts
        with nogil:
            while start < stop:
                count = min(layout.width - start % layout.width, stop - start)
                shifts = <int32_t*>self.shifts.data + start
                sums = <int32_t*>self.word_at(layout.row_bytes, start) if layout.format == INT8 else NULL
                for at from 0 <= at < part.shape[0] by per_row:
                    words = self.word_at(offset(layout, row + at) + layout.header_rows * layout.row_bytes, start)
                    x.data = part.data + at * x.row_stride + (start - column) * x.column_stride
                    rows = min(per_row, part.shape[0] - at)
                    if not stores:
                        unpack_words(words, shifts, x, count, rows, 32 // per_row)
                    elif rows == 4 and sums and x.column_stride == 1:  # constants let the compiler vectorize
                        pack_words(words, sums, shifts, Bytes(x.data, x.row_stride, 1, x.is_signed), count, 4, 8)
                    else:
                        pack_words(words, sums, shifts, x, count, rows, 32 // per_row)
                start += count
        return True
