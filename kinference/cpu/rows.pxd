from kinference.cpu.blocks cimport Kernels

cdef float scale_row(
    const Kernels* kernels, float* out, const float* x, float factor, const float* mask, Py_ssize_t length
) noexcept nogil
cdef float exponentiate_row(const Kernels* kernels, float* row, float peak, Py_ssize_t length) noexcept nogil
cdef void multiply_row(const Kernels* kernels, float* row, float factor, Py_ssize_t length) noexcept nogil
