cimport numpy as cnp

cpdef cnp.ndarray copy(object array, int threads)
cpdef cnp.ndarray contiguous(object x, int threads)
cdef cnp.ndarray floats(object x)
cdef cnp.ndarray float_rows(object x, int threads)
cdef cnp.ndarray checked_indices(object indices, Py_ssize_t size)
cdef cnp.ndarray rows_along(object x, int axis, int threads)
cdef cnp.ndarray new_like(cnp.ndarray x, cnp.dtype dtype)
cdef cnp.ndarray dense(object array, int threads)
cdef cnp.ndarray contiguous_along(object x, int axis, int threads)
cdef int lowest_of(cnp.ndarray integers) except 1
