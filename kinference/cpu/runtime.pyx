"""The instruction set in use, and the one parallel loop.

Each thread of a loop owns a contiguous range of the tasks and takes them in order, so a task can prefetch
for the next. A thread that runs out takes from the others' ranges. No result may depend on who ran a task.
"""

cimport openmp
from cython.parallel cimport parallel, threadid

from kinference.cpu.blocks cimport (
    MOST_INSTRUCTION_SETS, InstructionSet, Kernels, ki_forbid, ki_instruction_sets, round_up
)
from kinference.cpu.buffers cimport Buffer, borrow

import os


cdef extern from * nogil:
    """
    #include <omp.h>
    #define take_next(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    #ifdef KMP_VERSION_MAJOR /* LLVM's runtime recovers from a fork by itself */
    #define end_workers() 0
    #else
    #define end_workers() omp_pause_resource_all(omp_pause_hard)
    #endif
    """
    Py_ssize_t take_next(Py_ssize_t* counter)
    int end_workers()


cdef extern from "system.h":
    size_t ki_peak_resident_bytes()


cdef enum:
    GRAIN_NANOSECONDS = 2000  # the least work that pays for another thread
    HOLD_GIL_NANOSECONDS = 20000  # getting the GIL back from a busy thread takes far longer than this
    RANGE_BYTES = 128  # each thread's Range has cache lines of its own


cdef struct Range:
    Py_ssize_t next, stop


cdef InstructionSet supported[MOST_INSTRUCTION_SETS]
cdef int supported_count = ki_instruction_sets(supported)
cdef const Kernels* active = supported[supported_count - 1].kernels
cdef int default_team = 1


def instruction_sets():
    """The names of those that this CPU runs, the fastest last."""
    return [supported[i].name.decode() for i in range(supported_count)]


def use_instruction_set(name):
    """Operators that are already bound keep the kernels that they have."""
    global active
    cdef int index = instruction_sets().index(name)
    active = supported[index].kernels


def set_default_threads(int threads):
    global default_team
    default_team = threads


def openmp_cpus():
    return openmp.omp_get_num_procs()


def openmp_limit():
    """What OMP_NUM_THREADS or threadpoolctl allows the calling thread."""
    return openmp.omp_get_max_threads()


def peak_resident_bytes():
    return ki_peak_resident_bytes()


cdef const Kernels* active_kernels() noexcept nogil:
    return active


cdef int team_size(int threads, double nanoseconds) noexcept nogil:
    """How many threads work of this rough duration gets, of `threads` or, if that is 0, of the default."""
    if nanoseconds < 2 * GRAIN_NANOSECONDS:
        return 1
    if threads <= 0:
        threads = min(default_team, openmp.omp_get_max_threads())
    return <int>min(<double>threads, nanoseconds / GRAIN_NANOSECONDS)


cdef void work(Task task, const void* job, char* memory, Py_ssize_t share, int team, int me) noexcept nogil:
    cdef Range* pending
    cdef Py_ssize_t index
    cdef int turn
    for turn in range(team):
        pending = <Range*>(memory + (me + turn) % team * share)
        while True:
            index = take_next(&pending.next)
            if index >= pending.stop:
                break
            task(job, index, memory + me * share + RANGE_BYTES)


cdef int parallel_for(
    Task task, const void* job, Py_ssize_t count, int threads, double nanoseconds, Py_ssize_t scratch_bytes
) except -1:
    """Run tasks 0 to count - 1, which take about `nanoseconds` in all. Each thread has its own scratch."""
    cdef int team = <int>min(<Py_ssize_t>team_size(threads, nanoseconds), count), member
    cdef Py_ssize_t index, share = RANGE_BYTES + round_up(scratch_bytes, RANGE_BYTES)
    if team <= 0:
        return 0
    cdef Buffer buffer = borrow(team * share) if team > 1 or scratch_bytes else None
    cdef char* memory = NULL if buffer is None else buffer.data
    if team == 1 and scratch_bytes:
        ki_forbid(memory + scratch_bytes, share - scratch_bytes)
    if team == 1 and nanoseconds < HOLD_GIL_NANOSECONDS:
        for index in range(count):
            task(job, index, memory)
    elif team == 1:
        with nogil:
            for index in range(count):
                task(job, index, memory)
    else:
        for member in range(team):
            (<Range*>(memory + member * share))[0] = Range(count * member // team, count * (member + 1) // team)
            ki_forbid(memory + member * share + sizeof(Range), RANGE_BYTES - sizeof(Range))
            ki_forbid(memory + member * share + RANGE_BYTES + scratch_bytes, share - RANGE_BYTES - scratch_bytes)
        with nogil, parallel(num_threads=team):
            work(task, job, memory, share, team, threadid())
    return 0


def _before_fork():
    # A forked child would wait for ever for the workers that it did not inherit.
    end_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
