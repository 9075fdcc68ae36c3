"""Dense and grouped convolution as a product whose rows are the windows.

A task copies one stretch of a chunk of windows at a time, so their matrix never exists as a whole. Where each
window is one pixel of floats, nothing is copied.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint8_t
from libc.string cimport memset

from kinference.cpu.blocks cimport (
    BLOCK, INT8, Ending, Grid, Kernels, ki_flush_denormals, ki_l2_bytes, ki_restore_float_mode, pieces, round_up
)
from kinference.cpu.buffers cimport Buffer
from kinference.cpu.gemm cimport PACKED, begin_product, multiply, multiply_part, narrow_result, packed, quantize_block
from kinference.cpu.images cimport AXES, Axis, Image, Place, place_of, tap_at
from kinference.cpu.layout cimport offset
from kinference.cpu.movement cimport contiguous, contiguous_along, floats, lowest_of
from kinference.cpu.runtime cimport parallel_for, team_size
from kinference.cpu.words cimport byte_rows, fill_rows, flip_for, quantize_rows, word_stride

cnp.import_array()

cdef enum:
    CHUNK_ROWS = 128
    NARROW_CHUNK_FLOATS = 20000  # of windows, if the weights stay in L2 and so small chunks cost nothing
    BAND_COLUMNS = 512
    SCALES = 16  # room for those of one stretch

cdef Py_ssize_t l2_bytes = ki_l2_bytes()
cdef cnp.dtype FLOATS = cnp.PyArray_DescrFromType(cnp.NPY_FLOAT32)


cdef struct Job:
    const Image* image
    const Product* product
    Tasks tasks
    Py_ssize_t channels  # of one group
    Py_ssize_t item  # the bytes of an element
    uint8_t filler, flip  # each byte of the padding, and what an image of bytes is xored with
    Grid grid  # of the flipped bytes


cdef struct Run:
    # Elements `first` to `stop` of some neighbouring taps along the last axis, which are contiguous.
    Py_ssize_t tap, taps, first, stop


cdef inline void copy_rows(
    const Job* job, char* out, Py_ssize_t out_stride, const char* x, Py_ssize_t stride, Py_ssize_t rows,
    Py_ssize_t columns,
) noexcept nogil:
    cdef const Kernels* kernels = job.product.b.layout.kernels
    cdef Py_ssize_t at
    if job.item == 1:
        kernels.copy_bytes(<uint8_t*>out, out_stride, <const uint8_t*>x, stride, rows, columns, job.flip)
        return
    for at from 0 <= at < columns by BLOCK:
        kernels.copy(<float*>out + at, out_stride, <const float*>x + at, stride, rows, min(columns - at, BLOCK))


cdef void copy_run(
    const Job* job, char* out, Py_ssize_t stride, const char* line, Run run, Py_ssize_t window, Py_ssize_t count
) noexcept nogil:
    """One run of each of some neighbouring windows. `line` is NULL in the padding."""
    cdef const Axis* axis = &job.image.axes[AXES - 1]
    cdef Py_ssize_t x, rows, first, stop, step = job.image.steps[AXES - 1], item = job.item
    while count:
        x, rows, first, stop = tap_at(axis, window, run.tap), 1, run.first, run.stop
        if line and 0 <= x <= axis.size - run.taps:
            rows = min(count, (axis.size - run.taps - x) // axis.stride + 1)
        else:
            memset(out, job.filler, item * (stop - first))
            first, stop = max(first, -x * job.channels), min(stop, (axis.size - x) * job.channels)
        if line and first < stop:
            copy_rows(
                job, out + item * (first - run.first), stride, line + item * (x * step + first), axis.stride * step,
                rows, stop - first,
            )
        out, window, count = out + item * rows * stride, window + rows, count - rows


cdef void gather(
    const Job* job, const Task* task, Py_ssize_t at, Py_ssize_t stop, char* out, Py_ssize_t stride
) noexcept nogil:
    """Elements `at` to `stop` of the task's windows."""
    cdef const Image* image = job.image
    cdef const Axis* axes = &image.axes[0]
    cdef bint joined = axes[2].dilation == 1 and image.steps[2] == job.channels
    cdef Py_ssize_t taps = axes[2].kernel if joined else 1, length = taps * job.channels
    cdef Py_ssize_t start, count, z, y, tap, row = 0
    cdef Py_ssize_t first_start = at - at % length, first_tap = first_start // job.channels
    cdef Py_ssize_t first_y = first_tap // axes[2].kernel, tap_y, tap_z
    cdef const char* line
    cdef Place place
    while row < task.rows:
        place = place_of(image, task.row + row)
        count = min(task.rows - row, axes[2].windows - place.at[2])
        tap, tap_y, tap_z = first_tap % axes[2].kernel, first_y % axes[1].kernel, first_y // axes[1].kernel
        for start from first_start <= start < stop by length:
            z, y, line = tap_at(&axes[0], place.at[0], tap_z), tap_at(&axes[1], place.at[1], tap_y), NULL
            if 0 <= z < axes[0].size and 0 <= y < axes[1].size:
                line = <const char*>image.data + job.item * (place.item * image.batch_step + z * image.steps[0])
                line += job.item * (y * image.steps[1] + task.part * job.channels)
            copy_run(
                job, out + job.item * (row * stride + max(start - at, 0)), stride, line,
                Run(tap, taps, max(at - start, 0), min(stop - start, length)), place.at[2], count,
            )
            tap += taps
            if tap == axes[2].kernel:
                tap, tap_y = 0, tap_y + 1
                if tap_y == axes[1].kernel:
                    tap_y, tap_z = 0, tap_z + 1
        row += count


cdef Py_ssize_t left_stride(const Layout* layout) noexcept nogil:
    """Holds one stretch of a row, as floats or as words and scales. An odd number of cache lines."""
    return round_up(min(layout.stretch, layout.depth), 64) + SCALES


cdef Rows left_operand(const Layout* layout, Rows floats, Py_ssize_t at, float* scratch) noexcept nogil:
    """The stretch from `at` on, quantized into the scratch if the layout wants that."""
    if layout.per_step == 1:
        return floats
    cdef Py_ssize_t start, steps = (left_stride(layout) - SCALES) // layout.per_step, stride = steps + SCALES | 16
    cdef Rows words = Rows(
        scratch - at // layout.per_step, floats.count, stride, scratch + steps - at // layout.block, NULL,
        layout.kernels.byte_offset,
    )
    for start from at <= start < min(at + layout.stretch, layout.depth) by layout.block:
        quantize_block(layout, &words, 0, start, floats)
        floats.data += layout.block
    words.data, words.scales = scratch, scratch + steps
    return words


cdef Task task_at(const Tasks* tasks, const Product* product, Py_ssize_t index) noexcept nogil:
    cdef const Layout* layout = product.b.layout
    cdef Py_ssize_t band = index % tasks.bands, chunk = index // tasks.bands % tasks.chunks
    cdef Py_ssize_t panel = band * tasks.panels // tasks.bands, unit = layout.kernels.tile_rows
    cdef Py_ssize_t tiles = pieces(tasks.rows, unit)
    cdef Task task
    task.part = index // tasks.bands // tasks.chunks
    task.row, task.column = chunk * tiles // tasks.chunks * unit, panel * layout.width
    task.rows = min((chunk + 1) * tiles // tasks.chunks * unit, tasks.rows) - task.row
    task.columns = min((band + 1) * tasks.panels // tasks.bands * layout.width, tasks.columns) - task.column
    task.panels = product.b.data + (task.part * tasks.panels + panel) * layout.panel_bytes
    return task


cdef void convolve_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Layout* layout = job.product.b.layout
    cdef Task task = task_at(&job.tasks, job.product, index)
    cdef Product part = job.product[0]
    narrow_result(&part, task.row, task.rows, task.part * job.tasks.columns + task.column, task.columns)
    part.b.data = task.panels
    cdef Rows windows = Rows(<float*>scratch, task.rows, left_stride(layout), NULL, NULL, 0)
    cdef Py_ssize_t at, stop
    cdef unsigned mode = ki_flush_denormals() if layout.per_step == 1 else 0
    for at from 0 <= at < layout.depth by layout.stretch:
        stop = min(at + layout.stretch, layout.depth)
        gather(job, &task, at, stop, scratch, windows.stride)
        part.a = left_operand(layout, windows, at, <float*>scratch + task.rows * windows.stride)
        multiply_part(
            &part, at, task.panels + offset(layout, stop % layout.depth), at == 0 or stop == layout.depth
        )
    if layout.per_step == 1:
        ki_restore_float_mode(mode)


cdef void convolve_bytes(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    """The whole depth is one stretch, so that its sums are exact."""
    cdef const Job* job = <const Job*>data
    cdef const Layout* layout = job.product.b.layout
    cdef Task task = task_at(&job.tasks, job.product, index)
    cdef Product part = job.product[0]
    narrow_result(&part, task.row, task.rows, task.column, task.columns)
    cdef Ending ending = part.ending[0]
    cdef Py_ssize_t at = task.row * ending.stride + task.column, stride = 4 * word_stride(layout)
    ending.out += at * (1 if ending.out_grid.given else 4)
    if ending.addend:
        ending.addend += at * (1 if ending.addend_grid.given else 4)
    if ending.factors:
        ending.factors += task.column
    part.b.data, part.ending = task.panels, &ending
    part.a = byte_rows(<float*>scratch, layout, task.rows, job.grid, part.b_zeros != NULL)
    cdef char* windows = scratch if layout.format == INT8 else scratch + task.rows * stride
    gather(job, &task, 0, layout.depth, windows, stride)
    fill_rows(layout, &part.a, 0, task.rows, <uint8_t*>windows, stride, job.grid)
    cdef const char* after = part.successor.data
    if (index + 1) * job.tasks.team % job.tasks.count >= job.tasks.team:  # its thread has another task
        after = task_at(&job.tasks, job.product, index + 1).panels
    multiply_part(&part, 0, after, False)


cdef bint view_pixels(Rows* rows, const Image* image) noexcept:
    """View the image as the left operand, if its pixels are the windows and lie one stride apart."""
    cdef const Axis* axis
    cdef Py_ssize_t i, size, step, inner = 1
    rows[0] = Rows(image.data, image.pixels, 0, NULL, NULL, 0)
    for i in range(AXES - 1, -2, -1):
        size, step = image.batch, image.batch_step
        if i >= 0:
            axis = &image.axes[i]
            if axis.kernel > 1 or axis.stride > 1 or axis.before or axis.after:
                return False
            size, step = axis.size, image.steps[i]
        if inner == 1:
            rows.stride = step
        elif size > 1 and step != rows.stride * inner:
            return False
        inner *= size
    return True


cdef class Dense(ImageOperator):
    """`weights` has a part for each group, as filters.py arranges them."""

    def __init__(
        self, sliding, int threads, Panels weights not None, groups, channels, results, scale, bias, epilogue
    ):
        ImageOperator.__init__(self, sliding, threads, channels, results, scale, bias, epilogue)
        self.weights, self.groups = weights, groups

    cdef Tasks plan_tasks(
        self, Py_ssize_t parts, Py_ssize_t rows, Py_ssize_t most_rows, Py_ssize_t most_columns, int repeats
    ) noexcept:
        """Tasks of at most this size, which the team can share evenly. Each multiplies `repeats` times."""
        cdef const Layout* layout = &self.weights.layout
        cdef Py_ssize_t unit = layout.kernels.tile_rows, tiles = pieces(rows, unit)
        cdef Tasks tasks
        tasks.rows, tasks.columns = rows, self.results // parts
        tasks.panels = pieces(tasks.columns, layout.width)
        tasks.nanoseconds = <double>repeats * parts * (rows + 6) * layout.steps * (tasks.columns + 16) / 100
        tasks.team = team_size(self.threads, tasks.nanoseconds)
        tasks.chunks = pieces(tiles, most_rows // unit)
        tasks.bands = pieces(tasks.panels, most_columns // layout.width)
        while parts * tasks.chunks * tasks.bands % tasks.team:
            if tasks.chunks < tiles and rows * tasks.bands > tasks.columns * tasks.chunks // 2:
                tasks.chunks += 1
            elif tasks.bands < tasks.panels:
                tasks.bands += 1
            else:
                break
        tasks.chunk_rows, tasks.count = pieces(tiles, tasks.chunks) * unit, parts * tasks.chunks * tasks.bands
        return tasks

    cdef int run(self, const Image* image, Product* product) except -1:
        cdef const Layout* layout = &self.weights.layout
        cdef Buffer words
        product.b = packed(self.weights)
        if self.groups == 1 and view_pixels(&product.a, image):
            if self.weights.successor is not None:
                product.successor = packed(self.weights.successor)
            words = quantize_rows(&product.a, layout, self.threads)
            return multiply(product, self.threads)
        cdef Py_ssize_t panels = pieces(self.results // self.groups, layout.width)
        cdef bint narrow = 2 * panels * layout.panel_bytes <= l2_bytes
        cdef Job job
        job.image, job.product, job.channels = image, product, image.channels // self.groups
        job.item, job.filler = 4, 0
        cdef Py_ssize_t rows = CHUNK_ROWS
        if narrow:
            rows = min(NARROW_CHUNK_FLOATS // left_stride(layout), rows)
        job.tasks = self.plan_tasks(self.groups, image.pixels, rows, BAND_COLUMNS, 1)
        return parallel_for(
            convolve_some, &job, job.tasks.count, job.tasks.team, job.tasks.nanoseconds,
            8 * job.tasks.chunk_rows * (left_stride(layout) + 16),
        )


cdef Grid grid_of(cnp.ndarray integers, scale, zero) except *:
    return Grid(scale.item(), 0 if zero is None else zero.item(), lowest_of(integers), True)


@cython.final
cdef class IntegerDense(Dense):
    """IntegerConvolution, of ops/quantized_convolution.py. The weights are a model's own integers.

    If the addend broadcasts, `finish` takes the rounded floats and the inputs from the addend on.
    """

    cdef bint rectifies
    cdef object finish

    def __init__(self, sliding, int threads, Panels weights not None, channels, bint rectifies, finish):
        Dense.__init__(self, sliding, threads, weights, 1, channels, weights.columns, None, None, None)
        self.rectifies, self.finish = rectifies, finish

    def __call__(
        self, x, x_scale, x_zero, bias, factors, rounding_scale, rounding_zero, step, addend, addend_scale,
        addend_zero, y_scale, cnp.ndarray y_zero,
    ):
        cdef Image image
        cdef cnp.ndarray pixels = contiguous_along(x, 1, self.threads)
        cdef Grid grid = grid_of(pixels, x_scale, x_zero)
        cdef cnp.ndarray out = self.new_result(&image, pixels, FLOATS if y_zero is None else y_zero.descr)
        rest = None
        if addend is not None and addend.shape != (<object>out).shape:
            rest = addend, addend_scale, addend_zero, y_scale, y_zero
            out, addend, y_zero = self.new_result(&image, pixels, FLOATS), None, None
        cdef Product product
        cdef Ending ending
        memset(&ending, 0, sizeof(ending))
        begin_product(&product, PACKED, packed(self.weights), <float*>out.data)
        product.b_zeros, product.ending = self.weights.zeros, &ending
        if self.weights.successor is not None:
            product.successor = packed(self.weights.successor)
        ending.out, ending.stride, ending.rectifies = out.data, self.results, self.rectifies and rest is None
        if bias is not None:
            bias = self.channel_vector(bias)
            product.bias = <float*>(<cnp.ndarray>bias).data
        if factors is not None:
            factors = self.channel_vector(factors)
            ending.factors = <float*>(<cnp.ndarray>factors).data
        if rounding_zero is not None:
            ending.rounding, ending.step = grid_of(rounding_zero, rounding_scale, rounding_zero), step.item()
        if addend is not None:
            if addend_scale is None:
                addend = floats(addend)
            else:
                ending.addend_grid = grid_of(addend, addend_scale, addend_zero)
            addend = contiguous(addend.transpose(0, *range(2, out.ndim), 1), self.threads)
            ending.addend = (<cnp.ndarray>addend).data
        if y_zero is not None:
            ending.out_grid = grid_of(y_zero, y_scale, y_zero)
        if image.pixels:
            self.run_on_bytes(&image, &product, grid)
        return out if rest is None else self.finish(out, *rest)

    cdef cnp.ndarray channel_vector(self, vector):
        cdef cnp.ndarray array = contiguous(floats(vector), 1)
        if array.ndim != 1 or array.shape[0] != self.results:
            raise ValueError("the bias and the factors must have one value a channel")
        return array

    cdef int run_on_bytes(self, const Image* image, const Product* product, Grid grid) except -1:
        cdef const Layout* layout = &self.weights.layout
        cdef Job job
        job.image, job.product, job.channels, job.item = image, product, image.channels, 1
        job.flip, job.grid = flip_for(layout, grid.lowest), grid
        job.grid.lowest = layout.kernels.byte_offset - 128
        job.grid.zero += job.grid.lowest - grid.lowest
        job.filler = job.grid.zero
        cdef Py_ssize_t rows = min(l2_bytes // (12 * word_stride(layout)), CHUNK_ROWS)
        job.tasks = self.plan_tasks(1, image.pixels, max(rows, layout.kernels.tile_rows), BAND_COLUMNS, 1)
        return parallel_for(
            convolve_bytes, &job, job.tasks.count, job.tasks.team, job.tasks.nanoseconds,
            8 * job.tasks.chunk_rows * word_stride(layout),
        )
