"""Conversions between float32 and the bits of "bfloat16" or "float16"."""

cimport numpy as cnp
from libc.stdint cimport uint16_t

from kinference.cpu.blocks cimport BLOCK
from kinference.cpu.buffers cimport new_floats
from kinference.cpu.layout cimport format_number
from kinference.cpu.movement cimport contiguous, floats
from kinference.cpu.runtime cimport active_kernels

cnp.import_array()


cdef cnp.ndarray checked_bits(cnp.ndarray halves):
    if cnp.PyArray_ITEMSIZE(halves) != 2 or not cnp.PyArray_ISCARRAY_RO(halves):
        raise TypeError("expected a contiguous array of 16 bits an element")
    return halves


def widen(str format, halves):
    cdef cnp.ndarray x = checked_bits(contiguous(halves, 1)), out = new_floats(x.ndim, x.shape)
    cdef Py_ssize_t at, count = cnp.PyArray_SIZE(x)
    cdef int number = format_number(format)
    for at from 0 <= at < count by BLOCK:
        active_kernels().widen(<float*>out.data + at, <uint16_t*>x.data + at, number, min(count - at, BLOCK))
    return out


def narrow(str format, values, cnp.ndarray out=None):
    """Whether the format holds all the values exactly. If so, `out` has their bits."""
    cdef cnp.ndarray x = contiguous(floats(values), 1)
    cdef Py_ssize_t at, count = cnp.PyArray_SIZE(x)
    if out is not None and (cnp.PyArray_SIZE(checked_bits(out)) != count or not cnp.PyArray_ISWRITEABLE(out)):
        raise ValueError("out must be writable and as large as the values")
    cdef uint16_t unwanted[BLOCK]
    cdef uint16_t* bits = NULL if out is None else <uint16_t*>out.data
    cdef int number = format_number(format)
    cdef bint exact = True
    with nogil:
        for at from 0 <= at < count by BLOCK:
            exact = active_kernels().narrow(
                bits + at if bits else unwanted, <float*>x.data + at, number, min(count - at, BLOCK)
            )
            if not exact:
                break
    return exact
