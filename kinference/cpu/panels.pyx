"""A constant matrix, packed once in the layout of layout.pyx."""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy, memset

from kinference.cpu.blocks cimport BLOCK, pieces, round_up
from kinference.cpu.buffers cimport new_floats
from kinference.cpu.layout cimport (
    Matrix, corner, format_number, offset, pack_block, plan_layout, unpack_block, with_width
)
from kinference.cpu.movement cimport checked_indices, contiguous, floats
from kinference.cpu.runtime cimport active_kernels, parallel_for
from kinference.cpu.walks cimport MOST_AXES

from kinference.cpu.layout import FORMAT_NAMES

cnp.import_array()

cdef enum:
    FLOAT_PIECE_ROWS = 64
    MOST_PIECE_WORDS = ((BLOCK >> 1) + 1) * 64
    TASK_COLUMNS = 4

cdef enum:
    STORE, COMPARE, READ


cdef struct Reading:
    const Layout* layout
    const char* data
    float* out
    const int64_t* columns
    Py_ssize_t count


cdef void read_columns(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Reading* job = <const Reading*>data
    cdef const Layout* layout = job.layout
    cdef Py_ssize_t i, at
    for i in range(index * TASK_COLUMNS, min((index + 1) * TASK_COLUMNS, job.count)):
        for at from 0 <= at < layout.depth by layout.block:
            unpack_block(
                layout, job.data + job.columns[i] // layout.width * layout.panel_bytes + offset(layout, at),
                job.columns[i] % layout.width, Matrix(job.out + i * layout.depth + at, 1, layout.depth),
                min(layout.block, layout.depth - at), 1,
            )


cdef class Panels:
    """A matrix of depth x columns. `place` gives it memory, and then `fill` its values.

    A part that is filled, compared or read starts and ends at multiples of `row_unit`, or ends with the matrix.
    """

    def __init__(self, str format, Py_ssize_t depth, Py_ssize_t columns, Py_ssize_t width=0):
        self.layout, self.columns = plan_layout(active_kernels(), format_number(format), depth), columns
        if width:
            if not 0 < width <= self.layout.width or width % self.layout.kernels.lanes:
                raise ValueError("a panel must be whole vectors wide, and no wider than a tile")
            self.layout = with_width(self.layout, width)

    @property
    def nbytes(self):
        return round_up(pieces(self.columns, self.layout.width) * self.layout.panel_bytes, 64)

    def place(self, cnp.ndarray memory not None):
        if cnp.PyArray_NBYTES(memory) != self.nbytes or not cnp.PyArray_ISCARRAY(memory):
            raise ValueError("the memory does not fit the matrix")
        self.memory, self.data = memory, memory.data
        cdef Py_ssize_t size = self.layout.panel_bytes
        if self.columns % self.layout.width:
            memset(self.data + self.columns // self.layout.width * size, 0, size)

    @property
    def depth(self):
        return self.layout.depth

    @property
    def format(self):
        return FORMAT_NAMES[self.layout.format]

    @property
    def row_unit(self):
        return self.layout.block if self.layout.header_rows else 1

    def fill(self, Py_ssize_t row, Py_ssize_t column, values):
        """Store a 2-D array with its first element at (row, column). Floats of 16 bits must hold it exactly."""
        self.visit(row, column, values, STORE)

    def holds(self, Py_ssize_t row, Py_ssize_t column, values):
        """Whether `fill` would change no bit."""
        return self.visit(row, column, values, COMPARE)

    def read(self, Py_ssize_t row, Py_ssize_t column, cnp.ndarray out not None):
        """The reverse of `fill`, into a float32 array that is contiguous in either order."""
        if not (cnp.PyArray_ISCARRAY(out) or cnp.PyArray_ISFARRAY(out)):
            raise ValueError("the array must be contiguous and writable")
        self.visit(row, column, out, READ)

    cdef int check_part(self, Py_ssize_t row, Py_ssize_t column, object values) except -1:
        cdef Py_ssize_t rows, columns, unit = self.row_unit
        rows, columns = values.shape
        inside = 0 <= row <= self.layout.depth - rows and 0 <= column <= self.columns - columns
        if self.data == NULL or not inside:
            raise ValueError("the part does not lie inside the matrix")
        if row % unit or (rows % unit and row + rows < self.layout.depth):
            raise ValueError("the part cuts through a block")
        return 0

    cdef bint visit(self, Py_ssize_t row, Py_ssize_t column, object values, int action) except -1:
        cdef const Layout* layout = &self.layout
        cdef cnp.ndarray part = floats(values)
        self.check_part(row, column, part)
        cdef Py_ssize_t rows = part.shape[0], stop = column + part.shape[1], start = column
        if part.strides[0] != 4 and part.strides[1] != 4:
            part = contiguous(part, 1)
        cdef Matrix piece, matrix = Matrix(<float*>part.data, part.strides[0] // 4, part.strides[1] // 4)
        cdef Py_ssize_t at, count, height, size, lane
        cdef Py_ssize_t step = layout.block if layout.header_rows else FLOAT_PIECE_ROWS
        cdef float trial[MOST_PIECE_WORDS]
        cdef char* place
        with nogil:
            while start < stop:
                lane = start % layout.width
                count = min(layout.width - lane, stop - start)
                for at from 0 <= at < rows by step:
                    height, piece = min(rows - at, step), corner(matrix, at, start - column)
                    place = self.data + start // layout.width * layout.panel_bytes + offset(layout, row + at)
                    if action == STORE:
                        pack_block(layout, place, lane, piece, height, count)
                    elif action == READ:
                        unpack_block(layout, place, lane, piece, height, count)
                    else:
                        size = offset(layout, row + at + height) - offset(layout, row + at)
                        memcpy(trial, place, size)
                        pack_block(layout, <char*>trial, lane, piece, height, count)
                        if memcmp(trial, place, size):
                            return False
                start += count
        return True

    def gather_columns(self, int threads, indices):
        """The matrix's columns as the rows of a table, gathered."""
        cdef cnp.ndarray chosen = checked_indices(indices, self.columns)
        cdef cnp.npy_intp shape[MOST_AXES + 1]
        if chosen.ndim:  # a scalar's shape is NULL
            memcpy(shape, chosen.shape, chosen.ndim * sizeof(cnp.npy_intp))
        shape[chosen.ndim] = self.layout.depth
        cdef cnp.ndarray out = new_floats(chosen.ndim + 1, shape)
        cdef Reading job = Reading(
            &self.layout, self.data, <float*>out.data, <const int64_t*>chosen.data, cnp.PyArray_SIZE(chosen)
        )
        parallel_for(read_columns, &job, pieces(job.count, TASK_COLUMNS), threads, 3.0 * cnp.PyArray_SIZE(out), 0)
        return out
