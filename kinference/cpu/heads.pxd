from kinference.cpu.blocks cimport Kernels
from kinference.cpu.layout cimport Layout


cdef struct Heads:
    # [batch, heads, tokens, size], contiguous along the last axis. A size of 1 has a stride of 0.
    float* data
    Py_ssize_t shape[4]
    Py_ssize_t strides[3]


cdef struct Span:
    Py_ssize_t start, stop
    bint masked  # whether the mask is anything but zero inside the span


cdef struct Job:
    const Kernels* kernels
    Heads q, k, v, mask, out
    Py_ssize_t queries, keys, groups, tiles, parts
    Py_ssize_t causal_reach  # query i sees the keys before i + causal_reach
    Span* spans  # [mask batch, mask heads, span_rows]
    Py_ssize_t span_rows, score_stride, value_stride
    Layout key_layout  # its format is that of both products
    float scale
    bint zero_if_empty, zero_if_nan, packs_keys, packs_values


cdef inline float* row_of(const Heads* x, Py_ssize_t batch, Py_ssize_t head, Py_ssize_t token) noexcept nogil:
    return x.data + batch * x.strides[0] + head * x.strides[1] + token * x.strides[2]


cdef void attend(const void* data, Py_ssize_t index, char* scratch) noexcept nogil
cdef Py_ssize_t scratch_bytes(const Job* job) noexcept nogil
cdef void plan_tiles(Job* job, bint may_quantize) noexcept nogil
