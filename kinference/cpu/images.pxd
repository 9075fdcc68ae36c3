cimport numpy as cnp

from kinference.cpu.elementwise cimport BlockProgram
from kinference.cpu.gemm cimport Product


cdef enum:
    AXES = 3  # an image with fewer has axes of size 1 in front


cdef struct Axis:
    # As in ops/windows.py.
    Py_ssize_t size, kernel, stride, dilation, before, after, windows


cdef struct Image:
    const float* data  # or bytes, for the operators that take those
    Py_ssize_t batch, channels, batch_step
    Py_ssize_t steps[AXES]  # in elements; a pixel's channels are contiguous
    Axis axes[AXES]
    Py_ssize_t pixels  # of the result, in the whole batch


cdef struct Place:
    # A pixel of the result.
    Py_ssize_t item
    Py_ssize_t at[AXES]


cdef class ImageOperator:
    cdef object sliding, known_sizes
    cdef Axis known_axes[AXES]
    cdef Py_ssize_t channels, results
    cdef cnp.ndarray scale, bias
    cdef BlockProgram epilogue
    cdef int threads

    cdef cnp.ndarray new_result(self, Image* image, cnp.ndarray x, cnp.dtype dtype)
    cdef int describe(self, Image* image, cnp.ndarray x) except -1
    cdef int run(self, const Image* image, Product* product) except -1


cdef inline Place place_of(const Image* image, Py_ssize_t pixel) noexcept nogil:
    cdef Place place
    cdef int axis
    for axis in range(AXES - 1, -1, -1):
        place.at[axis], pixel = pixel % image.axes[axis].windows, pixel // image.axes[axis].windows
    place.item = pixel
    return place


cdef inline Py_ssize_t tap_at(const Axis* axis, Py_ssize_t window, Py_ssize_t tap) noexcept nogil:
    return window * axis.stride + tap * axis.dilation - axis.before
