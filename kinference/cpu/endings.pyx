# cython: binding=False
"""How classifiers end, each way in one pass: on one row, a NumPy call costs as much as a small model."""

cimport cython
cimport numpy as cnp
from libc.math cimport exp, fabs
from libc.stdint cimport int64_t
from libc.string cimport memset

from kinference.cpu.blocks cimport BLOCK, Apply, Block, pieces
from kinference.cpu.buffers cimport new_array, new_floats
from kinference.cpu.elementwise cimport find_operation
from kinference.cpu.movement cimport contiguous, floats
from kinference.cpu.runtime cimport parallel_for

import numpy as np

cnp.import_array()

cdef enum:
    NONE, SOFTMAX, LOGISTIC

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC")
cdef cnp.dtype INT64 = np.dtype(np.int64)


cdef struct Job:
    const double* factors
    const double* offsets
    const char* raw
    float* out
    int64_t* best
    Py_ssize_t rows, width, row_bytes, column_bytes
    bint doubles
    int transform
    Apply function


cdef void transform_rows(const Job* job, float* out, Py_ssize_t rows) noexcept nogil:
    """A softmax's rows have their peaks at 0 already."""
    cdef Py_ssize_t row, i, width = job.width
    cdef Block block
    cdef double total
    for i from 0 <= i < rows * width by BLOCK:
        block = Block(out + i, 0, 1)
        job.function(&block, &block, NULL, 1, min(<Py_ssize_t>BLOCK, rows * width - i))
    for row in range(rows if job.transform == SOFTMAX else 0):
        total = 0
        for i in range(width):
            total += out[i]
        for i in range(width):
            out[i] /= <float>total
        out += width


cdef void end_rows(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef Py_ssize_t row, i, best, first = index * BLOCK, stop = min(first + BLOCK, job.rows)
    cdef const char* raw
    cdef float* out
    cdef float peak
    cdef bint has_nan
    for row in range(first, stop):
        out = job.out + row * job.width
        for i in range(job.width):
            raw = job.raw + row * job.row_bytes + i * job.column_bytes
            out[i] = (
                (<const double*>raw)[0] if job.doubles else <double>(<const float*>raw)[0]
            ) * job.factors[i] + job.offsets[i]
        peak, best, has_nan = out[0], 0, False
        for i in range(job.width):
            peak, has_nan = max(peak, out[i]), has_nan | (out[i] != out[i])
        for i in range(job.width - 1, -1, -1):  # without branches. The first NaN wins, as in NumPy
            best += (i - best) * (out[i] != out[i] if has_nan else out[i] == peak)
        job.best[row] = best
        for i in range(job.width if job.transform == SOFTMAX else 0):
            out[i] -= peak
    if job.transform != NONE:
        transform_rows(job, job.out + first * job.width, stop - first)


@cython.final
cdef class Ending:
    """The `ending` of ops/scores.py."""

    cdef Job job
    cdef cnp.ndarray factors, offsets
    cdef int threads

    def __init__(self, factors, offsets, str transform, int threads):
        self.factors, self.offsets = np.array([factors, offsets], np.float64)
        self.job.factors, self.job.offsets = <double*>self.factors.data, <double*>self.offsets.data
        self.job.width, self.job.transform, self.threads = len(factors), TRANSFORMS.index(transform), threads
        self.job.function = find_operation("Exp" if self.job.transform == SOFTMAX else "Sigmoid")

    def __call__(self, cnp.ndarray raw not None):
        cdef Job job = self.job
        job.doubles = cnp.PyArray_TYPE(raw) == cnp.NPY_DOUBLE
        if not (job.doubles or cnp.PyArray_TYPE(raw) == cnp.NPY_FLOAT):
            raise ValueError("the scores must be float32 or float64")
        if raw.ndim != 2 or raw.shape[1] not in (1, job.width) or job.width == 0:
            raise ValueError(f"there must be {job.width} scores")
        cdef cnp.npy_intp[2] shape = [raw.shape[0], job.width]
        cdef cnp.ndarray out = new_floats(2, shape), best = new_array(1, shape, INT64)
        job.raw, job.out, job.best, job.rows = raw.data, <float*>out.data, <int64_t*>best.data, raw.shape[0]
        job.row_bytes, job.column_bytes = raw.strides[0], raw.strides[1] if raw.shape[1] > 1 else 0
        parallel_for(end_rows, &job, pieces(job.rows, BLOCK), self.threads, 3.0 * job.rows * job.width, 0)
        return best, out


cdef struct Tally:
    const double* slopes  # NULL without probabilities
    const double* offsets
    const float* margins
    int64_t* best
    double* shares
    Py_ssize_t classes, pairs


cdef double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += a[i] * b[i]
    return total


cdef void couple(double* shares, const double* form, double* slopes, Py_ssize_t classes) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double level, change, shrink
    cdef bint moving
    for i in range(classes):
        shares[i] = 1.0 / classes
    for _ in range(max(100, classes)):
        for i in range(classes):
            slopes[i] = dot(form + i * classes, shares, classes)
        level, moving = dot(shares, slopes, classes), False
        for i in range(classes):
            moving |= fabs(slopes[i] - level) >= 0.005 / classes
        if not moving:
            break
        for i in range(classes):
            change = (dot(shares, slopes, classes) - slopes[i]) / form[i * classes + i]
            shares[i] += change
            shrink = 1 / (1 + change)
            for j in range(classes):
                shares[j] *= shrink
                slopes[j] = (slopes[j] + change * form[i * classes + j]) * shrink


cdef void tally_row(const void* data, Py_ssize_t row, char* scratch) noexcept nogil:
    cdef const Tally* job = <const Tally*>data
    cdef Py_ssize_t i, j, best = 0, pair = 0, classes = job.classes
    cdef const float* margins = job.margins + row * job.pairs
    cdef double* votes = <double*>scratch
    cdef double* form = votes + classes
    cdef double chance
    memset(scratch, 0, 8 * classes * (classes + 1 if job.slopes else 1))
    for i in range(classes):
        for j in range(i + 1, classes):
            votes[j + (i - j) * (margins[pair] > 0)] += 1
            if job.slopes:
                chance = 1 / (exp(margins[pair] * job.slopes[pair] + job.offsets[pair]) + 1)
                chance = 1e-7 if chance < 1e-7 else 1 - 1e-7 if chance > 1 - 1e-7 else chance
                form[i * classes + j] = form[j * classes + i] = -chance * (1 - chance)
                form[i * classes + i] += (1 - chance) * (1 - chance)
                form[j * classes + j] += chance * chance
            pair += 1
        if votes[i] > votes[best]:
            best = i
    job.best[row] = best
    if job.slopes:
        couple(job.shares + row * classes, form, votes, classes)


def tally(Py_ssize_t classes, cnp.ndarray calibration not None, int threads, array):
    """The `tally` of ops/duels.py, on float32. `calibration` has a row of slopes and one of offsets."""
    cdef cnp.ndarray margins = contiguous(floats(array), threads)
    cdef Tally job
    job.classes, job.pairs, job.slopes = classes, classes * (classes - 1) // 2, NULL
    if classes < 2 or margins.ndim != 2 or margins.shape[1] != job.pairs:
        raise ValueError("there must be a margin for each pair of classes")
    cdef cnp.npy_intp[2] shape = [margins.shape[0], classes]
    cdef cnp.ndarray best = new_array(1, shape, INT64), scores = margins
    if cnp.PyArray_SIZE(calibration):
        if cnp.PyArray_TYPE(calibration) != cnp.NPY_DOUBLE or cnp.PyArray_SIZE(calibration) != 2 * job.pairs:
            raise ValueError("there must be a slope and an offset for each pair of classes")
        calibration = contiguous(calibration, 1)
        scores = new_array(2, shape, calibration.descr)
        job.slopes, job.offsets = <double*>calibration.data, <double*>calibration.data + job.pairs
    job.margins, job.best, job.shares = <float*>margins.data, <int64_t*>best.data, <double*>scores.data
    cdef double nanoseconds = shape[0] * job.pairs * (30.0 if job.slopes else 2.0)
    parallel_for(tally_row, &job, shape[0], threads, nanoseconds, 8 * classes * (classes + 1 if job.slopes else 1))
    return best, scores


def zip_rows(list labels not None, array):
    """The `zipping` of ops/prepared.py, on float32."""
    cdef cnp.ndarray x = contiguous(floats(array), 1)
    if x.ndim != 2 or x.shape[1] != len(labels):
        raise ValueError("there must be a score for each label")
    cdef const float* scores = <const float*>x.data
    cdef Py_ssize_t row, i, width = x.shape[1]
    cdef list maps = []
    for row in range(x.shape[0]):
        maps.append({labels[i]: scores[row * width + i] for i in range(width)})
    return maps
