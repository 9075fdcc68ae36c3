"""Copies: transposition, concatenation and gathering, for any type that holds no objects.

A transposed or sliced tensor is a view until an operator needs its rows contiguous and calls `float_rows`.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from kinference.cpu.blocks cimport BLOCK, Kernels, pieces
from kinference.cpu.buffers cimport new_array, new_array_in_order
from kinference.cpu.runtime cimport active_kernels, parallel_for
from kinference.cpu.walks cimport (
    MOST_AXES, Patch, Patches, Walk, begin_walk, collapse, cut, join_walk, move_last, patch_address, patch_at,
    sort_axes,
)

cnp.import_array()

cdef enum:
    TASK_BYTES = 32768
    SHORT_RUN = 8  # bytes that move as one item
    BYTES_A_NANOSECOND = 16
    NARROW_ROW = 12  # bytes, up to which a transposition goes down the columns
    TRANSPOSE_COLUMNS = 64  # with the rows of one task, a patch that stays in L1 on both sides


cdef struct Copy:
    Walk walk  # operand 0 is written, operand 1 is read
    Patches patches
    Py_ssize_t item
    const Kernels* kernels


cdef void copy_patch(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Copy* job = <const Copy*>data
    cdef Patch patch = patch_at(&job.walk, &job.patches, index)
    cdef char* out = patch_address(&job.walk, 0, &patch)
    cdef const char* x = patch_address(&job.walk, 1, &patch)
    cdef const Py_ssize_t* to = job.walk.strides[0] + job.walk.rank - 2
    cdef const Py_ssize_t* steps = job.walk.strides[1] + job.walk.rank - 2
    cdef Py_ssize_t row, column, item = job.item, band = BLOCK // TRANSPOSE_COLUMNS * 2
    if steps[1] != item and patch.columns * item <= NARROW_ROW < patch.rows:  # such as an image's three colours
        for column in range(patch.columns):
            copy_items(out + column * to[1], to[0], x + column * steps[1], steps[0], patch.rows, item)
        return
    if item == 4 and to[1] == 4 and steps[0] == 4 and steps[1] != 4 and steps[1] % 4 == 0:
        for column from 0 <= column < patch.columns by band:
            job.kernels.transpose(
                <float*>out + column, to[0] // 4, <const float*>(x + column * steps[1]), steps[1] // 4,
                min(band, patch.columns - column), patch.rows,
            )
        return
    if to[1] == steps[1] == item and 0 < patch.columns * item <= BLOCK:  # too short to repay a call for each row
        job.kernels.copy_bytes(<uint8_t*>out, to[0], <const uint8_t*>x, steps[0], patch.rows, patch.columns * item, 0)
        return
    for row in range(patch.rows):
        if to[1] == item and steps[1] == item:
            memcpy(out, x, patch.columns * item)
        else:
            copy_items(out, to[1], x, steps[1], patch.columns, item)
        out += to[0]
        x += steps[0]


cdef inline void copy_sized(
    char* out, Py_ssize_t out_step, const char* x, Py_ssize_t step, Py_ssize_t count, size_t item
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(out + i * out_step, x + i * step, item)


cdef void copy_items(
    char* out, Py_ssize_t out_step, const char* x, Py_ssize_t step, Py_ssize_t count, size_t item
) noexcept nogil:
    # With a constant size, memcpy is one move.
    if item == 4:
        copy_sized(out, out_step, x, step, count, 4)
    elif item == 8:
        copy_sized(out, out_step, x, step, count, 8)
    elif item == 1:
        copy_sized(out, out_step, x, step, count, 1)
    else:
        copy_sized(out, out_step, x, step, count, item)


cdef int run_copy(Copy* job, cnp.ndarray x, int threads) except -1:
    """Copy x to operand 0 of a walk that has both."""
    cdef Walk* walk = &job.walk
    cdef int axis, operand, last
    job.item = cnp.PyArray_ITEMSIZE(x)
    job.kernels = active_kernels()
    sort_axes(walk, 0, NULL)
    collapse(walk, 2)
    last = walk.rank - 1
    if walk.strides[0][last] == walk.strides[1][last] == job.item and walk.shape[last] * job.item <= SHORT_RUN:
        job.item, walk.shape[last] = job.item * walk.shape[last], 1
        collapse(walk, 2)
        last = walk.rank - 1
    cdef Py_ssize_t elements = TASK_BYTES // max(job.item, 1), columns = elements
    if walk.strides[1][last] != job.item:
        # Make the axis along which x is contiguous the rows of a patch.
        for axis in range(last):
            if walk.strides[1][axis] == job.item and walk.strides[1][last] != 0:
                walk.shape[axis], walk.shape[last - 1] = walk.shape[last - 1], walk.shape[axis]
                for operand in range(2):
                    walk.strides[operand][axis], walk.strides[operand][last - 1] = (
                        walk.strides[operand][last - 1], walk.strides[operand][axis]
                    )
                columns = max(<Py_ssize_t>TRANSPOSE_COLUMNS, elements // walk.shape[last - 1])
                break
    job.patches = cut(walk, elements, columns)
    return parallel_for(copy_patch, job, job.patches.count, threads, cnp.PyArray_NBYTES(x) / BYTES_A_NANOSECOND, 0)


cdef cnp.ndarray plain(object x):
    if not isinstance(x, cnp.ndarray) or cnp.PyDataType_FLAGS((<cnp.ndarray>x).descr) & 1:  # holds objects
        raise TypeError("expected a tensor of numbers")
    return x


cdef cnp.ndarray copy_into(cnp.ndarray out, cnp.ndarray x, int threads):
    cdef Copy job
    if cnp.PyArray_SIZE(x):
        begin_walk(&job.walk, x.ndim)
        join_walk(&job.walk, out, x.ndim)
        join_walk(&job.walk, x, x.ndim)
        run_copy(&job, x, threads)
    return out


cpdef cnp.ndarray copy(object array, int threads):
    cdef cnp.ndarray x = plain(array)
    return copy_into(new_array(x.ndim, x.shape, x.descr), x, threads)


def copy_bytes(cnp.ndarray out not None, cnp.ndarray x not None, int threads):
    if not (out.ndim == x.ndim == 1 and out.shape[0] == x.shape[0] and cnp.PyArray_ISWRITEABLE(out)):
        raise ValueError("expected two vectors of one length, the first of them writable")
    if not cnp.PyArray_TYPE(out) == cnp.PyArray_TYPE(x) == cnp.NPY_UINT8:
        raise TypeError("expected bytes")
    copy_into(out, x, threads)


cpdef cnp.ndarray contiguous(object x, int threads):
    return x if cnp.PyArray_IS_C_CONTIGUOUS(plain(x)) else copy(x, threads)


cdef cnp.ndarray new_like(cnp.ndarray x, cnp.dtype dtype):
    """An array of the same shape, whose axes lie in memory in the same order."""
    cdef Walk walk
    cdef int order[MOST_AXES]
    begin_walk(&walk, x.ndim)
    join_walk(&walk, x, x.ndim)
    sort_axes(&walk, 0, order)
    return new_array_in_order(x.ndim, x.shape, dtype, order)


cdef cnp.ndarray dense(object array, int threads):
    """Contiguous in some order of its axes."""
    cdef cnp.ndarray x = plain(array)
    cdef Walk walk
    begin_walk(&walk, x.ndim)
    join_walk(&walk, x, x.ndim)
    sort_axes(&walk, 0, NULL)
    collapse(&walk, 1)
    return x if walk.rank == 1 and walk.strides[0][0] == cnp.PyArray_ITEMSIZE(x) else contiguous(x, threads)


cdef cnp.ndarray floats(object x):
    """x as an aligned float32 array; any other type is an error."""
    cdef cnp.ndarray array = plain(x)
    if cnp.PyArray_TYPE(array) != cnp.NPY_FLOAT32 or not cnp.PyArray_ISNOTSWAPPED(array):
        raise TypeError(f"expected float32, not {array.dtype}")
    return array if cnp.PyArray_ISALIGNED(array) else array.copy()


cdef int lowest_of(cnp.ndarray integers) except 1:
    if cnp.PyArray_TYPE(integers) not in (cnp.NPY_INT8, cnp.NPY_UINT8):
        raise TypeError(f"expected int8 or uint8, not {integers.dtype}")
    return -128 if cnp.PyArray_TYPE(integers) == cnp.NPY_INT8 else 0


cdef cnp.ndarray contiguous_along(object x, int axis, int threads):
    """Contiguous along an axis, if x has it."""
    cdef cnp.ndarray array = plain(x)
    cdef int rank = array.ndim, along = axis + rank if axis < 0 else axis
    if not 0 <= along < rank or array.shape[along] <= 1 or array.strides[along] == cnp.PyArray_ITEMSIZE(array):
        return array
    cdef int order[MOST_AXES]
    move_last(order, rank, along)
    return copy_into(new_array_in_order(rank, array.shape, array.descr, order), array, threads)


cdef cnp.ndarray rows_along(object x, int axis, int threads):
    return contiguous_along(floats(x), axis, threads)


cdef cnp.ndarray float_rows(object x, int threads):
    return rows_along(x, -1, threads)


cdef int checked_axis(Py_ssize_t axis, int rank) except -1:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis + rank if axis < 0 else axis


def concatenate(Py_ssize_t axis, int threads, *parts):
    cdef cnp.ndarray first = plain(parts[0]), part, largest = first
    cdef cnp.npy_intp shape[MOST_AXES]
    cdef int rank = first.ndim, along = checked_axis(axis, rank), other
    memcpy(shape, first.shape, rank * sizeof(cnp.npy_intp))
    shape[along] = 0
    for x in parts:
        part = plain(x)
        if part.ndim != rank or not cnp.PyArray_EquivArrTypes(part, first):
            raise ValueError("the inputs differ in rank or type")
        for other in range(rank):
            if other != along and part.shape[other] != shape[other]:
                raise ValueError(f"the inputs differ in size on axis {other}")
        shape[along] += part.shape[along]
        if part.shape[along] > largest.shape[along] and part.strides[along]:
            largest = part

    # Channels that are innermost in memory stay so.
    cdef int order[MOST_AXES]
    cdef bint turned = rank > 2 and largest.shape[1] > 1 and largest.strides[1] == cnp.PyArray_ITEMSIZE(largest)
    move_last(order, rank, 1 if turned else rank - 1)
    cdef cnp.ndarray out = new_array_in_order(rank, shape, first.descr, order)
    cdef char* start = out.data
    cdef Copy job
    for part in parts:
        if cnp.PyArray_SIZE(part):
            begin_walk(&job.walk, rank)
            join_walk(&job.walk, part, rank)
            join_walk(&job.walk, part, rank)
            job.walk.data[0] = start
            memcpy(job.walk.strides[0], out.strides, rank * sizeof(Py_ssize_t))
            run_copy(&job, part, threads)
            start += part.shape[along] * out.strides[along]
    return out


cdef cnp.ndarray checked_indices(object indices, Py_ssize_t size):
    """A private int64 copy, counted from the front, that no other thread can change after the check."""
    cdef cnp.ndarray own = cnp.PyArray_FROM_OTF(
        indices, cnp.NPY_INT64, cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_ENSURECOPY
    )
    cdef int64_t* index = <int64_t*>own.data
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(own)):
        if not -size <= index[i] < size:
            raise IndexError(f"index {index[i]} is out of range for an axis of size {size}")
        if index[i] < 0:
            index[i] += size
    return own


cdef struct Gathering:
    char* out
    const char* table
    const int64_t* indices
    Py_ssize_t count, size, row_bytes, total, task_rows


cdef inline void gather_sized(const Gathering* job, Py_ssize_t start, size_t row_bytes) noexcept nogil:
    cdef const char* table = job.table + start // job.count * job.size * row_bytes
    cdef Py_ssize_t row, i = start % job.count
    for row in range(start, min(start + job.task_rows, job.total)):
        memcpy(job.out + row * row_bytes, table + job.indices[i] * row_bytes, row_bytes)
        i += 1
        if i == job.count:
            i = 0
            table += job.size * row_bytes


cdef void gather_rows(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Gathering* job = <const Gathering*>data
    if job.row_bytes == 4:
        gather_sized(job, index * job.task_rows, 4)
    elif job.row_bytes == 1:
        gather_sized(job, index * job.task_rows, 1)
    else:
        gather_sized(job, index * job.task_rows, job.row_bytes)


def gather(Py_ssize_t axis, int threads, data, indices):
    cdef cnp.ndarray table = contiguous(plain(data), threads)
    cdef int along = checked_axis(axis, table.ndim), other
    cdef cnp.ndarray chosen = checked_indices(indices, table.shape[along])
    cdef cnp.npy_intp shape[2 * MOST_AXES]
    cdef int after = table.ndim - along - 1
    memcpy(shape, table.shape, along * sizeof(cnp.npy_intp))
    if chosen.ndim:  # a scalar's shape is NULL
        memcpy(shape + along, chosen.shape, chosen.ndim * sizeof(cnp.npy_intp))
    memcpy(shape + along + chosen.ndim, table.shape + along + 1, after * sizeof(cnp.npy_intp))
    cdef cnp.ndarray out = new_array(along + chosen.ndim + after, shape, table.descr)
    if cnp.PyArray_NBYTES(out) == 0:
        return out

    cdef Gathering job
    job.out, job.table, job.indices = out.data, table.data, <const int64_t*>chosen.data
    job.count, job.size = cnp.PyArray_SIZE(chosen), table.shape[along]
    job.row_bytes = cnp.PyArray_ITEMSIZE(table)
    for other in range(along + 1, table.ndim):
        job.row_bytes *= table.shape[other]
    job.total = cnp.PyArray_NBYTES(out) // job.row_bytes
    job.task_rows = pieces(TASK_BYTES // 2, job.row_bytes)
    cdef double nanoseconds = job.total * (1.0 + job.row_bytes / 8.0)
    parallel_for(gather_rows, &job, pieces(job.total, job.task_rows), threads, nanoseconds, 0)
    return out
