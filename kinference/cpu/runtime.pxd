from kinference.cpu.blocks cimport Kernels

ctypedef void (*Task)(const void* job, Py_ssize_t index, char* scratch) noexcept nogil

cdef const Kernels* active_kernels() noexcept nogil
cdef int team_size(int threads, double nanoseconds) noexcept nogil
cdef int parallel_for(
    Task task, const void* job, Py_ssize_t count, int threads, double nanoseconds, Py_ssize_t scratch_bytes
) except -1
