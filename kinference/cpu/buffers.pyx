"""Memory for arrays. A buffer returns to a bounded pool when the last array over it dies.

Fresh pages cost more than most kernels that fill them, and a buffer that was just released is still in the
cache. The pool is guarded by the GIL.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from libc.string cimport memmove

from kinference.cpu.blocks cimport KI_EXACT_BUFFERS, ki_allocate, ki_release

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(type, cnp.dtype, int, const cnp.npy_intp*, void*, void*, int, void*)


cdef enum:
    MOST_SPARES = 256
    MOST_SPARE_BYTES = 256 << 20
    POOLED_FROM = 2048  # NumPy's own allocator is as good for smaller arrays


cdef struct Spare:
    char* data
    size_t size


cdef Spare spares[MOST_SPARES]  # the oldest first
cdef int spare_count = 0
cdef size_t spare_bytes = 0
cdef cnp.dtype FLOAT32 = cnp.PyArray_DescrFromType(cnp.NPY_FLOAT32)


@cython.final
@cython.freelist(16)
cdef class Buffer:
    def __dealloc__(self):
        global spare_count, spare_bytes
        if self.data == NULL:
            return
        if not self.pooled or self.size > MOST_SPARE_BYTES:
            ki_release(self.data, self.size)
            return
        trim(MOST_SPARES - 1, MOST_SPARE_BYTES - self.size)
        spares[spare_count] = Spare(self.data, self.size)
        spare_count += 1
        spare_bytes += self.size


cdef Spare take_spare(int index) noexcept:
    global spare_count, spare_bytes
    cdef Spare spare = spares[index]
    spare_count -= 1
    spare_bytes -= spare.size
    memmove(spares + index, spares + index + 1, (spare_count - index) * sizeof(Spare))
    return spare


cdef void trim(int most, size_t most_bytes) noexcept:
    cdef Spare oldest
    while spare_count > most or spare_bytes > most_bytes:
        oldest = take_spare(0)
        ki_release(oldest.data, oldest.size)


cdef Buffer allocate(size_t size):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.size = size
    buffer.data = <char*>ki_allocate(size)
    if buffer.data == NULL:
        trim(0, 0)
        buffer.data = <char*>ki_allocate(size)
    if buffer.data == NULL:
        raise MemoryError(f"cannot allocate {size} bytes")
    return buffer


cdef Buffer borrow(size_t size):
    if KI_EXACT_BUFFERS:
        return allocate(size)
    # Four sizes an octave let calls of similar shapes share buffers.
    cdef size_t step = 256
    while step < size // 8:
        step *= 2
    size = (size + step - 1) // step * step
    cdef Buffer buffer
    cdef int index
    for index in range(spare_count - 1, -1, -1):
        if spares[index].size == size:
            buffer = Buffer.__new__(Buffer)
            buffer.data = take_spare(index).data
            buffer.size = size
            break
    else:
        buffer = allocate(size)
    buffer.pooled = True
    return buffer


cdef cnp.ndarray array_over(Buffer buffer, int rank, const cnp.npy_intp* shape, cnp.dtype dtype):
    Py_INCREF(dtype)  # the call takes this reference over
    if buffer is None:
        return PyArray_NewFromDescr(cnp.ndarray, dtype, rank, shape, NULL, NULL, 0, NULL)
    array = PyArray_NewFromDescr(cnp.ndarray, dtype, rank, shape, NULL, buffer.data, cnp.NPY_ARRAY_CARRAY, NULL)
    cnp.set_array_base(array, buffer)
    return array


cdef cnp.ndarray new_array(int rank, const cnp.npy_intp* shape, cnp.dtype dtype):
    """An uninitialized C-contiguous array of a type that holds no objects."""
    cdef double size = dtype.itemsize
    cdef int axis
    for axis in range(rank):
        size *= shape[axis]
    if size > 2.0 ** 53:
        raise MemoryError(f"cannot allocate {size:.3g} bytes")
    return array_over(borrow(<size_t>size) if size >= POOLED_FROM else None, rank, shape, dtype)


cdef cnp.ndarray new_floats(int rank, const cnp.npy_intp* shape):
    return new_array(rank, shape, FLOAT32)


cdef cnp.ndarray new_array_in_order(int rank, const cnp.npy_intp* shape, cnp.dtype dtype, const int* order):
    """An array whose axes lie in memory in this order, the outermost first."""
    cdef cnp.ndarray array = new_array(rank, shape, dtype)
    cdef Py_ssize_t i, stride = dtype.itemsize
    for i in range(rank - 1, -1, -1):
        array.strides[order[i]] = stride
        stride *= max(shape[order[i]], 1)
    cnp.PyArray_UpdateFlags(array, cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_F_CONTIGUOUS)
    return array


cdef cnp.ndarray new_floats_in_order(int rank, const cnp.npy_intp* shape, const int* order):
    return new_array_in_order(rank, shape, FLOAT32, order)


def lasting_bytes(cnp.npy_intp size):
    """Aligned, uninitialized bytes that go back to the system, not to the pool."""
    return array_over(allocate(size), 1, &size, cnp.PyArray_DescrFromType(cnp.NPY_UINT8))


def pooled_array(cnp.npy_intp size):
    """Aligned, uninitialized bytes from the pool."""
    return array_over(borrow(size), 1, &size, cnp.PyArray_DescrFromType(cnp.NPY_UINT8))


def pooled_bytes():
    return spare_bytes
