from kinference.cpu.blocks cimport Kernels


cdef class Panels:
    cdef const Kernels* kernels
    cdef object memory
    cdef public Panels successor  # the matrix that the model multiplies by next
    cdef float* data
    cdef readonly Py_ssize_t depth, columns

    cdef bint visit(self, Py_ssize_t row, Py_ssize_t column, object values, bint store) except -1


cdef struct Matrix:
    const float* data
    Py_ssize_t row_stride, column_stride  # one of them is 1


cdef void pack_block(
    const Kernels* kernels, float* panel, const Matrix* matrix, Py_ssize_t row, Py_ssize_t column, int rows, int columns
) noexcept nogil
