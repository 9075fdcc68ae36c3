cimport numpy as cnp

from kinference.cpu.heads cimport Heads

cdef bint view_heads(Heads* heads, cnp.ndarray x, Py_ssize_t split) noexcept
