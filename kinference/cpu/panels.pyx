"""A constant matrix in the layout that the product's tiles read.

The columns are cut into panels as wide as a tile, the last padded with zeros. A panel is [depth, width],
contiguous, and follows the one before it, so a product streams through the whole matrix from front to back.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy, memset

from kinference.cpu.blocks cimport pieces, round_up
from kinference.cpu.buffers cimport new_floats
from kinference.cpu.movement cimport checked_indices, contiguous, floats
from kinference.cpu.runtime cimport active_kernels, parallel_for
from kinference.cpu.walks cimport MOST_AXES

cnp.import_array()

cdef enum:
    PIECE_ROWS = 64
    MOST_TILE_COLUMNS = 64
    TASK_COLUMNS = 4


cdef void pack_block(
    const Kernels* kernels, float* panel, const Matrix* matrix, Py_ssize_t row, Py_ssize_t column, int rows, int columns
) noexcept nogil:
    """Copy part of a matrix to the start of a panel."""
    cdef const float* start = matrix.data + row * matrix.row_stride + column * matrix.column_stride
    if matrix.column_stride == 1:
        kernels.copy(panel, kernels.tile_columns, start, matrix.row_stride, rows, columns)
    else:
        kernels.transpose(panel, kernels.tile_columns, start, matrix.column_stride, columns, rows)


cdef struct Reading:
    const float* data
    float* out
    const int64_t* columns
    Py_ssize_t count, depth, width


cdef void read_columns(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Reading* job = <const Reading*>data
    cdef const float* column
    cdef Py_ssize_t i, k
    for i in range(index * TASK_COLUMNS, min((index + 1) * TASK_COLUMNS, job.count)):
        column = job.data + job.columns[i] // job.width * job.depth * job.width + job.columns[i] % job.width
        for k in range(job.depth):
            job.out[i * job.depth + k] = column[k * job.width]


def packed_bytes(Py_ssize_t depth, Py_ssize_t columns):
    return round_up(4 * depth * round_up(columns, active_kernels().tile_columns), 64)


@cython.final
cdef class Panels:
    """A matrix of depth x columns in `packed_bytes` of memory. `fill` gives it its values."""

    def __init__(self, Py_ssize_t depth, Py_ssize_t columns, cnp.ndarray memory not None):
        if cnp.PyArray_NBYTES(memory) != packed_bytes(depth, columns) or not cnp.PyArray_ISCARRAY(memory):
            raise ValueError("the memory does not fit the matrix")
        self.kernels, self.depth, self.columns = active_kernels(), depth, columns
        self.memory, self.data = memory, <float*>memory.data
        cdef Py_ssize_t width = self.kernels.tile_columns
        if columns % width:
            memset(self.data + columns // width * depth * width, 0, 4 * depth * width)

    def fill(self, Py_ssize_t row, Py_ssize_t column, values):
        """Store a 2-D array with its first element at (row, column)."""
        self.visit(row, column, values, True)

    def holds(self, Py_ssize_t row, Py_ssize_t column, values):
        """Whether `fill` would change no bit."""
        return self.visit(row, column, values, False)

    cdef bint visit(self, Py_ssize_t row, Py_ssize_t column, object values, bint store) except -1:
        cdef cnp.ndarray part = floats(values)
        if part.ndim != 2 or not (
            0 <= row <= self.depth - part.shape[0] and 0 <= column <= self.columns - part.shape[1]
        ):
            raise ValueError("the part does not lie inside the matrix")
        if part.strides[0] != 4 and part.strides[1] != 4:
            part = contiguous(part, 1)
        cdef Matrix matrix = Matrix(<const float*>part.data, part.strides[0] // 4, part.strides[1] // 4)
        cdef Py_ssize_t width = self.kernels.tile_columns, rows = part.shape[0], stop = column + part.shape[1]
        cdef Py_ssize_t at, count, height, start = column
        cdef float trial[PIECE_ROWS * MOST_TILE_COLUMNS]
        cdef float* place
        with nogil:
            while start < stop:
                count = min(width - start % width, stop - start)
                for at from 0 <= at < rows by PIECE_ROWS:
                    height = min(rows - at, PIECE_ROWS)
                    place = self.data + (start // width * self.depth + row + at) * width
                    if not store:
                        memcpy(trial, place, 4 * height * width)
                    pack_block(
                        self.kernels, (place if store else trial) + start % width, &matrix,
                        at, start - column, height, count,
                    )
                    if not store and memcmp(trial, place, 4 * height * width):
                        return False
                start += count
        return True

    def gather_columns(self, int threads, indices):
        """The matrix's columns as the rows of a table, gathered."""
        cdef cnp.ndarray chosen = checked_indices(indices, self.columns)
        cdef cnp.npy_intp shape[MOST_AXES + 1]
        memcpy(shape, chosen.shape, chosen.ndim * sizeof(cnp.npy_intp))
        shape[chosen.ndim] = self.depth
        cdef cnp.ndarray out = new_floats(chosen.ndim + 1, shape)
        cdef Reading job = Reading(
            self.data, <float*>out.data, <const int64_t*>chosen.data,
            cnp.PyArray_SIZE(chosen), self.depth, self.kernels.tile_columns,
        )
        parallel_for(read_columns, &job, pieces(job.count, TASK_COLUMNS), threads, 3.0 * job.count * job.depth, 0)
        return out

    def part(self, Py_ssize_t row, Py_ssize_t row_stop, Py_ssize_t column, Py_ssize_t column_stop):
        """Those rows and columns of the matrix, as a view if they lie in one panel."""
        cdef Py_ssize_t width = self.kernels.tile_columns, first = column // width
        panels = self.memory.view("float32")[: self.depth * round_up(self.columns, width)].reshape(-1, self.depth, width)
        rows = panels[first : pieces(column_stop, width), row:row_stop].transpose(1, 0, 2)
        whole = rows.reshape(rows.shape[0], rows.shape[1] * width)
        return whole[:, column - first * width : column_stop - first * width]
