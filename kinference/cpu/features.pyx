# cython: binding=False
"""Rows of features: made from a table's columns or from n-grams, then rescaled, reduced or weighed."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.math cimport NAN, expf, fabsf, isfinite, log1pf, sqrt
from libc.stdint cimport INT64_MIN, int32_t, int64_t
from libc.string cimport memcpy, memset

from kinference.cpu.blocks cimport BLOCK, pieces
from kinference.cpu.buffers cimport Buffer, borrow, new_floats
from kinference.cpu.movement cimport contiguous, floats
from kinference.cpu.runtime cimport parallel_for
from kinference.cpu.walks cimport MOST_AXES

cnp.import_array()

cdef enum:
    TASK_ELEMENTS = 8 * BLOCK
    LANES = 8  # independent sums, which the compiler keeps in vectors

cdef enum:
    LARGEST, SUM, LENGTH

cdef enum:
    SQUARES, LOG_SUM_EXP

NORMS = ("MAX", "L1", "L2")
REDUCTIONS = ("ReduceSumSquare", "ReduceLogSumExp")


cdef cnp.ndarray own_vector(values, int kind):
    return cnp.PyArray_FROMANY(values, kind, 1, 1, cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_ENSURECOPY)


@cython.final
cdef class Index:
    """Gives each key its number, and anything else -1. The keys are strings, or integers in rising order."""

    cdef dict strings
    cdef cnp.ndarray keys, numbers

    def __init__(self, cnp.ndarray keys not None, cnp.ndarray numbers not None):
        self.numbers = own_vector(numbers, cnp.NPY_INT64)
        if not 0 < len(keys) == len(numbers):
            raise ValueError("each key must have one number")
        if cnp.PyArray_TYPE(keys) == cnp.NPY_OBJECT:
            self.strings = dict(zip(keys.tolist(), range(len(keys))))
        else:
            self.keys = own_vector(keys, cnp.NPY_INT64)

    cdef inline int64_t of_integer(self, int64_t key) noexcept:
        cdef const int64_t* keys = <const int64_t*>self.keys.data
        cdef Py_ssize_t low = 0, half, count = self.keys.shape[0]
        while count > 1:
            half = count // 2
            low += half * (keys[low + half] <= key)
            count -= half
        return (<const int64_t*>self.numbers.data)[low] if keys[low] == key else -1

    cdef int64_t of_element(self, const char* element, int kind) except -2:
        """Floats are cut to integers."""
        cdef PyObject* found
        cdef float number
        if (kind == cnp.NPY_OBJECT) != (self.strings is not None):
            raise ValueError("one of the keys and the input holds strings, and the other numbers")
        if kind == cnp.NPY_OBJECT:
            found = PyDict_GetItemWithError(self.strings, <object>(<PyObject**>element)[0])
            return -1 if found == NULL else (<const int64_t*>self.numbers.data)[<Py_ssize_t><object>found]
        if kind == cnp.NPY_FLOAT:
            number = (<const float*>element)[0]
            return self.of_integer(<int64_t>number if fabsf(number) < 2.0 ** 63 else INT64_MIN)
        if kind != cnp.NPY_INT64 and kind != cnp.NPY_LONGLONG:
            raise TypeError("expected strings, int64 or float32")
        return self.of_integer((<const int64_t*>element)[0])


cdef struct Number:  # NUMBER in cpu/columns.py
    int32_t source, column, target, imputes
    float replaced, imputed, offset, scale


cdef struct Category:  # CATEGORY in cpu/columns.py
    int32_t source, column, target, tolerant


cdef struct Source:
    const char* data
    Py_ssize_t row_bytes, column_bytes


cdef struct Assembly:
    const Source* sources
    const Number* numbers
    float* out
    Py_ssize_t count, rows, width, task_rows


cdef void assemble_rows(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Assembly* job = <const Assembly*>data
    cdef Py_ssize_t i, row, first = index * job.task_rows, rows = min(job.task_rows, job.rows - first)
    cdef float* out = job.out + first * job.width
    cdef Number number
    cdef Source source
    cdef float[2] choices  # indexing, where a branch would be mispredicted at each gap
    cdef int fills_nan
    if job.count < job.width:
        memset(out, 0, 4 * rows * job.width)
    for i in range(job.count):
        number = job.numbers[i]
        source = job.sources[number.source]
        source.data += first * source.row_bytes + number.column * source.column_bytes
        choices[1], fills_nan = number.imputed, number.imputes and number.replaced != number.replaced
        for row in range(rows):
            choices[0] = (<const float*>(source.data + row * source.row_bytes))[0]
            out[row * job.width + number.target] = number.scale * (
                choices[choices[0] != choices[0] if fills_nan else choices[0] == number.replaced] - number.offset
            )


@cython.final
cdef class Columns:
    """Runs the tables of cpu/columns.py, which are trusted. `sources` has each input's type number and width."""

    cdef cnp.ndarray sources, numbers, categories, shape
    cdef list indexes
    cdef int threads

    def __init__(self, sources, numbers, categories, list indexes not None, row_shape, int threads):
        self.sources, self.shape = own_vector(sources, cnp.NPY_INTP), own_vector((0,) + row_shape, cnp.NPY_INTP)
        self.numbers, self.categories, self.indexes, self.threads = numbers, categories, indexes, threads

    def __call__(self, *inputs):
        cdef Py_ssize_t i, row, count = len(inputs)
        cdef const cnp.npy_intp* expected = <const cnp.npy_intp*>self.sources.data
        if 2 * count != self.sources.shape[0]:
            raise TypeError("the number of inputs is wrong")
        cdef Buffer memory = borrow(count * sizeof(Source))
        cdef Source* sources = <Source*>memory.data
        cdef Assembly job
        cdef cnp.ndarray x
        for i in range(count):
            x = <cnp.ndarray?>inputs[i]
            if x is None or x.ndim != 2 or x.shape[1] != expected[2 * i + 1] or not cnp.PyArray_ISALIGNED(x):
                raise ValueError("an input lacks the columns that the model gives it")
            if not cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(x), expected[2 * i]):
                raise TypeError("an input lacks the type that the model gives it")
            if i and x.shape[0] != job.rows:
                raise ValueError("the inputs differ in their number of rows")
            sources[i], job.rows = Source(x.data, x.strides[0], x.strides[1]), x.shape[0]

        cdef cnp.npy_intp[MOST_AXES] shape
        shape[0], job.width = job.rows, 1
        for i in range(1, self.shape.shape[0]):
            shape[i] = (<const cnp.npy_intp*>self.shape.data)[i]
            job.width *= shape[i]
        cdef cnp.ndarray out = new_floats(self.shape.shape[0], shape)
        job.sources, job.numbers, job.count = sources, <const Number*>self.numbers.data, self.numbers.shape[0]
        job.out, job.task_rows = <float*>out.data, max(TASK_ELEMENTS // job.width, 8)
        cdef double nanoseconds = job.rows * (0.5 * job.count + 0.05 * job.width)
        parallel_for(assemble_rows, &job, pieces(job.rows, job.task_rows), self.threads, nanoseconds, 0)

        cdef Category category
        cdef Source source
        cdef Index index
        cdef int64_t place
        for i in range(self.categories.shape[0]):
            category, index = (<const Category*>self.categories.data)[i], self.indexes[i]
            source = sources[category.source]
            source.data += category.column * source.column_bytes
            for row in range(job.rows):
                place = index.of_element(source.data + row * source.row_bytes, expected[2 * category.source])
                if place >= 0:
                    job.out[row * job.width + category.target + place] = 1
                elif not category.tolerant:
                    unknown = inputs[category.source].item(row, category.column)
                    raise ValueError(f"{unknown!r} is not one of the categories")
        return out


@cython.final
cdef class GramCounter:
    """Runs a trusted `GramTable` of ops/grams.py. Each of `levels` is a list with an Index for each word."""

    cdef Index vocabulary
    cdef list levels
    cdef cnp.ndarray columns, factors
    cdef Py_ssize_t width, words, widest_step
    cdef bint counts_repeats

    def __init__(self, Index vocabulary not None, list levels not None, table):
        self.vocabulary, self.levels, self.words = vocabulary, levels, len(vocabulary.numbers)
        self.columns = own_vector(table.columns, cnp.NPY_INT64)
        self.factors = own_vector(table.factors, cnp.NPY_FLOAT)
        self.width, self.widest_step, self.counts_repeats = table.width, table.widest_step, table.counts_repeats

    def __call__(self, cnp.ndarray x not None):
        if x.ndim != 2 or not cnp.PyArray_ISALIGNED(x):
            raise ValueError("the words must be a matrix")
        cdef Py_ssize_t row, i, start, step, length, distinct, tokens = x.shape[1], grams = self.columns.shape[0]
        cdef cnp.npy_intp[2] shape = [x.shape[0], self.width]
        cdef cnp.ndarray out = new_floats(2, shape)
        cdef Buffer memory = borrow(8 * (tokens + 2 * grams))
        cdef int64_t* words = <int64_t*>memory.data
        cdef int64_t* repeats = words + tokens
        cdef int64_t* found = repeats + grams
        cdef float* scores = <float*>out.data
        cdef int64_t number, word
        cdef list levels
        memset(repeats, 0, 8 * grams)
        for row in range(x.shape[0]):
            for i in range(tokens):
                words[i] = self.vocabulary.of_element(
                    x.data + row * x.strides[0] + i * x.strides[1], cnp.PyArray_TYPE(x)
                )
            distinct = 0
            for levels in self.levels:
                length = len(levels)
                for step in range(1, 1 + (1 if length == 1 else min(self.widest_step, tokens // (length - 1)))):
                    for start in range(tokens - (length - 1) * step):
                        number = 0
                        for i in range(length):
                            word = words[start + i * step]
                            number = -1 if word < 0 else (<Index>levels[i]).of_integer(number * self.words + word)
                            if number < 0:
                                break
                        else:
                            if repeats[number] == 0:
                                found[distinct] = number
                                distinct += 1
                            repeats[number] += 1
            memset(scores, 0, 4 * self.width)
            for i in range(distinct):
                number = found[i]
                scores[(<const int64_t*>self.columns.data)[number]] += (
                    (<const float*>self.factors.data)[number] * (repeats[number] if self.counts_repeats else 1)
                )
                repeats[number] = 0
            scores += self.width
        return out


cdef inline double sum_of(const float* x, Py_ssize_t count, bint squares) noexcept nogil:
    """Of the squares or the magnitudes, in float64, where neither can overflow or underflow."""
    cdef double[LANES] sums
    cdef double total = 0
    cdef Py_ssize_t i, lane, whole = count - count % LANES
    memset(sums, 0, sizeof(sums))
    for i from 0 <= i < whole by LANES:
        for lane in range(LANES):
            sums[lane] += <double>x[i + lane] * x[i + lane] if squares else <double>fabsf(x[i + lane])
    for i in range(whole, count):
        total += <double>x[i] * x[i] if squares else <double>fabsf(x[i])
    return total + (((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7])))


cdef inline float largest_of(const float* x, Py_ssize_t count) noexcept nogil:
    """NaN if any is."""
    cdef float largest = x[0]
    cdef bint has_nan = False
    cdef Py_ssize_t i
    for i in range(count):
        largest, has_nan = max(largest, x[i]), has_nan | (x[i] != x[i])
    return NAN if has_nan else largest


cdef struct RowJob:
    const float* x
    float* out
    Py_ssize_t rows, width, task_rows
    int kind


cdef void normalize_rows(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const RowJob* job = <const RowJob*>data
    cdef Py_ssize_t row, i, width = job.width
    cdef const float* x
    cdef float* out
    cdef float divisor
    for row in range(index * job.task_rows, min((index + 1) * job.task_rows, job.rows)):
        x, out = job.x + row * width, job.out + row * width
        if job.kind == LARGEST:
            divisor = largest_of(x, width)
        else:
            divisor = <float>(sum_of(x, width, False) if job.kind == SUM else sqrt(sum_of(x, width, True)))
        if divisor == 0:
            divisor = 1
        for i in range(width):
            out[i] = x[i] / divisor


def normalize(int norm, int threads, array):
    """Normalizer, by the place of its norm in NORMS."""
    cdef cnp.ndarray x = contiguous(floats(array), threads), out = new_floats(x.ndim, x.shape)
    cdef Py_ssize_t size = cnp.PyArray_SIZE(x), width = x.shape[x.ndim - 1] if x.ndim else 1
    cdef RowJob job
    if size:
        job = RowJob(<float*>x.data, <float*>out.data, size // width, width, pieces(TASK_ELEMENTS, width), norm)
        parallel_for(normalize_rows, &job, pieces(job.rows, job.task_rows), threads, 0.4 * size, 0)
    return out


cdef inline float log_sum_exp(const float* x, Py_ssize_t count) noexcept nogil:
    """The peaks are summed apart, which keeps a result near 0 accurate."""
    cdef float peak = largest_of(x, count)
    cdef double rest = 0, peaks = 0
    cdef Py_ssize_t i
    if not isfinite(peak):
        return peak
    for i in range(count):
        peaks += x[i] == peak
        rest += (x[i] != peak) * expf(x[i] - peak)
    return peak + log1pf(<float>(peaks - 1 + rest))


cdef void reduce_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const RowJob* job = <const RowJob*>data
    cdef Py_ssize_t row
    cdef const float* x
    for row in range(index * job.task_rows, min((index + 1) * job.task_rows, job.rows)):
        x = job.x + row * job.width
        job.out[row] = <float>sum_of(x, job.width, True) if job.kind == SQUARES else log_sum_exp(x, job.width)


def reduce_rows(int kind, bint keeps, int threads, array):
    """Along the last axis, by the operator's place in REDUCTIONS."""
    cdef cnp.ndarray x = contiguous(floats(array), threads)
    if x.ndim == 0 or x.shape[x.ndim - 1] == 0:
        raise ValueError("the rows must not be empty")
    cdef Py_ssize_t size = cnp.PyArray_SIZE(x), width = x.shape[x.ndim - 1]
    cdef cnp.npy_intp[MOST_AXES] shape
    memcpy(shape, x.shape, x.ndim * sizeof(cnp.npy_intp))
    shape[x.ndim - 1] = 1
    cdef cnp.ndarray out = new_floats(x.ndim - 1 + keeps, shape)
    cdef RowJob job = RowJob(
        <float*>x.data, <float*>out.data, size // width, width, pieces(TASK_ELEMENTS, width), kind
    )
    parallel_for(reduce_some, &job, pieces(job.rows, job.task_rows), threads, (3.0 if kind else 0.3) * size, 0)
    return out


def move_rows(center, array):
    """The `centering` of ops/prepared.py, in float32."""
    cdef cnp.ndarray origin = contiguous(floats(center), 1), x = contiguous(floats(array), 1)
    cdef Py_ssize_t row, i, width = cnp.PyArray_SIZE(origin)
    if x.ndim != 2 or x.shape[1] != width:
        raise ValueError("the rows must be as long as the center")
    cdef cnp.npy_intp[2] shape = [x.shape[0], width + 1]
    cdef cnp.ndarray moved = new_floats(2, shape)
    cdef float* out = <float*>moved.data
    cdef float largest = 0
    for row in range(shape[0]):
        for i in range(width):
            out[i] = (<const float*>x.data)[row * width + i] - (<const float*>origin.data)[i]
        out[width] = <float>sum_of(out, width, True)
        if out[width] > largest or out[width] != out[width]:
            largest = out[width]
        out += width + 1
    return moved, largest


cdef struct Weighing:
    const float* x
    const float* weights  # for each result its bias, and then a weight for each feature
    float* out
    Py_ssize_t rows, width, results, task_rows


cdef void weigh_some(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Weighing* job = <const Weighing*>data
    cdef Py_ssize_t row, result, i, lane, width = job.width, whole = width - width % (4 * LANES)
    cdef float[4 * LANES] sums
    cdef const float* x
    cdef const float* weights
    cdef double total
    for row in range(index * job.task_rows, min((index + 1) * job.task_rows, job.rows)):
        for result in range(job.results):
            x, weights = job.x + row * width, job.weights + result * (width + 1) + 1
            memset(sums, 0, sizeof(sums))
            for i from 0 <= i < whole by 4 * LANES:
                for lane in range(4 * LANES):
                    sums[lane] += x[i + lane] * weights[i + lane]
            for i in range(whole, width):
                sums[i - whole] += x[i] * weights[i]
            total = (weights - 1)[0]
            for lane in range(LANES):
                total += (sums[lane] + sums[lane + LANES]) + (sums[lane + 2 * LANES] + sums[lane + 3 * LANES])
            job.out[row * job.results + result] = <float>total


def weigh_rows(matrix, int threads, array):
    """A product whose few results would leave a panel nearly empty. Each row of `matrix` starts with a bias."""
    cdef cnp.ndarray weights = contiguous(floats(matrix), 1), x = contiguous(floats(array), threads)
    if weights.ndim != 2 or x.ndim != 2 or x.shape[1] != weights.shape[1] - 1:
        raise ValueError(f"the last axis must have the weights' {len(matrix[0]) - 1} elements")
    cdef cnp.npy_intp[2] shape = [x.shape[0], weights.shape[0]]
    cdef cnp.ndarray out = new_floats(2, shape)
    cdef Weighing job = Weighing(
        <float*>x.data, <float*>weights.data, <float*>out.data, shape[0], x.shape[1], shape[1],
        pieces(TASK_ELEMENTS, weights.shape[1]),
    )
    cdef double nanoseconds = 0.1 * job.rows * job.results * job.width
    parallel_for(weigh_some, &job, pieces(job.rows, job.task_rows), threads, nanoseconds, 0)
    return out
