"""The fused Rotary of ops/fused.py."""

cimport numpy as cnp

from kinference.cpu.attention cimport view_heads
from kinference.cpu.blocks cimport pieces
from kinference.cpu.buffers cimport new_floats
from kinference.cpu.heads cimport Heads, row_of
from kinference.cpu.movement cimport float_rows
from kinference.cpu.runtime cimport active_kernels, parallel_for

cnp.import_array()

cdef enum:
    TASK_TOKENS = 8


cdef struct Job:
    Heads x, cos, sin, out


cdef void rotate_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Py_ssize_t row, batch, token, head, tokens = job.x.shape[2]
    for row in range(index * TASK_TOKENS, min((index + 1) * TASK_TOKENS, job.x.shape[0] * tokens)):
        batch, token = row // tokens, row % tokens
        for head in range(job.x.shape[1]):
            active_kernels().rotate_halves(
                row_of(&job.out, batch, head, token), row_of(&job.x, batch, head, token),
                row_of(&job.cos, batch, 0, token), row_of(&job.sin, batch, 0, token), job.x.shape[3] // 2,
            )


cdef bint fits(const Heads* angles, const Heads* x) noexcept:
    if angles.shape[1] != 1 or angles.shape[3] != x.shape[3]:
        return False
    return angles.shape[0] in (1, x.shape[0]) and angles.shape[2] in (1, x.shape[2])


def rotate(Py_ssize_t heads, int threads, values, cos, sin):
    cdef cnp.ndarray x = float_rows(values, threads), out = new_floats(x.ndim, x.shape)
    if cnp.PyArray_SIZE(out) == 0:
        return out
    cos, sin = float_rows(cos, threads), float_rows(sin, threads)
    cdef Job job
    if not (
        view_heads(&job.x, x, heads) and view_heads(&job.out, out, heads) and job.x.shape[3] % 2 == 0
        and view_heads(&job.cos, cos, 0) and fits(&job.cos, &job.x)
        and view_heads(&job.sin, sin, 0) and fits(&job.sin, &job.x)
    ):
        raise ValueError("the angles do not fit the heads")
    cdef Py_ssize_t tasks = pieces(job.x.shape[0] * job.x.shape[2], TASK_TOKENS)
    parallel_for(rotate_some, &job, tasks, threads, 0.15 * cnp.PyArray_SIZE(out), 0)
    return out
