"""The one driver of matrix products, in every format: c = epilogue(a b + bias).

A task is a chunk of rows by a group of panels. For each stretch of the depth it runs every tile of rows
against the group's panels, which stay in L2, and meanwhile prefetches the panels that come next, a little at
every step. Rows of `a` are read where they lie. A `b` that is not packed beforehand is packed a block at a
time, or read in place when that would not be repaid. The epilogue runs on each finished tile.

Each element is summed in an order that the shapes and strides alone decide, so threads do not change results.
"""

from libc.stdint cimport uint16_t

from kinference.cpu.blocks cimport (
    BAND, BLOCK, FLOAT32, GRID_ROWS, INT8, INT16, Ending, Quantizing, Tile, even_length, ki_flush_denormals,
    ki_has_spare_pipes, ki_l2_bytes, ki_restore_float_mode, pieces, prefetch_line, prefetch_rows, round_up,
)
from kinference.cpu.elementwise cimport interpret
from kinference.cpu.layout cimport corner, offset, pack_block
from kinference.cpu.runtime cimport parallel_for, team_size
from kinference.cpu.walks cimport address, positions

cdef enum:
    CHUNK_ROWS = 128
    NARROW_COLUMNS = 32
    LONE_CHUNK_ROWS = 208  # two short chunks would each read all the weights
    FEW_ROWS = 64  # up to these, memory sets the pace and a task is one panel
    PACK_CHUNK_ROWS = 1024  # every chunk packs b anew
    MOST_GROUP_COLUMNS = 288
    STREAMS = 64  # the rows of b that are read side by side, in place
    STREAMED_COLUMNS = 1536
    ONE_ROW_COLUMNS = 8192
    DOTS_A_TASK = 1 << 17  # multiply-adds for each row
    RESULT_STRIDE = BLOCK + 16
    QUANTIZED_ROWS = 4
    STREAM_AHEAD = 2  # panels
    CACHED_C_BYTES = 400000  # a larger result is prefetched tile by tile

cdef Py_ssize_t l2_bytes = ki_l2_bytes()
cdef Py_ssize_t widen_from_rows = 1 << 30 if ki_has_spare_pipes() else 48


cdef struct Job:
    const Product* product
    Py_ssize_t stretch, tiles, chunks, panels, groups, tasks, team
    Py_ssize_t run_panels  # of a group that is a block of the reader, how many are in L2 together
    bint widens  # whether narrow weights are unpacked once for all tiles, not in each
    int tile_format
    Py_ssize_t staged_floats  # the start of the scratch, which holds staged panels
    bint fetches_c


cdef struct Upcoming:
    # The stretch that each of a task's panels prefetches.
    const char* data
    Py_ssize_t panel_bytes, size


cdef struct Share:
    # One task's part of a product.
    const float* a
    Matrix b
    float* c
    Py_ssize_t c_stride, first_tile, stop_tile, first_panel, stop_panel
    Upcoming after


cdef inline Upcoming stretch_of(const Packed* b, Py_ssize_t panel, Py_ssize_t at) noexcept nogil:
    cdef Py_ssize_t start = offset(b.layout, at), size = offset(b.layout, at + b.layout.stretch) - start
    return Upcoming(b.data + panel * b.layout.panel_bytes + start, b.layout.panel_bytes, size)


cdef inline Block operand_at(const Product* product, int i, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef Block block = product.operands[i]
    block.data += row * block.stride + column * block.step
    return block


cdef inline bint finishes_late(const Product* product) noexcept nogil:
    """Whether the tiles are so narrow that the epilogue should run on several at a time."""
    if product.epilogue == NULL or product.b.columns > NARROW_COLUMNS:
        return False
    return not (product.epilogue.in_tile or product.reader or product.batch)


cdef void run_ended_tile(
    const Product* product, Tile* tile, int format, Py_ssize_t row, Py_ssize_t column
) noexcept nogil:
    """The tile's floats never leave L1."""
    cdef const Ending* ending = product.ending
    cdef float storage[BLOCK + 16]
    cdef Py_ssize_t i, at
    tile.c, tile.c_stride = <float*>((<size_t>storage + 63) & ~<size_t>63), product.b.layout.width
    for i in range(row, row + tile.rows):
        at = i * ending.stride + column
        if ending.addend_grid.given:
            prefetch_line(ending.addend + at + tile.columns - 1)
        elif ending.addend:
            prefetch_rows(<const float*>ending.addend + at, 0, 1, tile.columns)
        if ending.out_grid.given:
            prefetch_line(ending.out + at + tile.columns - 1)
        else:
            prefetch_rows(<const float*>ending.out + at, 0, 1, tile.columns)
    product.b.layout.kernels.multiply[format](tile)
    product.b.layout.kernels.end_tile(ending, tile, row, column)


cdef void run_tile(
    const Job* job, Tile* tile, int format, Py_ssize_t row, Py_ssize_t column, bint last
) noexcept nogil:
    cdef const Product* product = job.product
    cdef const Code* code = product.epilogue if last and not finishes_late(product) else NULL
    cdef Block blocks[MOST_OPERANDS]
    cdef int i
    tile.scale = product.scale + column if last and product.scale else NULL
    tile.bias = product.bias + column if last and product.bias else NULL
    tile.b_zeros = product.b_zeros + column if product.b_zeros else NULL
    tile.addend, tile.rectifies, tile.fetches = NULL, False, job.fetches_c and not product.reader
    if product.ending:
        run_ended_tile(product, tile, format, row, column)
        return
    if code != NULL and code.in_tile and (code.inputs == 1 or product.operands[1].step):
        if code.inputs > 1:
            tile.addend, tile.addend_stride = operand_at(product, 1, row, column).data, product.operands[1].stride
        tile.rectifies, code = code.rectifies, NULL
    for i in range(1, code.inputs if code else 0):
        blocks[i] = operand_at(product, i, row, column)
        if job.fetches_c and blocks[i].step and blocks[i].stride:
            prefetch_rows(blocks[i].data, blocks[i].stride, tile.rows, tile.columns)
    product.b.layout.kernels.multiply[format](tile)
    if code:
        blocks[0] = Block(tile.c, tile.c_stride, 1)
        interpret(code, blocks, blocks, tile.rows, tile.columns)


cdef void widen(const Layout* layout, float* out, const char* stretch, Tile* tile) noexcept nogil:
    cdef Py_ssize_t i, count = tile.steps * layout.width
    if layout.group_rows:
        tile.b = stretch
        layout.kernels.unpack_grid(out, tile, layout.format)
    else:
        for i from 0 <= i < count by BLOCK:
            layout.kernels.widen(out + i, <const uint16_t*>stretch + i, layout.format, min(count - i, BLOCK))


cdef inline Py_ssize_t staged_size(const Layout* layout, Py_ssize_t steps) noexcept nogil:
    """The floats that a stretch of one panel takes in the scratch. One that has a header is one block."""
    return (steps + layout.header_rows) * layout.width


cdef Py_ssize_t stage(
    const Job* job, const Share* share, Py_ssize_t at, Tile* tile, float* scratch
) noexcept nogil:
    """Put the panels that cannot be read where they lie in the scratch. Returns the first of them."""
    cdef const Product* product = job.product
    cdef Py_ssize_t depth = tile.steps
    cdef const Layout* layout = product.b.layout
    cdef Py_ssize_t i, panel, first = share.first_panel, width = layout.width, columns = product.b.columns
    if product.source == PACKED:
        if not job.widens:
            return share.stop_panel
        for panel in range(first, share.stop_panel):
            widen(
                layout, scratch + (panel - first) * staged_size(layout, depth),
                stretch_of(&product.b, panel, at).data, tile,
            )
        return first
    if product.source == IN_PLACE:  # only a ragged end would be read too far
        first = max(first, columns // width) if columns % layout.kernels.lanes else share.stop_panel
    for i from 0 <= i < depth by BAND:  # a band of all the panels at a time reads whole lines
        for panel in range(first, share.stop_panel):
            pack_block(
                layout, <char*>(scratch + ((panel - first) * depth + i) * width), 0,
                corner(share.b, at + i, panel * width), min(depth - i, BAND), min(width, columns - panel * width),
            )
    return first


cdef void multiply_stretch(
    const Job* job, const Share* share, Py_ssize_t at, Upcoming ahead, float* scratch
) noexcept nogil:
    """Add the stretch of the depth that starts at `at` to a task's part of the product."""
    cdef const Product* product = job.product
    cdef const Layout* layout = product.b.layout
    cdef const Rows* a = &product.a
    cdef Py_ssize_t index, panel, row, column, width = layout.width, first_step = at // layout.per_step
    cdef Py_ssize_t panels = share.stop_panel - share.first_panel, tiles = share.stop_tile - share.first_tile
    cdef bint last = at + job.stretch >= layout.depth
    cdef Tile tile
    tile.steps = min(job.stretch // layout.per_step, layout.steps - first_step)
    tile.a_stride, tile.c_stride, tile.accumulate = a.stride, share.c_stride, at > 0
    tile.block_steps, tile.a_zero = layout.block // layout.per_step, a.zero
    tile.group_steps = layout.group // layout.per_step
    cdef Py_ssize_t staged_from = stage(job, share, at, &tile, scratch), staged = staged_size(layout, tile.steps)

    cdef Upcoming own
    if product.source == PACKED:
        own = stretch_of(&product.b, share.first_panel, at)
    cdef Py_ssize_t pace = min(pieces(ahead.size, tile.steps * tiles), 4 * width), later, beyond

    cdef Py_ssize_t first_row = share.first_tile * a.count // job.tiles
    row, tile.rows = first_row, 0
    for index in range(share.first_tile, share.stop_tile):
        row += tile.rows
        tile.rows = (index + 1) * a.count // job.tiles - row
        tile.a = share.a + row * a.stride + first_step
        tile.a_scales = a.scales + row * a.stride + at // layout.block if a.scales else NULL
        tile.a_sums = a.sums + row * a.stride if a.sums else NULL
        for panel in range(panels):
            column = (share.first_panel + panel) * width
            tile.columns = min(width, product.b.columns - column)
            tile.c = share.c + row * share.c_stride + column
            tile.prefetch_step = pace
            tile.prefetch = ahead.data + panel * ahead.panel_bytes + (index - share.first_tile) * tile.steps * pace
            if share.first_panel + panel >= staged_from:
                tile.b = <const char*>(scratch + (share.first_panel + panel - staged_from) * staged)
                tile.b_stride = 4 * width
            elif product.source == PACKED:
                tile.b, tile.b_stride = own.data + panel * own.panel_bytes, layout.row_bytes
            else:
                tile.b, tile.b_stride = <const char*>corner(share.b, at, column).data, 4 * share.b.row_stride
                if index == share.first_tile:
                    later, beyond = panel + STREAM_AHEAD, panel + STREAM_AHEAD >= panels
                    tile.prefetch_step = tile.b_stride
                    tile.prefetch = <const char*>corner(
                        share.b, at + beyond * job.stretch, (share.first_panel + later - beyond * panels) * width
                    ).data
            run_tile(job, &tile, job.tile_format, row, column, last)
    if last and finishes_late(product):
        column = share.first_panel * width
        finish_rows(
            product, first_row, row + tile.rows - first_row, column, min(panels * width, product.b.columns - column)
        )


cdef void multiply_stretches(const Job* job, const Share* share, float* scratch) noexcept nogil:
    cdef const Packed* b = &job.product.b
    cdef Py_ssize_t at
    cdef bint goes_on
    for at from 0 <= at < b.layout.depth by job.stretch:
        goes_on = job.product.source == PACKED and at + job.stretch < b.layout.depth
        multiply_stretch(
            job, share, at, stretch_of(b, share.first_panel, at + job.stretch) if goes_on else share.after, scratch
        )


cdef void multiply_part(const Product* product, Py_ssize_t at, const char* after, bint fetches_c) noexcept nogil:
    """For a caller with tasks of its own: one stretch of a PACKED product, of which `a` holds just that stretch.

    `after` is the first panel's place in the stretch that the caller multiplies next. If it is NULL, nothing is
    prefetched.
    """
    cdef const Layout* layout = product.b.layout
    cdef Product whole = product[0]
    whole.a.data -= at // layout.per_step
    if whole.a.scales:
        whole.a.scales -= at // layout.block
    cdef Job job
    job.product, job.stretch, job.widens, job.tile_format = &whole, layout.stretch, False, layout.format
    job.tiles, job.fetches_c = pieces(whole.a.count, layout.kernels.tile_rows), fetches_c
    cdef Share run
    run.a, run.c, run.c_stride, run.first_tile, run.stop_tile = whole.a.data, whole.c, whole.c_stride, 0, job.tiles
    run.b = whole.plain_b
    cdef Py_ssize_t panel, panels = pieces(whole.b.columns, layout.width)
    cdef Py_ssize_t step = even_length(panels, pieces(3 * l2_bytes // (16 * 4 * BLOCK), layout.width), 1)
    for panel from 0 <= panel < panels by step:
        run.first_panel, run.stop_panel = panel, min(panel + step, panels)
        run.after = stretch_of(&whole.b, run.stop_panel, at)
        if after == NULL:
            run.after = Upcoming(whole.b.data, 0, 0)
        elif run.stop_panel == panels:
            run.after.data = after
        multiply_stretch(&job, &run, at, run.after, NULL)


cdef void narrow_result(
    Product* product, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t column, Py_ssize_t columns
) noexcept nogil:
    """Make the product stand for a part of its result. The caller says where a's and b's parts are."""
    cdef int i
    for i in range(1, product.epilogue.inputs if product.epilogue else 0):
        product.operands[i] = operand_at(product, i, row, column)
    product.c += row * product.c_stride + column
    product.a.count, product.b.columns = rows, columns
    product.scale = product.scale + column if product.scale else NULL
    product.bias = product.bias + column if product.bias else NULL
    product.b_zeros = product.b_zeros + column if product.b_zeros else NULL


cdef void finish_rows(
    const Product* product, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t column, Py_ssize_t columns
) noexcept nogil:
    """Run the epilogue on a part of the result that no tile wrote, at most a block wide."""
    if product.epilogue == NULL:
        return
    cdef Block blocks[MOST_OPERANDS]
    cdef Py_ssize_t i, at, height = BLOCK // columns
    for at from row <= at < row + rows by height:
        blocks[0] = Block(product.c + at * product.c_stride + column, product.c_stride, 1)
        for i in range(1, product.epilogue.inputs):
            blocks[i] = operand_at(product, i, at, column)
        interpret(product.epilogue, blocks, blocks, min(height, row + rows - at), columns)


cdef void multiply_by_dots(const Job* job, const Share* share) noexcept nogil:
    cdef const Product* product = job.product
    cdef const Layout* layout = product.b.layout
    cdef Py_ssize_t row, column, at, stop = min(share.stop_panel * layout.width, product.b.columns)
    for column from share.first_panel * layout.width <= column < stop by 4:
        for at from 0 <= at < layout.depth by layout.block:
            for row in range(product.a.count):
                layout.kernels.dots(
                    share.c + row * product.c_stride + column, share.a + row * product.a.stride + at,
                    corner(share.b, at, column).data, share.b.column_stride,
                    min(stop - column, 4), min(layout.block, layout.depth - at), at > 0,
                )


cdef void multiply_one_row(const Job* job, const Share* share) noexcept nogil:
    cdef const Layout* layout = job.product.b.layout
    cdef Py_ssize_t at, column, stop = min(share.stop_panel * layout.width, job.product.b.columns)
    for at from 0 <= at < layout.depth by 8:
        for column from share.first_panel * layout.width <= column < stop by BLOCK:
            layout.kernels.mix_rows(
                share.c + column, share.a + at, corner(share.b, at, column).data, share.b.row_stride,
                min(layout.depth - at, 8), min(stop - column, BLOCK), at > 0,
            )


cdef void quantize_block(
    const Layout* layout, const Rows* words, Py_ssize_t row, Py_ssize_t at, Rows x
) noexcept nogil:
    """Make the floats of x the block at depth `at` of the words, from `row` on."""
    cdef Py_ssize_t i, stride = words.stride
    cdef Quantizing blocks
    for i from 0 <= i < x.count by QUANTIZED_ROWS:
        blocks = Quantizing(
            <float*>words.data + (row + i) * stride + at // layout.per_step,
            <float*>words.scales + (row + i) * stride + at // layout.block,
            x.data + i * x.stride, stride, stride, x.stride,
            min(x.count - i, QUANTIZED_ROWS), min(layout.block, layout.depth - at), words.zero,
        )
        (layout.kernels.quantize_int8 if layout.format == INT8 else layout.kernels.quantize_int16)(&blocks)


cdef void multiply_into_words(const Job* job, Share whole, float* scratch) noexcept nogil:
    """The task's result is one block of the reader's rows. As floats it never leaves L2."""
    cdef const Product* product = job.product
    cdef Py_ssize_t panel, column = whole.first_panel * product.b.layout.width
    cdef Py_ssize_t row = whole.first_tile * product.a.count // job.tiles
    cdef float* floats = scratch + job.staged_floats
    cdef Rows result = Rows(
        floats, whole.stop_tile * product.a.count // job.tiles - row, RESULT_STRIDE, NULL, NULL, 0
    )
    cdef Share run = whole
    run.c, run.c_stride = floats - row * RESULT_STRIDE - column, RESULT_STRIDE
    for panel from whole.first_panel <= panel < whole.stop_panel by job.run_panels:
        run.first_panel, run.stop_panel = panel, min(panel + job.run_panels, whole.stop_panel)
        run.after = whole.after
        if run.stop_panel < whole.stop_panel:
            run.after = stretch_of(&product.b, run.stop_panel, 0)
        multiply_stretches(job, &run, scratch)
    quantize_block(product.reader, &product.words, row, column, result)


cdef Upcoming following(const Job* job, const Share* share, Py_ssize_t index) noexcept nogil:
    """What the thread that owns this task reads after it: its next task, or its part of the next product."""
    cdef const Packed* successor = &job.product.successor
    cdef Py_ssize_t member = pieces((index + 1) * job.team, job.tasks) - 1
    if successor.data == NULL or index + 1 < job.tasks * (member + 1) // job.team:
        return stretch_of(&job.product.b, share.stop_panel % job.panels, 0)
    cdef Py_ssize_t panels = pieces(successor.columns, successor.layout.width)
    return stretch_of(successor, panels * (member * job.chunks % job.team) // job.team, 0)


cdef void multiply_share(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Product* product = job.product
    cdef Py_ssize_t group = index % job.groups, chunk = index // job.groups % job.chunks
    cdef Py_ssize_t matrix = index // job.groups // job.chunks
    cdef Share share
    share.a, share.b, share.c = product.a.data, product.plain_b, product.c
    share.c_stride = product.c_stride
    if product.batch:
        share.a = <const float*>address(product.batch, 0, matrix, product.batch.rank)
        share.b.data = <float*>address(product.batch, 1, matrix, product.batch.rank)
        share.c += matrix * product.a.count * product.c_stride
    share.first_tile, share.stop_tile = chunk * job.tiles // job.chunks, (chunk + 1) * job.tiles // job.chunks
    share.first_panel, share.stop_panel = group * job.panels // job.groups, (group + 1) * job.panels // job.groups
    if product.reader:
        share.first_panel = group * product.reader.block // product.b.layout.width
        share.stop_panel = min((group + 1) * product.reader.block // product.b.layout.width, job.panels)
    share.after = following(job, &share, index) if product.source == PACKED else Upcoming(scratch, 0, 0)

    cdef bint flushes = product.b.layout.per_step == 1  # the scales of integers may be subnormal
    cdef unsigned mode = ki_flush_denormals() if flushes else 0
    if product.source == DOTS:
        multiply_by_dots(job, &share)
    elif product.reader:
        multiply_into_words(job, share, <float*>scratch)
    elif product.source == ONE_ROW:
        multiply_one_row(job, &share)
    else:
        multiply_stretches(job, &share, <float*>scratch)
    if flushes:
        ki_restore_float_mode(mode)


cdef void share_out(Job* job, Py_ssize_t matrices, Py_ssize_t chunk_rows, Py_ssize_t group_columns) noexcept nogil:
    """Cut the product into tasks of about this size, which the team can share evenly."""
    cdef const Product* product = job.product
    cdef Py_ssize_t width = product.b.layout.width
    job.tiles = pieces(product.a.count, product.b.layout.kernels.tile_rows)
    job.panels = pieces(product.b.columns, width)
    job.chunks = pieces(product.a.count, chunk_rows)
    job.groups = pieces(job.panels, pieces(group_columns, width))
    while job.groups < job.panels and matrices * job.chunks * job.groups % job.team:
        job.groups += 1
    if matrices * job.chunks * job.panels < 4 * job.team and product.source != DOTS:
        if matrices * job.chunks * job.groups % job.team or product.b.columns % width:
            job.chunks = min(job.tiles, round_up(job.chunks, job.team))
    job.tasks = matrices * job.chunks * job.groups
    job.team = min(job.team, job.tasks)


cdef bint quantizes_result(const Packed* b, Py_ssize_t rows, const Layout* reader, int threads) noexcept nogil:
    """Whether a product of integers should set `reader`. Either way its result is quantized to the same bits."""
    if b.layout.per_step == 1 or reader.per_step == 1 or reader.block % b.layout.width or rows == 0:
        return False
    return pieces(rows, CHUNK_ROWS) * pieces(b.columns, reader.block) >= 4 * team_size(threads, 1e9)


cdef int multiply(const Product* product, int threads) except -1:
    """Run a product, none of whose sizes is 0."""
    cdef const Layout* layout = product.b.layout
    cdef Py_ssize_t rows = product.a.count, columns = product.b.columns, staged_panels = 0
    cdef Py_ssize_t matrices = positions(product.batch, product.batch.rank) if product.batch else 1
    cdef double nanoseconds = <double>matrices * (100 + <double>layout.steps * columns * (rows + 6) / 100)
    cdef Py_ssize_t group_columns
    cdef Job job
    job.product, job.stretch, job.team = product, layout.stretch, team_size(threads, nanoseconds)
    job.widens = layout.row_bytes < 4 * layout.width and rows >= widen_from_rows
    job.widens |= layout.group_rows and rows > GRID_ROWS
    job.tile_format = layout.format if not job.widens else FLOAT32 if layout.per_step == 1 else INT16
    job.fetches_c = 4 * rows * columns > CACHED_C_BYTES and rows > FEW_ROWS
    if product.source == PACKED:
        # A group and the one that it prefetches share L2 with the rows. Small tasks end more evenly.
        group_columns = pieces(3 * l2_bytes, (8 if rows > CHUNK_ROWS and layout.per_step == 1 else 16) * 4 * BLOCK)
        group_columns = min(group_columns, MOST_GROUP_COLUMNS) if rows > FEW_ROWS else 1
        if CHUNK_ROWS < rows <= LONE_CHUNK_ROWS and layout.per_step == 1:
            share_out(&job, matrices, rows, 1)
        else:
            share_out(&job, matrices, CHUNK_ROWS, group_columns)
        if product.reader:
            job.run_panels, job.groups = pieces(group_columns, layout.width), pieces(columns, product.reader.block)
            job.tasks = job.chunks * job.groups
            job.team = min(job.team, job.tasks)
    elif product.source == PACK:
        share_out(&job, matrices, PACK_CHUNK_ROWS, MOST_GROUP_COLUMNS)
    elif product.source == IN_PLACE and product.plain_b.row_stride <= CLOSE_ROWS:
        share_out(&job, matrices, CHUNK_ROWS, columns)
    elif product.source == IN_PLACE:
        share_out(&job, matrices, rows, STREAMED_COLUMNS)
        job.stretch = STREAMS
    elif product.source == ONE_ROW:
        share_out(&job, matrices, rows, ONE_ROW_COLUMNS)
    else:
        share_out(&job, matrices, rows, pieces(DOTS_A_TASK, layout.depth))
    if product.source == PACK or job.widens:
        staged_panels = job.run_panels if product.reader else pieces(job.panels, job.groups)
    elif product.source == IN_PLACE:
        staged_panels = 1
    job.staged_floats = staged_panels * staged_size(layout, min(job.stretch // layout.per_step, layout.steps))
    cdef Py_ssize_t scratch_bytes = 4 * job.staged_floats
    if product.reader:
        scratch_bytes += 4 * pieces(job.tiles, job.chunks) * layout.kernels.tile_rows * RESULT_STRIDE
    return parallel_for(multiply_share, &job, job.tasks, job.team, nanoseconds, scratch_bytes)
