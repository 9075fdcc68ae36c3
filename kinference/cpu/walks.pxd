# Walking several strided arrays, broadcast to one shape, in step. Strides are in bytes.

cimport numpy as cnp

from kinference.cpu.blocks cimport Block


cdef enum:
    MOST_AXES = 64  # NumPy's own limit
    MOST_OPERANDS = 12


cdef struct Walk:
    int rank, operands
    cnp.npy_intp shape[MOST_AXES]
    char* data[MOST_OPERANDS]
    Py_ssize_t strides[MOST_OPERANDS][MOST_AXES]


cdef inline void begin_walk(Walk* walk, int rank) noexcept:
    cdef int axis
    walk.rank = rank
    walk.operands = 0
    for axis in range(rank):
        walk.shape[axis] = 1


cdef inline bint join_walk(Walk* walk, cnp.ndarray array, int rank) noexcept:
    """Add the first `rank` axes of an array, aligned with the walk's last. False if they do not broadcast."""
    cdef int axis, skipped = walk.rank - rank
    cdef cnp.npy_intp size
    for axis in range(walk.rank):
        size = 1 if axis < skipped else array.shape[axis - skipped]
        walk.strides[walk.operands][axis] = 0 if size == 1 else array.strides[axis - skipped]
        if walk.shape[axis] == 1:
            walk.shape[axis] = size
        elif size != 1 and size != walk.shape[axis]:
            return False
    walk.data[walk.operands] = array.data
    walk.operands += 1
    return True


cdef inline void move_last(int* order, int rank, int axis) noexcept:
    cdef int i
    for i in range(rank):
        order[i] = axis if i == rank - 1 else i + (i >= axis)


cdef inline void swap_with_next(Walk* walk, int axis) noexcept:
    cdef int operand
    cdef Py_ssize_t* strides
    walk.shape[axis], walk.shape[axis + 1] = walk.shape[axis + 1], walk.shape[axis]
    for operand in range(walk.operands):
        strides = walk.strides[operand] + axis
        strides[0], strides[1] = strides[1], strides[0]


cdef inline void sort_axes(Walk* walk, int guide, int* order) noexcept:
    """Put the axes in the order in which one operand has them in memory. Those that it repeats go first.

    Unless it is NULL, `order` gets each axis's former place.
    """
    cdef int i, j
    cdef Py_ssize_t* strides = walk.strides[guide]
    for i in range(walk.rank):
        if order:
            order[i] = i
        j = i
        while j and strides[j - 1] and (not strides[j] or abs(strides[j - 1]) < abs(strides[j])):
            swap_with_next(walk, j - 1)
            if order:
                order[j - 1], order[j] = order[j], order[j - 1]
            j -= 1


cdef inline void collapse(Walk* walk, int least_rank) noexcept:
    """Merge the axes that every operand crosses with one stride, then pad in front to `least_rank` axes."""
    cdef int axis, operand, rank = 0, padding
    cdef bint mergeable
    for axis in range(walk.rank):
        if walk.shape[axis] == 1:
            continue
        mergeable = rank > 0
        for operand in range(walk.operands):
            mergeable = mergeable and (
                walk.strides[operand][rank - 1] == walk.strides[operand][axis] * walk.shape[axis]
            )
        if mergeable:
            walk.shape[rank - 1] *= walk.shape[axis]
        else:
            walk.shape[rank] = walk.shape[axis]
            rank += 1
        for operand in range(walk.operands):
            walk.strides[operand][rank - 1] = walk.strides[operand][axis]
    padding = max(least_rank - rank, 0)
    walk.rank = rank + padding
    for axis in range(walk.rank - 1, -1, -1):
        walk.shape[axis] = walk.shape[axis - padding] if axis >= padding else 1
        for operand in range(walk.operands):
            walk.strides[operand][axis] = walk.strides[operand][axis - padding] if axis >= padding else 0


cdef inline bint view_as_rows(Block* block, cnp.ndarray x, cnp.ndarray like, int along) noexcept:
    """View floats, broadcast to the shape of `like`, as rows along one axis, if those are evenly spaced."""
    cdef Walk walk
    cdef int axis, rank = like.ndim
    if x.ndim > rank or not 0 <= along < rank:
        return False
    begin_walk(&walk, rank)
    for axis in range(rank):
        walk.shape[axis] = like.shape[axis]
    if not join_walk(&walk, x, x.ndim):
        return False
    for axis in range(rank):
        if walk.shape[axis] != like.shape[axis]:
            return False
    block.data, block.step = <float*>x.data, walk.strides[0][along] != 0
    walk.shape[along] = 1
    collapse(&walk, 1)
    block.stride = walk.strides[0][0] // 4
    return walk.rank == 1


cdef inline Py_ssize_t positions(const Walk* walk, int rank) noexcept nogil:
    """How many positions the first `rank` axes have."""
    cdef Py_ssize_t count = 1
    cdef int axis
    for axis in range(rank):
        count *= walk.shape[axis]
    return count


cdef inline char* address(const Walk* walk, int operand, Py_ssize_t position, int rank) noexcept nogil:
    """Where an operand is at one of the positions of the first `rank` axes."""
    cdef char* data = walk.data[operand]
    cdef int axis
    for axis in range(rank - 1, 0, -1):
        data += position % walk.shape[axis] * walk.strides[operand][axis]
        position //= walk.shape[axis]
    return data + position * walk.strides[operand][0] if rank else data


cdef struct Patches:
    # The last two axes of a walk, cut into patches of at most rows x columns.
    Py_ssize_t rows, columns, down, across, count


cdef struct Patch:
    Py_ssize_t position, row, column, rows, columns


cdef inline Patches cut(const Walk* walk, Py_ssize_t elements, Py_ssize_t most_columns) noexcept:
    cdef Patches patches
    patches.columns = max(min(walk.shape[walk.rank - 1], most_columns), 1)
    patches.rows = max(elements // patches.columns, 1)
    patches.down = (walk.shape[walk.rank - 2] + patches.rows - 1) // patches.rows
    patches.across = (walk.shape[walk.rank - 1] + patches.columns - 1) // patches.columns
    patches.count = positions(walk, walk.rank - 2) * patches.down * patches.across
    return patches


cdef inline Patch patch_at(const Walk* walk, const Patches* patches, Py_ssize_t index) noexcept nogil:
    cdef Patch patch
    patch.column = index % patches.across * patches.columns
    patch.row = index // patches.across % patches.down * patches.rows
    patch.position = index // patches.across // patches.down
    patch.rows = min(patches.rows, walk.shape[walk.rank - 2] - patch.row)
    patch.columns = min(patches.columns, walk.shape[walk.rank - 1] - patch.column)
    return patch


cdef inline char* patch_address(const Walk* walk, int operand, const Patch* patch) noexcept nogil:
    cdef const Py_ssize_t* strides = walk.strides[operand] + walk.rank - 2
    cdef char* plane = address(walk, operand, patch.position, walk.rank - 2)
    return plane + patch.row * strides[0] + patch.column * strides[1]
