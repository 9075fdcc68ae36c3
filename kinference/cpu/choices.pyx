"""Log-softmax and top-k over a vocabulary.

One pass over the logits gives each row's normalizer and the peak of each of its chunks. The best few can then
only lie in the few chunks with the best peaks, and no other is read again.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, exp, log, nextafter
from libc.stdint cimport int64_t, uint16_t

from kinference.cpu.blocks cimport BLOCK, FLOAT32, Kernels, Scores, pieces, prefetch_rows
from kinference.cpu.buffers cimport Buffer, borrow
from kinference.cpu.layout cimport format_number
from kinference.cpu.movement cimport checked_indices, contiguous, floats
from kinference.cpu.runtime cimport active_kernels, parallel_for

cnp.import_array()

cdef enum:
    CHUNK = 128
    TILE_CHUNKS = 16


cdef struct Choice:
    double score
    Py_ssize_t row, column


cdef struct Ranking:
    # The best so far, in falling order.
    Choice* choices
    Py_ssize_t count, most
    double bar  # what a newcomer must beat


cdef inline void offer(Ranking* ranking, double score, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    if not score > ranking.bar:
        return
    cdef Py_ssize_t place = min(ranking.count, ranking.most - 1)
    ranking.count = place + 1
    while place > 0 and ranking.choices[place - 1].score < score:
        ranking.choices[place] = ranking.choices[place - 1]
        place -= 1
    ranking.choices[place] = Choice(score, row, column)
    if ranking.count == ranking.most:
        ranking.bar = ranking.choices[ranking.most - 1].score


cdef struct Exact:
    # What gives a column's exact logit: hidden . table[column] + bias[column].
    const float* hidden
    const char* table
    const float* bias
    Py_ssize_t depth, count
    int format


cdef struct Job:
    const Kernels* kernels
    float* logits
    float* peaks
    double* normalizers
    Py_ssize_t rows, columns, chunks
    const Exact* exact


cdef Py_ssize_t find_best(
    const Job* job, Py_ssize_t first, const double* offsets, Py_ssize_t rows, Choice* out, Py_ssize_t most
) noexcept nogil:
    cdef Ranking ranking = Ranking(out, 0, most, -INFINITY)
    cdef Py_ssize_t row, chunk, column
    cdef const float* peaks
    cdef const float* logits
    for row in range(rows):
        peaks = job.peaks + (first + row) * job.chunks
        for chunk in range(job.chunks):
            offer(&ranking, peaks[chunk] + offsets[row], row, chunk)
    cdef double least = ranking.bar
    ranking = Ranking(out, 0, most, nextafter(least, -INFINITY))
    for row in range(rows):
        peaks, logits = job.peaks + (first + row) * job.chunks, job.logits + (first + row) * job.columns
        for chunk in range(job.chunks):
            if peaks[chunk] + offsets[row] > ranking.bar:
                for column in range(chunk * CHUNK, min((chunk + 1) * CHUNK, job.columns)):
                    offer(&ranking, logits[column] + offsets[row], row, column)
    return ranking.count


cdef void refresh_peak(const Job* job, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t start = column - column % CHUNK
    cdef float limits[2]
    limits[0], limits[1] = INFINITY, -INFINITY
    job.kernels.extend_range(limits, job.logits + row * job.columns + start, min(job.columns - start, CHUNK))
    job.peaks[row * job.chunks + column // CHUNK] = limits[1]


cdef float exact_logit(const Job* job, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef const Exact* exact = job.exact
    cdef float widened[BLOCK]
    cdef float total = exact.bias[column] if exact.bias else 0
    cdef const float* weights = widened
    cdef Py_ssize_t at, count
    for at from 0 <= at < exact.depth by BLOCK:
        count = min(exact.depth - at, BLOCK)
        if exact.format == FLOAT32:
            weights = <const float*>exact.table + column * exact.depth + at
        else:
            job.kernels.widen(
                widened, <const uint16_t*>exact.table + column * exact.depth + at, exact.format, count
            )
        job.kernels.dots(&total, exact.hidden + row * exact.depth + at, weights, 0, 1, count, True)
    return total


cdef void rescore(const Job* job, Py_ssize_t row, Choice* choices) noexcept nogil:
    """Replace a row's best logits by exact ones, in its normalizer too."""
    cdef double offset = 0, normalizer = job.normalizers[row], rest = 1, total = 0
    cdef Py_ssize_t i, count = find_best(job, row, &offset, 1, choices, job.exact.count)
    cdef Py_ssize_t words = job.exact.depth // (1 if job.exact.format == FLOAT32 else 2)
    cdef float logit
    for i in range(count):
        prefetch_rows(<const float*>job.exact.table + choices[i].column * words, 0, 1, words)
    for i in range(count):
        logit = exact_logit(job, row, choices[i].column)
        job.logits[row * job.columns + choices[i].column] = logit
        refresh_peak(job, row, choices[i].column)
        rest -= exp(choices[i].score - normalizer)
        total += exp(logit - normalizer)
    job.normalizers[row] += log(max(rest, 0) + total)


cdef void summarize_row(const void* data, Py_ssize_t row, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef float* peaks = job.peaks + row * job.chunks
    cdef float shifts[TILE_CHUNKS]
    cdef float sums[TILE_CHUNKS]
    cdef float peak, highest = -3e38
    cdef double total = 0
    cdef Py_ssize_t i, chunk = 0, whole = job.columns // CHUNK
    cdef Scores tile = Scores(<float*>scratch, NULL, NULL, CHUNK, 0, 1, 0, 0, CHUNK)
    while chunk < job.chunks:
        tile.x = job.logits + row * job.columns + chunk * CHUNK
        tile.rows = max(min(whole - chunk, TILE_CHUNKS), 1)
        tile.columns = CHUNK if chunk < whole else job.columns % CHUNK
        for i in range(tile.rows):
            peaks[chunk + i] = -INFINITY
        job.kernels.scale_peaks(peaks + chunk, &tile)
        peak = highest
        for i in range(tile.rows):
            peak = max(peak, peaks[chunk + i])
        if peak > highest:
            total, highest = total * exp(<double>highest - peak), peak
        for i in range(tile.rows):
            shifts[i] = highest
        job.kernels.exp_sums(sums, shifts, &tile)
        for i in range(tile.rows):
            total += sums[i]
        chunk += tile.rows
    job.normalizers[row] = highest + log(total)
    if job.exact:
        rescore(job, row, <Choice*>scratch)


@cython.final
cdef class Rescoring:
    """Makes the best `count` logits of each row exact. `table` is [columns, depth], as floats or their 16 bits."""

    cdef Exact exact
    cdef cnp.ndarray hidden, table, bias

    def __init__(self, hidden, table, str format, bias, Py_ssize_t count):
        self.hidden, self.table = contiguous(floats(hidden), 1), contiguous(table, 1)
        self.bias = None if bias is None else contiguous(floats(bias), 1)
        if hidden.ndim != 2 or table.ndim != 2 or hidden.shape[1] != table.shape[1] or count < 1:
            raise ValueError("the table does not fit the hidden states")
        if table.itemsize != {"float32": 4, "bfloat16": 2, "float16": 2}[format]:
            raise TypeError(f"the table is not in {format}")
        if bias is not None and bias.shape != table.shape[:1]:
            raise ValueError("the bias does not fit the table")
        self.exact = Exact(
            <float*>self.hidden.data, self.table.data, NULL, table.shape[1], count, format_number(format)
        )
        if bias is not None:
            self.exact.bias = <float*>self.bias.data


@cython.final
cdef class Summary:
    """Of a contiguous matrix of logits. After changing some, call `refresh`."""

    cdef Job job
    cdef cnp.ndarray logits
    cdef Buffer memory
    cdef readonly list normalizers

    def __init__(self, cnp.ndarray logits not None, int threads, Rescoring rescoring=None):
        if logits.ndim != 2 or floats(logits) is not logits or not cnp.PyArray_ISCARRAY(logits):
            raise ValueError("the logits must be a contiguous, writable matrix")
        cdef Py_ssize_t rows = logits.shape[0], columns = logits.shape[1], chunks = pieces(columns, CHUNK)
        cdef Py_ssize_t row, scratch = 4 * CHUNK * TILE_CHUNKS
        self.logits, self.memory = logits, borrow(8 + rows * (8 + 4 * chunks))
        cdef double* normalizers = <double*>self.memory.data
        self.job = Job(
            active_kernels(), <float*>logits.data, <float*>(normalizers + rows), normalizers,
            rows, columns, chunks, NULL,
        )
        if rescoring is not None:
            if (rescoring.hidden.shape[0], rescoring.table.shape[0]) != (rows, columns):
                raise ValueError("the rescoring does not fit the logits")
            self.job.exact = &rescoring.exact
            scratch = max(scratch, rescoring.exact.count * <Py_ssize_t>sizeof(Choice))
        parallel_for(summarize_row, &self.job, rows, threads, 0.15 * rows * columns, scratch)
        self.job.exact = NULL
        self.normalizers = [normalizers[row] for row in range(rows)]

    def best(self, Py_ssize_t first_row, offsets, Py_ssize_t count):
        cdef Py_ssize_t i, rows = len(offsets)
        if not 0 <= first_row <= self.job.rows - rows:
            raise IndexError("the rows lie outside the logits")
        count = min(count, rows * self.job.columns)
        if count < 1:
            return []
        cdef Buffer memory = borrow(count * sizeof(Choice) + 8 * rows)
        cdef Choice* choices = <Choice*>memory.data
        cdef double* shifts = <double*>(choices + count)
        for i in range(rows):
            shifts[i] = offsets[i]
        count = find_best(&self.job, first_row, shifts, rows, choices, count)
        return [(choices[i].score, choices[i].row, choices[i].column) for i in range(count)]

    def refresh(self, Py_ssize_t row, columns):
        cdef cnp.ndarray changed = checked_indices(columns, self.job.columns)
        cdef Py_ssize_t i
        if not 0 <= row < self.job.rows:
            raise IndexError("the row lies outside the logits")
        for i in range(cnp.PyArray_SIZE(changed)):
            refresh_peak(&self.job, row, (<int64_t*>changed.data)[i])
