"""The one driver of matrix products: c = epilogue(a b + bias).

A task is a chunk of rows by a group of panels. For each block of the depth it runs every tile of rows
against the group's panels, which stay in L2, and meanwhile prefetches the panels that come next, a little at
every step. Rows of `a` are read where they lie. A `b` that is not packed beforehand is packed a block at a
time, or read in place when there are too few rows to repay that. The epilogue runs on each finished tile.

Each element is summed in an order that the shapes alone decide, so threads do not change results.
"""

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy

from kinference.cpu.blocks cimport (
    Block, Kernels, Tile, block_length, ki_flush_denormals, ki_restore_float_mode, pieces, prefetch_rows
)
from kinference.cpu.buffers cimport new_floats
from kinference.cpu.elementwise cimport BlockProgram, Code, interpret
from kinference.cpu.movement cimport contiguous, float_rows, floats
from kinference.cpu.panels cimport Matrix, Panels, pack_block
from kinference.cpu.runtime cimport active_kernels, parallel_for, team_size
from kinference.cpu.walks cimport (
    MOST_AXES, MOST_OPERANDS, Walk, address, begin_walk, collapse, join_walk, positions
)

cnp.import_array()

cdef Py_ssize_t[16] T
T[:13] = [256, 96, 1024, 288, 16, 16, 4, 1536, 192, 1, 1, 64, 1]
def tune(int i, v):
    T[i] = v

cdef enum Source:
    PACKED  # b is in panels
    PACK  # each task packs its blocks of b
    IN_PLACE  # b's rows are read where they lie
    DOTS  # b's columns are contiguous, and read where they lie


cdef struct Product:
    const Kernels* kernels
    Walk batch  # a, then b
    Py_ssize_t rows, depth, columns, a_stride, b_row_stride, b_column_stride
    float* c
    const float* bias
    const Code* epilogue
    Block operands[MOST_OPERANDS]  # the epilogue's inputs; the first stands for the product
    Source source
    Py_ssize_t block, tiles, chunks, panels, groups, tasks, team
    const float* next_weights
    Py_ssize_t next_depth, next_panels


cdef struct Share:
    # One task's part of a product.
    const float* a
    Matrix b
    float* c
    Py_ssize_t first_tile, stop_tile, first_panel, stop_panel
    const float* next_panel
    Py_ssize_t next_depth


cdef void finish_tile(const Product* job, const Tile* tile, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef Block blocks[MOST_OPERANDS]
    cdef int i
    blocks[0] = Block(tile.c, tile.c_stride, 1)
    for i in range(1, job.epilogue.inputs):
        blocks[i] = job.operands[i]
        blocks[i].data += row * blocks[i].stride + column * blocks[i].step
    interpret(job.epilogue, blocks, blocks, tile.rows, tile.columns)


cdef void multiply_block(const Product* job, const Share* share, Py_ssize_t at, float* scratch) noexcept nogil:
    """Add the block of the depth that starts at `at` to a task's part of the product."""
    cdef const Kernels* kernels = job.kernels
    cdef Py_ssize_t width = kernels.tile_columns, depth = min(job.block, job.depth - at)
    cdef Py_ssize_t i, panel, index, row, column, tiles = share.stop_tile - share.first_tile
    cdef bint last = at + depth == job.depth
    cdef Tile tile
    tile.a_stride, tile.c_stride, tile.depth, tile.accumulate = job.a_stride, job.columns, depth, at > 0

    # Panels from `packed_from` on are read from the scratch; in place, that is only one of partial width.
    cdef Py_ssize_t packed_from = share.stop_panel
    if job.source != PACKED:
        packed_from = share.first_panel if job.source == PACK else max(job.columns // width, share.first_panel)
    for row from 0 <= row < depth by 16:
        for panel in range(packed_from, share.stop_panel):
            pack_block(
                kernels, scratch + ((panel - packed_from) * depth + row) * width, &share.b,
                at + row, panel * width, min(depth - row, 16), min(width, job.columns - panel * width),
            )

    # What follows a packed block is the panel's next block, or the first block of the thread's next task.
    cdef const float* ahead = share.b.data + (share.first_panel * job.depth + at + depth) * width
    cdef Py_ssize_t ahead_stride = job.depth * width, ahead_depth = min(job.block, job.depth - at - depth)
    if last:
        ahead, ahead_stride = share.next_panel, share.next_depth * width
        ahead_depth = min(block_length(share.next_depth), share.next_depth)
    tile.prefetch_step = min(pieces(4 * width * ahead_depth, depth * tiles), T[8]) if job.source == PACKED else 0

    for index in range(share.first_tile, share.stop_tile):
        row = index * job.rows // job.tiles
        tile.rows = (index + 1) * job.rows // job.tiles - row
        tile.a = share.a + row * job.a_stride + at
        for panel in range(share.first_panel, share.stop_panel):
            column = panel * width
            tile.columns = min(width, job.columns - column)
            tile.c = share.c + row * job.columns + column
            tile.bias = job.bias + column if last and job.bias else NULL
            if job.source == PACKED:
                tile.b, tile.b_stride = share.b.data + (panel * job.depth + at) * width, width
                tile.prefetch = <const char*>(ahead + (panel - share.first_panel) * ahead_stride) + (index - share.first_tile) * depth * tile.prefetch_step
            elif panel >= packed_from:
                tile.b, tile.b_stride = scratch + (panel - packed_from) * depth * width, width
                tile.prefetch = <const char*>tile.b
            else:
                tile.b, tile.b_stride = share.b.data + at * share.b.row_stride + column, share.b.row_stride
                tile.prefetch = <const char*>tile.b
            if T[10] and job.source != IN_PLACE:
                prefetch_rows(tile.c, tile.c_stride, tile.rows, tile.columns)
                if last and job.epilogue:
                    for i in range(1, job.epilogue.inputs):
                        if job.operands[i].step and job.operands[i].stride:
                            prefetch_rows(job.operands[i].data + row * job.operands[i].stride + column, job.operands[i].stride, tile.rows, tile.columns)
            kernels.multiply(&tile)
            if last and job.epilogue:
                finish_tile(job, &tile, row, column)


cdef void multiply_by_dots(const Product* job, const Share* share) noexcept nogil:
    cdef Py_ssize_t row, column, at, width = job.kernels.tile_columns, stride = share.b.column_stride
    cdef Py_ssize_t stop = min(share.stop_panel * width, job.columns)
    for column from share.first_panel * width <= column < stop by 4:
        for at from 0 <= at < job.depth by job.block:
            for row in range(job.rows):
                job.kernels.dots(
                    share.c + row * job.columns + column, share.a + row * job.a_stride + at,
                    share.b.data + column * stride + at, stride,
                    min(stop - column, 4), min(job.block, job.depth - at), at > 0,
                )


cdef void multiply_share(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Product* job = <const Product*>data
    cdef Py_ssize_t at, group = index % job.groups, chunk = index // job.groups % job.chunks
    cdef Py_ssize_t matrix = index // job.groups // job.chunks
    cdef Share share
    share.a = <const float*>address(&job.batch, 0, matrix, job.batch.rank)
    share.b = Matrix(<const float*>address(&job.batch, 1, matrix, job.batch.rank), job.b_row_stride, job.b_column_stride)
    share.c = job.c + matrix * job.rows * job.columns
    share.first_tile, share.stop_tile = chunk * job.tiles // job.chunks, (chunk + 1) * job.tiles // job.chunks
    share.first_panel, share.stop_panel = group * job.panels // job.groups, (group + 1) * job.panels // job.groups
    cdef Py_ssize_t member = ((index + 1) * job.team + job.tasks - 1) // job.tasks - 1
    if job.source == PACKED:
        share.next_depth = job.depth
        share.next_panel = share.b.data + share.stop_panel % job.panels * job.depth * job.kernels.tile_columns
        if T[9] and job.next_weights and index + 1 == job.tasks * (member + 1) // job.team:
            share.next_depth = job.next_depth
            share.next_panel = job.next_weights + (job.next_panels * member // job.team if job.chunks == 1 else 0) * job.next_depth * job.kernels.tile_columns
    cdef unsigned mode = ki_flush_denormals()
    if job.source == DOTS:
        multiply_by_dots(job, &share)
    else:
        for at from 0 <= at < job.depth by job.block:
            multiply_block(job, &share, at, <float*>scratch)
    ki_restore_float_mode(mode)


cdef int run_product(Product* job, int threads) except -1:
    """Cut a product, none of whose sizes is 0, into tasks and run them."""
    cdef Py_ssize_t width = job.kernels.tile_columns, matrices = positions(&job.batch, job.batch.rank)
    cdef double nanoseconds = <double>matrices * (100 + <double>job.depth * job.columns * (job.rows + 6) / 100)
    cdef int team = team_size(threads, nanoseconds)
    cdef Py_ssize_t chunk_rows, group_columns
    job.tiles, job.panels = pieces(job.rows, job.kernels.tile_rows), pieces(job.columns, width)
    job.block = block_length(job.depth)
    if job.source == PACKED:
        chunk_rows, group_columns = T[0], T[1] if job.rows > T[11] else width
    elif job.source == PACK:
        chunk_rows, group_columns = T[2], T[3]
    else:
        chunk_rows, group_columns = job.rows, T[7]
        if job.source == IN_PLACE:
            job.block = T[4]
    job.chunks = pieces(job.rows, chunk_rows)
    job.groups = pieces(job.panels, pieces(group_columns, width))
    if team > 1:
        # Make the tasks many enough, and a multiple of the threads.
        while job.groups < job.panels and (matrices * job.chunks * job.groups) % team:
            job.groups += 1
        if job.source != DOTS and matrices * job.chunks * job.groups < 4 * team and (matrices * job.chunks * job.groups) % team:
            job.chunks = min(job.tiles, job.chunks * team)
    cdef Py_ssize_t scratch_panels = pieces(job.panels, job.groups) if job.source == PACK else job.source == IN_PLACE
    job.tasks = matrices * job.chunks * job.groups
    job.team = min(team, job.tasks)
    return parallel_for(
        multiply_share, job, matrices * job.chunks * job.groups, team, nanoseconds,
        4 * scratch_panels * job.block * width,
    )


cdef bint view_as_rows(Block* block, cnp.ndarray x, cnp.ndarray like) noexcept:
    """View x, broadcast to the shape of `like`, as rows one stride apart. False if it cannot be."""
    cdef Walk walk
    cdef int axis, rank = like.ndim
    if x.ndim > rank:
        return False
    begin_walk(&walk, rank)
    memcpy(walk.shape, like.shape, rank * sizeof(cnp.npy_intp))
    if not join_walk(&walk, x, x.ndim):
        return False
    for axis in range(rank):
        if walk.shape[axis] != like.shape[axis]:
            return False
    block.data, block.step = <float*>x.data, walk.strides[0][rank - 1] != 0
    walk.rank -= 1
    collapse(&walk, 1)
    block.stride = walk.strides[0][0] // 4
    return walk.rank == 1


@cython.final
cdef class Linear:
    """x times packed weights, plus a bias vector, through an epilogue whose other inputs follow x."""

    cdef Panels weights
    cdef cnp.ndarray bias
    cdef BlockProgram epilogue
    cdef int threads

    def __init__(self, Panels weights not None, bias, BlockProgram epilogue, int threads):
        self.weights, self.epilogue, self.threads = weights, epilogue, threads
        self.bias = None if bias is None else contiguous(floats(bias), 1)
        if bias is not None and bias.shape != (weights.columns,):
            raise ValueError("the bias must have one value a column")

    def __call__(self, x, *others):
        cdef cnp.ndarray a = float_rows(x, self.threads)
        cdef Product job
        cdef int i, rank = a.ndim
        if rank == 0 or a.shape[rank - 1] != self.weights.depth:
            raise ValueError(f"the last axis must have the weights' {self.weights.depth} elements")
        cdef cnp.npy_intp shape[MOST_AXES]
        memcpy(shape, a.shape, rank * sizeof(cnp.npy_intp))
        shape[rank - 1] = self.weights.columns
        cdef cnp.ndarray out = new_floats(rank, shape)
        cdef Block rows
        if not view_as_rows(&rows, a, a):
            a = contiguous(a, self.threads)
            view_as_rows(&rows, a, a)

        cdef list operands = [float_rows(other, self.threads) for other in others]
        cdef bint fused = self.epilogue is not None and len(operands) == self.epilogue.code.inputs - 1
        for i in range(len(operands)):
            fused = fused and view_as_rows(&job.operands[i + 1], operands[i], out)

        job.kernels, job.source = self.weights.kernels, PACKED
        job.batch.rank = 0
        job.next_weights = NULL
        if self.weights.successor is not None:
            job.next_weights, job.next_depth = self.weights.successor.data, self.weights.successor.depth
            job.next_panels = pieces(self.weights.successor.columns, job.kernels.tile_columns)
        job.batch.data[0], job.batch.data[1] = a.data, <char*>self.weights.data
        job.depth, job.columns = self.weights.depth, self.weights.columns
        job.rows, job.a_stride, job.c = cnp.PyArray_SIZE(a) // job.depth, rows.stride, <float*>out.data
        job.bias = NULL if self.bias is None else <float*>self.bias.data
        job.epilogue = &self.epilogue.code if fused else NULL
        if job.rows:
            run_product(&job, self.threads)
        return out if fused or self.epilogue is None else self.epilogue(out, *operands)


def matmul(int threads, left, right, cnp.ndarray out=None):
    """NumPy's matmul on float32. `out` is contiguous, of the result's shape, and overlaps neither operand."""
    cdef cnp.ndarray a = floats(left), b = floats(right)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("a matrix product takes no scalars")
    cdef bint drop_row = a.ndim == 1, drop_column = b.ndim == 1
    if drop_row:
        a = a[None]
    if drop_column:
        b = b[:, None]
    cdef Py_ssize_t rows = a.shape[a.ndim - 2], depth = a.shape[a.ndim - 1], columns = b.shape[b.ndim - 1]
    if b.shape[b.ndim - 2] != depth:
        raise ValueError(f"the inner sizes {depth} and {b.shape[b.ndim - 2]} differ")
    if columns == 1 and rows > 1:
        # The transposed product has the same layout, and fills its vectors.
        a, b = b.swapaxes(-1, -2), a.swapaxes(-1, -2)
    a = float_rows(a, threads)
    if b.strides[b.ndim - 2] != 4:
        b = float_rows(b, threads)

    cdef Product job
    cdef int rank = max(a.ndim, b.ndim) - 2
    begin_walk(&job.batch, rank)
    if not (join_walk(&job.batch, a, a.ndim - 2) and join_walk(&job.batch, b, b.ndim - 2)):
        raise ValueError("the batch axes do not broadcast")
    cdef cnp.npy_intp shape[MOST_AXES]
    memcpy(shape, job.batch.shape, rank * sizeof(cnp.npy_intp))
    if not drop_row:
        shape[rank] = rows
        rank += 1
    if not drop_column:
        shape[rank] = columns
        rank += 1
    if out is None:
        out = new_floats(rank, shape)
    elif (<object>out).shape != tuple([shape[i] for i in range(rank)]) or not cnp.PyArray_ISCARRAY(floats(out)):
        raise ValueError(f"out must have the shape {tuple([shape[i] for i in range(rank)])}")
    if cnp.PyArray_SIZE(out) == 0 or depth == 0:
        out.fill(0)
        return out

    job.kernels, job.c, job.bias, job.epilogue = active_kernels(), <float*>out.data, NULL, NULL
    job.rows, job.depth, job.columns = a.shape[a.ndim - 2], depth, b.shape[b.ndim - 1]
    job.a_stride, job.b_row_stride = a.strides[a.ndim - 2] // 4, b.strides[b.ndim - 2] // 4
    job.b_column_stride = 1 if job.columns == 1 else b.strides[b.ndim - 1] // 4
    collapse(&job.batch, 0)
    cdef int inner = job.batch.rank - 1
    if inner >= 0 and job.batch.strides[1][inner] == 0 and (
        job.rows == 1 or job.batch.strides[0][inner] == 4 * job.rows * job.a_stride
    ):
        # Matrices that share b and follow one another are one taller matrix.
        job.a_stride = job.batch.strides[0][inner] // 4 // job.rows
        job.rows *= job.batch.shape[inner]
        job.batch.rank = inner
    if job.b_row_stride == 1 and depth > 1 and (job.b_column_stride != 1 or job.columns == 1):
        job.source = DOTS if job.rows <= T[6] else PACK
    else:
        job.source = IN_PLACE if job.rows <= T[5] and job.b_column_stride == 1 else PACK
    run_product(&job, threads)
    return out
