"""Attention: checks the shapes, reads the mask, and shares the heads out as the tasks of heads.pyx.

The mask's values give each query a span of keys outside which its weights are zero.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY

from kinference.cpu.blocks cimport BLOCK, Kernels, pieces
from kinference.cpu.buffers cimport Buffer, borrow, new_floats
from kinference.cpu.heads cimport Heads, Job, Span, attend, plan_tiles, row_of, scratch_bytes
from kinference.cpu.movement cimport float_rows
from kinference.cpu.runtime cimport active_kernels, parallel_for, team_size

cnp.import_array()

cdef enum:
    SPANS_A_TASK = 32

# A key whose mask is this far below the best of its row has weight zero for any score below 1e19.
cdef float OUT_OF_REACH = 1e20


cdef void find_range(const Kernels* kernels, float* limits, const float* x, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t at
    limits[0], limits[1] = INFINITY, -INFINITY
    for at from 0 <= at < length by BLOCK:
        kernels.extend_range(limits, x + at, min(length - at, BLOCK))


cdef Span find_span(const Kernels* kernels, const float* mask, Py_ssize_t visible) noexcept nogil:
    cdef Span span = Span(0, visible, True)
    cdef float limits[2]
    find_range(kernels, limits, mask, visible)
    if limits[1] == -INFINITY:
        return Span(0, 0, False)
    cdef float lowest = limits[1] - OUT_OF_REACH
    if limits[0] < lowest < INFINITY:
        while span.start < span.stop and mask[span.start] < lowest:
            span.start += 1
        while span.start < span.stop and mask[span.stop - 1] < lowest:
            span.stop -= 1
        find_range(kernels, limits, mask + span.start, span.stop - span.start)
    span.masked = limits[0] != 0 or limits[1] != 0
    return span


cdef inline Py_ssize_t span_count(const Job* job) noexcept nogil:
    return job.mask.shape[0] * job.mask.shape[1] * job.span_rows


cdef void find_spans(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Py_ssize_t i, query, plane, visible, heads = job.mask.shape[1]
    for i in range(index * SPANS_A_TASK, min((index + 1) * SPANS_A_TASK, span_count(job))):
        plane, query = i // job.span_rows, i % job.span_rows
        visible = max(min(query + job.causal_reach, job.keys), 0)
        if job.mask.data == NULL:
            job.spans[i] = Span(0, visible, False)
        else:
            job.spans[i] = find_span(job.kernels, row_of(&job.mask, plane // heads, plane % heads, query), visible)


cdef bint view_heads(Heads* heads, cnp.ndarray x, Py_ssize_t split) noexcept:
    """View x with up to four axes, or, given a head count, as [batch, tokens, heads * size]."""
    cdef int axis, skipped = 4 - x.ndim
    heads.data = <float*>x.data
    if split:
        if x.ndim != 3 or x.shape[2] % split:
            return False
        heads.shape[:] = [x.shape[0], split, x.shape[1], x.shape[2] // split]
        heads.strides[:] = [x.strides[0] // 4, x.shape[2] // split, x.strides[1] // 4]
    elif skipped < 0:
        return False
    else:
        for axis in range(4):
            heads.shape[axis] = 1 if axis < skipped else x.shape[axis - skipped]
        for axis in range(max(skipped, 0), 3):
            heads.strides[axis] = x.strides[axis - skipped] // 4
    for axis in range(3):
        if heads.shape[axis] == 1:
            heads.strides[axis] = 0
    return heads.shape[0] and heads.shape[1] and heads.shape[2] and heads.shape[3]


cdef inline bint fits(const Heads* x, Py_ssize_t batch, Py_ssize_t heads) noexcept:
    return (x.shape[0] == batch or x.shape[0] == 1) and (x.shape[1] == heads or x.shape[1] == 1)


@cython.final
cdef class Attention:
    """The fused Attention of ops/fused.py. Shapes that are empty or broadcast unusually go to `fallback`."""

    cdef object fallback
    cdef float scale
    cdef bint causal, causal_at_end, zero_if_empty, zero_if_nan, merge, may_quantize
    cdef Py_ssize_t split[3]
    cdef Py_ssize_t groups
    cdef int threads

    def __init__(self, fallback, precision, int threads, *, scale, causal, masked_rows, split, groups, merge):
        self.may_quantize = precision != "float32"
        self.fallback, self.threads, self.scale, self.groups, self.merge = fallback, threads, scale, groups, merge
        self.causal, self.causal_at_end = causal != "no", causal == "end"
        self.zero_if_empty, self.zero_if_nan = masked_rows != "nan", masked_rows == "nan_to_zero"
        self.split = split

    def __call__(self, q, k, v, mask=None):
        cdef Job job
        q, k, v = float_rows(q, self.threads), float_rows(k, self.threads), float_rows(v, self.threads)
        mask = None if mask is None else float_rows(mask, self.threads)
        if not self.describe(&job, q, k, v, mask):
            return self.fallback(q, k, v, mask)
        cdef Py_ssize_t batch = job.q.shape[0], heads = job.q.shape[1]
        cdef cnp.npy_intp shape[4]
        if self.merge:
            shape[:3] = [batch, job.queries, heads * job.v.shape[3]]
        else:
            shape[:] = [batch, heads, job.queries, job.v.shape[3]]
        cdef cnp.ndarray out = new_floats(3 if self.merge else 4, shape)
        view_heads(&job.out, out, heads if self.merge else 0)

        cdef Buffer spans = borrow(span_count(&job) * sizeof(Span))
        job.spans = <Span*>spans.data
        cdef double nanoseconds = span_count(&job) * (10 + 0.1 * job.keys if job.mask.data else 2)
        parallel_for(find_spans, &job, pieces(span_count(&job), SPANS_A_TASK), self.threads, nanoseconds, 0)

        cdef Py_ssize_t planes = batch * heads, sizes = job.k.shape[3] + job.v.shape[3]
        nanoseconds = <double>planes * (job.queries + 6) * (40 + job.keys * (0.3 + sizes / 100.0))
        cdef int team = team_size(self.threads, nanoseconds)
        job.parts = 1 if team == 1 else max(min(pieces(6 * team, planes), job.tiles // 4), 1)
        parallel_for(attend, &job, planes * job.parts, team, nanoseconds, scratch_bytes(&job))
        return out

    cdef bint describe(self, Job* job, cnp.ndarray q, cnp.ndarray k, cnp.ndarray v, cnp.ndarray mask) noexcept:
        if q.ndim != (3 if self.split[0] else 4) or self.groups < 1:
            return False
        if not (
            view_heads(&job.q, q, self.split[0])
            and view_heads(&job.k, k, self.split[1])
            and view_heads(&job.v, v, self.split[2])
        ):
            return False
        cdef Py_ssize_t batch = job.q.shape[0], heads = job.q.shape[1]
        job.queries, job.keys, job.groups = job.q.shape[2], job.k.shape[2], self.groups
        if heads % self.groups or job.k.shape[3] != job.q.shape[3] or job.v.shape[2] != job.keys:
            return False
        if not (fits(&job.k, batch, heads // self.groups) and fits(&job.v, batch, heads // self.groups)):
            return False
        if self.groups > 1 and not job.k.shape[1] == job.v.shape[1] == heads // self.groups:
            return False
        if mask is None:
            job.mask.data = NULL
            job.mask.shape[:] = [1, 1, 1, job.keys]
            job.mask.strides[2] = 0
        elif not (view_heads(&job.mask, mask, 0) and fits(&job.mask, batch, heads)):
            return False
        if job.mask.shape[3] != job.keys or (job.mask.shape[2] != 1 and job.mask.shape[2] != job.queries):
            return False

        job.kernels = active_kernels()
        job.scale, job.zero_if_empty, job.zero_if_nan = self.scale, self.zero_if_empty, self.zero_if_nan
        job.causal_reach = job.keys if not self.causal else job.keys - job.queries + 1 if self.causal_at_end else 1
        job.span_rows = job.queries if self.causal else job.mask.shape[2]
        plan_tiles(job, self.may_quantize)
        return True
