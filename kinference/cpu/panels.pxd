from libc.stdint cimport int32_t

from kinference.cpu.layout cimport Layout


cdef class Panels:
    cdef Layout layout
    cdef object memory
    cdef char* data
    cdef readonly Py_ssize_t columns
    cdef const int32_t* zeros  # if not NULL, see ki_tile.b_zeros
    cdef public Panels successor  # the matrix that the model multiplies by next

    cdef int check_part(self, Py_ssize_t row, Py_ssize_t column, object values) except -1
    cdef bint visit(self, Py_ssize_t row, Py_ssize_t column, object values, int action) except -1
