"""Attention, a tile of queries at a time.

A task takes one head and a range of query tiles. It packs that head's keys and values once; each tile then
makes its own few rows of scores, their softmax and its result, so no full score matrix exists. The mask's
values give each query a span of keys outside which its weights are zero, and keys outside the spans of a
tile are never multiplied. With very few queries, packing does not pay and keys are read where they lie.
With many, and a precision that allows it, both products are in int16.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memset

from kinference.cpu.blocks cimport (
    BLOCK, FLOAT32, INT16, Kernels, Quantizing, Scores, Tile, even_length, ki_flush_denormals, ki_restore_float_mode, pieces,
    prefetch_rows, round_up,
)
from kinference.cpu.buffers cimport Buffer, borrow, new_floats
from kinference.cpu.layout cimport Layout, Matrix, offset, pack_block, plan_layout
from kinference.cpu.movement cimport float_rows
from kinference.cpu.rows cimport exponentiate, multiply_row
from kinference.cpu.runtime cimport active_kernels, parallel_for, team_size

cnp.import_array()

cdef enum:
    PACK_FROM_QUERIES = 3
    MOST_TILE_ROWS = 8
    SPANS_A_TASK = 32
    WORD_STRIDE = (BLOCK >> 1) + 16  # a block of int16 and, in the last word, its scale

#TUNE
cdef Py_ssize_t INT16_FROM_QUERIES = 96
cdef Py_ssize_t INT16_FROM_KEYS = 112
cdef Py_ssize_t FETCH = 1
#END
def tune(name, v):
    global INT16_FROM_QUERIES, INT16_FROM_KEYS, FETCH
    if name == "INT16_FROM_QUERIES":
        old = INT16_FROM_QUERIES
        INT16_FROM_QUERIES = v
        return old
    if name == "INT16_FROM_KEYS":
        old = INT16_FROM_KEYS
        INT16_FROM_KEYS = v
        return old
    if name == "FETCH":
        old = FETCH
        FETCH = v
        return old
#ENDDEF

# A key whose mask is this far below the best of its row has weight zero for any score below 1e19.
cdef float OUT_OF_REACH = 1e20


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


cdef struct Head:
    # One task's view of its head.
    Py_ssize_t batch, head
    const Span* spans
    Py_ssize_t span_step
    const float* keys
    const float* values
    Py_ssize_t value_stride
    Layout value_layout  # in int16, of the keys from `first_key` on
    Py_ssize_t first_key
    float* scores
    float* words  # the left operand of a tile in int16


cdef Span joint_span(const Job* job, const Head* head, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t unit) noexcept nogil:
    """The keys that any of these queries weighs, starting on a multiple of `unit`."""
    cdef Span joint = Span(0, 0, False)
    cdef const Span* span
    cdef Py_ssize_t query
    if not head.span_step:
        stop = first + 1
    for query in range(first, stop):
        span = head.spans + query * head.span_step
        if span.start < span.stop:
            joint.start = min(joint.start, span.start) if joint.stop else span.start
            joint.stop = max(joint.stop, span.stop)
    joint.start -= joint.start % unit
    if job.mask.data:
        for query in range(first, stop):
            span = head.spans + query * head.span_step
            joint.masked |= span.masked or span.start != joint.start or span.stop != joint.stop
    return joint


cdef void pack_keys(const Job* job, Head* head, Span span, char* panels) noexcept nogil:
    cdef const Layout* layout = &job.key_layout
    cdef Py_ssize_t at
    for at from span.start <= at < span.stop by layout.width:
        pack_block(
            layout, panels + at // layout.width * layout.panel_bytes, 0,
            Matrix(<float*>head.keys + at * job.k.strides[2], 1, job.k.strides[2]),
            layout.depth, min(layout.width, span.stop - at),
        )
    head.keys = <float*>panels


cdef void pack_values(const Job* job, Head* head, Span span, float* values) noexcept nogil:
    cdef Py_ssize_t at
    for at from span.start <= at < span.stop by MOST_TILE_ROWS:
        job.kernels.copy(
            values + at * job.value_stride, job.value_stride, head.values + at * head.value_stride,
            head.value_stride, min(MOST_TILE_ROWS, span.stop - at), job.v.shape[3],
        )
    head.values, head.value_stride = values, job.value_stride


cdef void quantize_values(const Job* job, Head* head, char* panels) noexcept nogil:
    # Values share scales, so the span is the whole head's however its queries are shared out.
    cdef Span span = joint_span(job, head, 0, job.queries, 1)
    cdef Layout layout = plan_layout(job.kernels, INT16, span.stop - span.start)
    cdef Py_ssize_t at, column, size = job.v.shape[3]
    for at from 0 <= at < layout.depth by layout.block:
        for column from 0 <= column < size by layout.width:
            pack_block(
                &layout, panels + column // layout.width * layout.panel_bytes + offset(&layout, at), 0,
                Matrix(<float*>head.values + (span.start + at) * head.value_stride + column, head.value_stride, 1),
                min(layout.block, layout.depth - at), min(layout.width, size - column),
            )
    head.values, head.value_layout, head.first_key = <float*>panels, layout, span.start


cdef inline void begin_tile(Tile* tile, const float* a, Py_ssize_t a_stride, int rows, int steps) noexcept nogil:
    tile.a, tile.a_stride, tile.rows, tile.steps = a, a_stride, rows, steps
    tile.bias, tile.accumulate, tile.prefetch, tile.prefetch_step = NULL, False, <const char*>a, 0


cdef void quantize_left(const Job* job, const Head* head, Tile* tile) noexcept nogil:
    cdef float* scales = head.words + WORD_STRIDE - 1
    cdef Quantizing blocks = Quantizing(
        head.words, scales, tile.a, WORD_STRIDE, WORD_STRIDE, tile.a_stride, tile.rows, tile.steps, 0
    )
    job.kernels.quantize_int16(&blocks)
    tile.a, tile.a_stride, tile.a_scales = head.words, WORD_STRIDE, scales
    tile.steps = tile.block_steps = pieces(tile.steps, 2)


cdef void score(const Job* job, const Head* head, Py_ssize_t first, int rows, Span span) noexcept nogil:
    cdef const Layout* layout = &job.key_layout
    cdef Py_ssize_t at, row, size = layout.depth
    cdef Tile tile
    begin_tile(&tile, row_of(&job.q, head.batch, head.head, first), job.q.strides[2], rows, size)
    if not job.packs_keys:
        for at from span.start <= at < span.stop by BLOCK:
            for row in range(rows):
                job.kernels.dots(
                    head.scores + row * job.score_stride + at, tile.a + row * tile.a_stride,
                    head.keys + at * job.k.strides[2], job.k.strides[2], min(span.stop - at, BLOCK), size, False,
                )
        return
    if layout.format == INT16:
        quantize_left(job, head, &tile)
    tile.b = <const char*>head.keys + span.start // layout.width * layout.panel_bytes
    tile.b_stride, tile.c_stride = layout.row_bytes, job.score_stride
    for at from span.start <= at < span.stop by layout.width:
        tile.c, tile.columns = head.scores + at, min(layout.width, span.stop - at)
        job.kernels.multiply[layout.format](&tile)
        tile.b += layout.panel_bytes


cdef void weigh(const Job* job, const Head* head, Py_ssize_t first, int rows, Span joint, float* sums) noexcept nogil:
    """Turn the scores into weights that still have to be divided by their sums."""
    cdef float* start = head.scores + joint.start
    cdef const float* mask = row_of(&job.mask, head.batch, head.head, first) + joint.start if joint.masked else NULL
    exponentiate(
        job.kernels, Scores(start, start, mask, job.score_stride, job.mask.strides[2], job.scale, rows, 0, 0),
        joint.stop - joint.start, first + job.causal_reach - joint.start, sums,
    )


cdef inline void clear(float* row, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    if start < stop:
        memset(row + start, 0, 4 * (stop - start))


cdef void mix(const Job* job, const Head* head, float* out, int rows, Span span) noexcept nogil:
    cdef Py_ssize_t at, column, size = job.v.shape[3]
    cdef Py_ssize_t width = even_length(size, job.kernels.tile_columns, job.kernels.lanes)
    cdef Tile tile
    for at from span.start <= at < span.stop by BLOCK:
        begin_tile(&tile, head.scores + at, job.score_stride, rows, min(span.stop - at, BLOCK))
        tile.b_stride, tile.c_stride, tile.accumulate = 4 * head.value_stride, job.out.strides[2], at > span.start
        for column from 0 <= column < size by width:
            tile.b = <const char*>(head.values + at * head.value_stride + column)
            tile.c, tile.columns = out + column, min(width, size - column)
            job.kernels.multiply[FLOAT32](&tile)


cdef void mix_in_int16(const Job* job, const Head* head, float* out, int rows, Span span) noexcept nogil:
    cdef const Layout* layout = &head.value_layout
    cdef Py_ssize_t at, row, column, size = job.v.shape[3], begin = max(span.start, head.first_key)
    cdef Py_ssize_t start = begin - (begin - head.first_key) % layout.block
    cdef Tile tile
    for row in range(rows):
        clear(head.scores + row * job.score_stride, start, span.start)
    for at from start <= at < span.stop by layout.block:
        begin_tile(&tile, head.scores + at, job.score_stride, rows, min(span.stop - at, layout.block))
        quantize_left(job, head, &tile)
        tile.b = <const char*>head.values + offset(layout, at - head.first_key)
        tile.b_stride, tile.c_stride, tile.accumulate = layout.row_bytes, job.out.strides[2], at > start
        for column from 0 <= column < size by layout.width:
            tile.c, tile.columns = out + column, min(layout.width, size - column)
            job.kernels.multiply[INT16](&tile)
            tile.b += layout.panel_bytes


cdef void divide(const Job* job, float* out, int rows, const float* sums) noexcept nogil:
    cdef Py_ssize_t row, size = job.v.shape[3]
    for row in range(rows):
        if sums[row] > 0:
            multiply_row(job.kernels, out, 1 / sums[row], size)
        else:
            clear(out, 0, size)
            if not (job.zero_if_empty if sums[row] == 0 else job.zero_if_nan):
                multiply_row(job.kernels, out, INFINITY, size)  # 0 * inf is NaN
        out += job.out.strides[2]


cdef inline void fetch(const Heads* x, Py_ssize_t batch, Py_ssize_t head, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    prefetch_rows(row_of(x, batch, head, first), x.strides[2], stop - first, x.shape[3])


cdef void fetch_ahead(const Job* job, const Head* head, Py_ssize_t tile) noexcept nogil:
    """A head's rows lie far apart, so each tile prefetches the like part of the next head."""
    cdef Py_ssize_t batch = head.batch, following = head.head + 1
    if following == job.out.shape[1]:
        batch, following = batch + 1, 0
    cdef Py_ssize_t first = tile * job.queries // job.tiles, stop = (tile + 1) * job.queries // job.tiles
    fetch(&job.q, batch, following, first, stop)
    fetch(&job.out, batch, following, first, stop)
    if following % job.groups == 0:
        first, stop = tile * job.keys // job.tiles, (tile + 1) * job.keys // job.tiles
        fetch(&job.k, batch, following // job.groups, first, stop)
        fetch(&job.v, batch, following // job.groups, first, stop)


cdef void attend(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef unsigned mode = ki_flush_denormals()
    cdef Py_ssize_t part = index % job.parts, plane = index // job.parts, width = job.kernels.tile_columns
    cdef Head head
    memset(&head, 0, sizeof(head))
    head.batch, head.head = plane // job.out.shape[1], plane % job.out.shape[1]
    head.spans = job.spans + job.span_rows * (
        head.batch % job.mask.shape[0] * job.mask.shape[1] + head.head % job.mask.shape[1]
    )
    head.span_step = job.span_rows > 1
    head.keys = row_of(&job.k, head.batch, head.head // job.groups, 0)
    head.values, head.value_stride = row_of(&job.v, head.batch, head.head // job.groups, 0), job.v.strides[2]
    head.words = <float*>scratch
    head.scores = head.words + MOST_TILE_ROWS * WORD_STRIDE
    cdef char* keys = <char*>(head.scores + MOST_TILE_ROWS * job.score_stride)

    cdef Py_ssize_t tile, first, stop
    cdef Py_ssize_t first_tile = part * job.tiles // job.parts, stop_tile = (part + 1) * job.tiles // job.parts
    cdef Span span = joint_span(
        job, &head, first_tile * job.queries // job.tiles, stop_tile * job.queries // job.tiles, width
    )
    cdef bint integers = job.key_layout.format == INT16
    if job.packs_keys:
        pack_keys(job, &head, span, keys)
    if integers:
        quantize_values(job, &head, keys + packed_key_bytes(job))
    elif job.packs_values:
        pack_values(job, &head, span, <float*>(keys + packed_key_bytes(job)))
    cdef float sums[MOST_TILE_ROWS]
    cdef float* out
    for tile in range(first_tile, stop_tile):
        first, stop = tile * job.queries // job.tiles, (tile + 1) * job.queries // job.tiles
        span, out = joint_span(job, &head, first, stop, width), row_of(&job.out, head.batch, head.head, first)
        if FETCH and job.tiles > 1:
            fetch_ahead(job, &head, tile)
        score(job, &head, first, stop - first, span)
        weigh(job, &head, first, stop - first, span, sums)
        if integers:
            mix_in_int16(job, &head, out, stop - first, span)
        else:
            mix(job, &head, out, stop - first, span)
        divide(job, out, stop - first, sums)
    ki_restore_float_mode(mode)


cdef inline Py_ssize_t packed_key_bytes(const Job* job) noexcept nogil:
    return pieces(job.keys, job.key_layout.width) * job.key_layout.panel_bytes if job.packs_keys else 0


cdef Py_ssize_t scratch_bytes(const Job* job) noexcept nogil:
    cdef Py_ssize_t size = 4 * MOST_TILE_ROWS * (WORD_STRIDE + job.score_stride) + packed_key_bytes(job)
    if job.key_layout.format == INT16:
        return size + pieces(job.v.shape[3], job.key_layout.width) * plan_layout(job.kernels, INT16, job.keys).panel_bytes
    return size + (4 * job.keys * job.value_stride if job.packs_values else 0)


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
        job.tiles = pieces(job.queries, job.kernels.tile_rows)
        job.score_stride = round_up(job.keys, 32) + 16  # an odd number of cache lines, so rows use different sets
        job.value_stride = round_up(job.v.shape[3], job.kernels.lanes)
        job.packs_keys = job.queries >= PACK_FROM_QUERIES
        job.packs_values = job.tiles > 1 or job.value_stride != job.v.shape[3]
        cdef bint integers = self.may_quantize and job.kernels.fast_int16 and 48 <= job.k.shape[3] <= BLOCK
        integers = integers and job.queries >= INT16_FROM_QUERIES and job.keys >= INT16_FROM_KEYS
        job.key_layout = plan_layout(job.kernels, INT16 if integers else FLOAT32, job.k.shape[3])
        return True
