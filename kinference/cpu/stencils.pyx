"""Pooling, and convolution whose channels keep to themselves or to narrow groups. A task is a few lines of the result."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint8_t
from libc.string cimport memset

from kinference.cpu.blocks cimport (
    BLOCK, Kernels, Window, ki_flush_denormals, ki_restore_float_mode, pieces, round_up
)
from kinference.cpu.gemm cimport Product, finish_rows
from kinference.cpu.images cimport AXES, Axis, Image, ImageOperator, Place, place_of, tap_at
from kinference.cpu.movement cimport contiguous, contiguous_along, floats, lowest_of
from kinference.cpu.runtime cimport active_kernels, parallel_for

cnp.import_array()

cdef enum:
    BLOCK_CHANNELS = 64
    TASK_ELEMENTS = 16 * BLOCK

cdef enum Mode:
    WEIGHTED, PEAK, MEAN, PADDED_MEAN

cdef float ones[BLOCK]
for channel in range(BLOCK):
    ones[channel] = 1


cdef struct Job:
    const Kernels* kernels
    const Image* image
    const Product* product
    Mode mode
    const float* weights  # [group, *kernel, channels]
    int group
    Py_ssize_t task_pixels


cdef inline Py_ssize_t taps_before(const Axis* axis, Py_ssize_t window, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t room = end - tap_at(axis, window, 0)
    return 0 if room <= 0 else axis.kernel if room >= axis.kernel * axis.dilation else pieces(room, axis.dilation)


cdef Py_ssize_t alike(const Axis* axis, Py_ssize_t window) noexcept nogil:
    """How many windows from this one on have the same taps inside the input."""
    cdef Py_ssize_t room = axis.size - 1 - tap_at(axis, window, axis.kernel - 1)
    if room < 0 or tap_at(axis, window, 0) < 0:
        return 1
    return min(room // axis.stride + 1, axis.windows - window)


cdef void slide(const Job* job, const Place* place, Py_ssize_t pixel, Py_ssize_t count) noexcept nogil:
    cdef const Image* image = job.image
    cdef const Product* product = job.product
    cdef const Axis* axis
    cdef const float* x = image.data + place.item * image.batch_step
    cdef const float* weights = job.weights
    cdef Py_ssize_t i, first, row, column, channels = image.channels, weight_step = channels
    cdef double divisor = 1
    cdef Window window
    for i in range(AXES - 1, -1, -1):
        axis = &image.axes[i]
        first = taps_before(axis, place.at[i], 0)
        window.taps[i] = taps_before(axis, place.at[i], axis.size) - first
        window.x_steps[i] = axis.dilation * image.steps[i]
        x += tap_at(axis, place.at[i], first) * image.steps[i]
        window.weight_steps[i] = weight_step if job.mode == WEIGHTED else 0
        if job.mode == WEIGHTED:
            weights, weight_step = weights + first * weight_step, weight_step * axis.kernel
        elif job.mode == MEAN:
            divisor *= window.taps[i]
        elif job.mode == PADDED_MEAN:
            divisor *= taps_before(axis, place.at[i], axis.size + axis.after)
    window.stride, window.out_stride = image.axes[AXES - 1].stride * image.steps[AXES - 1], channels
    window.group, window.turn_step = job.group, weight_step
    window.rectifies = product.epilogue != NULL and product.epilogue.rectifies and product.epilogue.inputs == 1
    window.factor = 1 / divisor if divisor else 0
    cdef Py_ssize_t width = min(channels, BLOCK if count == 1 else BLOCK_CHANNELS)
    cdef Py_ssize_t height = max(BLOCK // width & ~7, 1)
    for row from 0 <= row < count by height:
        for column from 0 <= column < channels by width:
            window.rows, window.columns = min(count - row, height), min(channels - column, width)
            window.x, window.out = x + row * window.stride + column, product.c + (pixel + row) * channels + column
            window.weights = weights + column if job.mode == WEIGHTED else ones
            window.scale = product.scale + column if product.scale else NULL
            window.bias = product.bias + column if product.bias else NULL
            (job.kernels.slide_peaks if job.mode == PEAK else job.kernels.slide_sums)(&window)
            if not window.rectifies:
                finish_rows(product, pixel + row, window.rows, column, window.columns)


cdef void slide_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Axis* across = &job.image.axes[AXES - 1]
    cdef Py_ssize_t count, pixel = index * job.task_pixels, stop = min(pixel + job.task_pixels, job.image.pixels)
    cdef Place place = place_of(job.image, pixel)
    cdef unsigned mode = ki_flush_denormals() if job.mode == WEIGHTED else 0
    while pixel < stop:
        count = min(alike(across, place.at[AXES - 1]), stop - pixel)
        slide(job, &place, pixel, count)
        pixel += count
        place.at[AXES - 1] += count
        if place.at[AXES - 1] == across.windows:
            place = place_of(job.image, pixel)
    if job.mode == WEIGHTED:
        ki_restore_float_mode(mode)


cdef int slide_all(
    const Image* image, const Product* product, Mode mode, const float* weights, int group, int threads
) except -1:
    cdef Py_ssize_t line = image.axes[AXES - 1].windows, pixels = pieces(TASK_ELEMENTS, image.channels)
    if line < 8 * pixels:
        pixels = round_up(pixels, line)
    cdef Job job = Job(active_kernels(), image, product, mode, weights, group, pixels)
    cdef double taps = <double>group * image.axes[0].kernel * image.axes[1].kernel * image.axes[2].kernel
    cdef double nanoseconds = <double>image.pixels * max(image.channels, 16) * (0.05 + 0.015 * taps)
    return parallel_for(slide_some, &job, pieces(image.pixels, job.task_pixels), threads, nanoseconds, 0)


def mixes(group):
    """Whether Depthwise takes groups of so many channels. Wider ones fill the vectors of a product."""
    return group in (1, 2, 4, 8) and group <= active_kernels().lanes


@cython.final
cdef class Depthwise(ImageOperator):
    """`weights` are [group, *kernel, channels], by turn and input channel: see ki_window."""

    cdef cnp.ndarray weights

    def __init__(self, sliding, int threads, weights, scale, bias, epilogue):
        group, *kernel, channels = weights.shape
        if tuple(kernel) != sliding.kernel or not mixes(group) or channels % group:
            raise ValueError("the weights do not fit the kernel")
        ImageOperator.__init__(self, sliding, threads, channels, channels, scale, bias, epilogue)
        self.weights = contiguous(floats(weights), 1)

    cdef int run(self, const Image* image, Product* product) except -1:
        return slide_all(image, product, WEIGHTED, <float*>self.weights.data, self.weights.shape[0], self.threads)


@cython.final
cdef class Pool(ImageOperator):
    """The "peak", the "mean", or the "padded mean", in which padding counts as zeros."""

    cdef Mode mode

    def __init__(self, sliding, int threads, str kind):
        ImageOperator.__init__(self, sliding, threads)
        self.mode = {"peak": PEAK, "mean": MEAN, "padded mean": PADDED_MEAN}[kind]

    cdef int run(self, const Image* image, Product* product) except -1:
        return slide_all(image, product, self.mode, NULL, 1, self.threads)


cdef struct BytePeaks:
    const Image* image
    uint8_t* out
    uint8_t unsigning


cdef void raise_peaks(
    uint8_t* peaks, const uint8_t* x, Py_ssize_t count, uint8_t unsigning
) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t peak, value
    for i in range(count):
        peak, value = peaks[i] ^ unsigning, x[i] ^ unsigning
        peaks[i] = max(peak, value) ^ unsigning


cdef void pool_line(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const BytePeaks* job = <const BytePeaks*>data
    cdef const Image* image = job.image
    cdef const Axis* axes = &image.axes[0]
    cdef Py_ssize_t z, y, x, window, channels = image.channels
    cdef Place place = place_of(image, index * axes[2].windows)
    cdef uint8_t* out = job.out + index * axes[2].windows * channels
    cdef const uint8_t* line
    memset(out, job.unsigning, axes[2].windows * channels)
    for z in range(taps_before(axes, place.at[0], 0), taps_before(axes, place.at[0], axes[0].size)):
        for y in range(taps_before(axes + 1, place.at[1], 0), taps_before(axes + 1, place.at[1], axes[1].size)):
            line = <const uint8_t*>image.data + place.item * image.batch_step
            line += tap_at(axes, place.at[0], z) * image.steps[0] + tap_at(axes + 1, place.at[1], y) * image.steps[1]
            for window in range(axes[2].windows):
                for x in range(taps_before(axes + 2, window, 0), taps_before(axes + 2, window, axes[2].size)):
                    raise_peaks(
                        out + window * channels, line + tap_at(axes + 2, window, x) * image.steps[2], channels,
                        job.unsigning,
                    )


@cython.final
cdef class BytePool(ImageOperator):
    """The peak of int8 or uint8. A task is one line of the result."""

    def __call__(self, x):
        cdef Image image
        cdef cnp.ndarray pixels = contiguous_along(x, 1, self.threads)
        cdef cnp.ndarray out = self.new_result(&image, pixels, pixels.descr)
        cdef BytePeaks job = BytePeaks(&image, <uint8_t*>out.data, -lowest_of(pixels))
        if image.pixels:
            parallel_for(
                pool_line, &job, image.pixels // image.axes[2].windows, self.threads, 0.1 * cnp.PyArray_SIZE(pixels), 0
            )
        return out
