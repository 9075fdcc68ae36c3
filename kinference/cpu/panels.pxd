from kinference.cpu.layout cimport Layout


cdef class Panels:
    cdef Layout layout
    cdef object memory
    cdef char* data
    cdef readonly Py_ssize_t columns
    cdef public Panels successor  # the matrix that the model multiplies by next

    cdef bint visit(self, Py_ssize_t row, Py_ssize_t column, object values, int action) except -1
