"""NumPy's matmul on two arrays that are both new at every call. It chooses how the driver gets at `b`."""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from kinference.cpu.blocks cimport BAND, BLOCK, FLOAT32, even_length, pieces, prefetch_rows, round_up
from kinference.cpu.buffers cimport Buffer, borrow, new_floats
from kinference.cpu.gemm cimport (
    CLOSE_ROWS, DOTS, IN_PLACE, ONE_ROW, PACK, PACKED, Packed, Product, Rows, Source, begin_product, multiply
)
from kinference.cpu.layout cimport (
    Layout, Matrix, corner, format_number, integer_format, offset, pack_block, plan_layout
)
from kinference.cpu.movement cimport float_rows, floats
from kinference.cpu.runtime cimport active_kernels, parallel_for
from kinference.cpu.walks cimport MOST_AXES, Walk, address, begin_walk, collapse, join_walk, positions
from kinference.cpu.words cimport quantize_rows

cnp.import_array()

cdef enum:
    DOTS_ROWS = 4  # up to these rows, packing b is not repaid
    IN_PLACE_ROWS = 16
    QUANTIZE_FROM_ROWS = 112  # from these, quantizing b is, or packing it before the product
    PREPACK_FROM_ROWS = 512
    STRIP_BYTES = 8 << 20  # of b, packed at a time
    PACK_SPAN = 96  # the columns that one task packs
    COLUMN_STRIDE = BLOCK + 16
    LARGE_PRODUCT = 1 << 22  # multiply-adds, from which one matrix of a batch fills the threads


cdef struct Packing:
    Packed panels
    Matrix source
    Py_ssize_t groups, span


cdef void pack_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    """One block of the depth, for a group of panels."""
    cdef const Packing* job = <const Packing*>data
    cdef const Layout* layout = job.panels.layout
    cdef Py_ssize_t row, column, count
    cdef Py_ssize_t at = index // job.groups * layout.block, first = index % job.groups * job.span
    cdef Py_ssize_t rows = min(layout.block, layout.depth - at), columns = min(job.span, job.panels.columns - first)
    cdef Py_ssize_t step = layout.block if layout.header_rows else BAND
    cdef Matrix source = corner(job.source, at, first)
    cdef char* place
    if layout.header_rows and source.row_stride != 1:
        # Integers are made a column at a time, but memory is read faster along many columns at once.
        for row from 0 <= row < rows by BAND:
            count = min(rows - row - BAND, BAND)
            prefetch_rows(corner(source, row + BAND, 0).data, source.row_stride, count, columns)
            layout.kernels.transpose(
                <float*>scratch + row, COLUMN_STRIDE, corner(source, row, 0).data, source.row_stride,
                min(rows - row, BAND), columns,
            )
        source = Matrix(<float*>scratch, 1, COLUMN_STRIDE)
    for row from 0 <= row < rows by step:
        for column from 0 <= column < columns by layout.width:
            place = <char*>job.panels.data + (first + column) // layout.width * layout.panel_bytes
            place += offset(layout, at + row)
            count = min(layout.width, columns - column)
            if count < layout.width:
                memset(place, 0, offset(layout, at + row + step) - offset(layout, at + row))
            pack_block(layout, place, 0, corner(source, row, column), min(step, rows - row), count)


cdef int multiply_prepacked(
    const Layout* layout, Rows a, Matrix b, Py_ssize_t columns, float* c, int threads
) except -1:
    """Pack b beforehand, a strip of columns at a time."""
    cdef Buffer words = quantize_rows(&a, layout, threads)
    cdef Py_ssize_t start, panels = pieces(columns, layout.width)
    cdef Py_ssize_t most = round_up(pieces(STRIP_BYTES, layout.panel_bytes), 2)
    cdef Py_ssize_t strip = even_length(panels, most, 2) * layout.width
    cdef Buffer memory = borrow(strip // layout.width * layout.panel_bytes)
    cdef Packing job
    job.span = round_up(PACK_SPAN, layout.width)
    cdef Product product
    for start from 0 <= start < columns by strip:
        job.panels, job.source = Packed(layout, memory.data, min(strip, columns - start)), corner(b, 0, start)
        job.groups = pieces(job.panels.columns, job.span)
        parallel_for(
            pack_some, &job, job.groups * pieces(layout.depth, layout.block), threads,
            0.15 * layout.per_step * layout.depth * job.panels.columns,
            4 * job.span * COLUMN_STRIDE if layout.header_rows else 0,
        )
        begin_product(&product, PACKED, job.panels, c + start)
        product.a, product.c_stride = a, columns
        multiply(&product, threads)
    return 0


cdef Source source_for(Py_ssize_t rows, Py_ssize_t depth, Matrix b, Py_ssize_t columns) noexcept:
    if b.row_stride == 1 and depth > 1 and (b.column_stride != 1 or columns == 1):
        return DOTS if rows <= DOTS_ROWS else PACK
    if b.column_stride == 1 and rows == 1 and columns > CLOSE_ROWS:
        return ONE_ROW
    if b.column_stride == 1 and (rows <= IN_PLACE_ROWS or 0 <= b.row_stride <= CLOSE_ROWS):
        return IN_PLACE
    return PACK


cdef int multiply_batch(
    Walk* batch, Rows a, Matrix b, Py_ssize_t depth, Py_ssize_t columns, float* c, int precision, int threads
) except -1:
    cdef Py_ssize_t matrix
    cdef int format = FLOAT32
    cdef bint large = <double>a.count * depth * columns >= LARGE_PRODUCT
    if large and a.count >= QUANTIZE_FROM_ROWS:
        format = integer_format(active_kernels(), precision, depth, columns)
    cdef Layout layout = plan_layout(active_kernels(), format, depth)
    cdef Source source = source_for(a.count, depth, b, columns)
    cdef Product product
    if format == FLOAT32 and not (large and source == PACK and a.count >= PREPACK_FROM_ROWS):
        begin_product(&product, source, Packed(&layout, NULL, columns), c)
        product.a, product.plain_b, product.batch = a, b, batch
        return multiply(&product, threads)
    for matrix in range(positions(batch, batch.rank)):
        a.data = <float*>address(batch, 0, matrix, batch.rank)
        b.data = <float*>address(batch, 1, matrix, batch.rank)
        multiply_prepacked(&layout, a, b, columns, c + matrix * a.count * columns, threads)
    return 0


def matmul(str precision, int threads, left, right, cnp.ndarray out=None):
    """Both operands are float32. `out` is contiguous, of the result's shape, and overlaps neither."""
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

    cdef Walk batch
    cdef int rank = max(a.ndim, b.ndim) - 2
    begin_walk(&batch, rank)
    if not (join_walk(&batch, a, a.ndim - 2) and join_walk(&batch, b, b.ndim - 2)):
        raise ValueError("the batch axes do not broadcast")
    cdef cnp.npy_intp shape[MOST_AXES]
    memcpy(shape, batch.shape, rank * sizeof(cnp.npy_intp))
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

    columns = b.shape[b.ndim - 1]
    cdef Rows left_rows = Rows(NULL, a.shape[a.ndim - 2], a.strides[a.ndim - 2] // 4, NULL, NULL, 0)
    cdef Matrix matrix = Matrix(NULL, b.strides[b.ndim - 2] // 4, 1 if columns == 1 else b.strides[b.ndim - 1] // 4)
    collapse(&batch, 0)
    cdef int inner = batch.rank - 1
    if inner >= 0 and batch.strides[1][inner] == 0 and (
        left_rows.count == 1 or batch.strides[0][inner] == 4 * left_rows.count * left_rows.stride
    ):
        # Matrices that share b and follow one another are one taller matrix.
        left_rows.stride = batch.strides[0][inner] // 4 // left_rows.count
        left_rows.count *= batch.shape[inner]
        batch.rank = inner
    multiply_batch(&batch, left_rows, matrix, depth, columns, <float*>out.data, format_number(precision), threads)
    return out
