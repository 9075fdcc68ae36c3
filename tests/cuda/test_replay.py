"""The cache of CUDA graphs."""

import numpy as np
import pytest

from kinference.cuda.capturing import hold, is_capturing
from kinference.cuda.replay import ReplayCache, ran_out_of_memory


def listed(array):
    return array.tolist()


def test_a_repeated_shape_is_replayed_on_new_data(gpu):
    cache, calls = ReplayCache(), []

    def work(x):
        calls.append(is_capturing())
        return (x + x) * x

    for n in range(6):
        x = np.full(3, n)
        assert cache.run("kind", work, [gpu.asarray(x) if n % 2 else x], listed) == [2 * n * n] * 3
        bystander = gpu.full(3, 7, np.int64)  # takes the memory that the call has freed
        assert cache.run("kind", work, [x], listed) == [2 * n * n] * 3 and listed(bystander) == [7] * 3
    assert calls == [False, False, True]


def test_variants_have_their_own_graphs(gpu):
    cache = ReplayCache()
    for factor in (2, 3) * 3:
        assert cache.run("kind", lambda x, by=factor: x * by, [np.ones(1, int)], listed, factor) == [factor]
    assert len(cache) == 2


def test_what_is_held_outlives_its_cache(gpu):
    cache, tables = ReplayCache(), [gpu.full(3, 5, np.int64)]
    for _ in range(2):
        cache.run("kind", lambda x: x + hold(tables[0]), [np.zeros(3, int)], listed)
    tables.clear()
    tables.append(gpu.full(3, 9, np.int64))
    assert cache.run("kind", None, [np.ones(3, int)], listed) == [6] * 3


@pytest.mark.parametrize("bound", [{"most_graphs": 2}, {"most_bytes": 2500}])
def test_the_cache_is_bounded(gpu, bound):
    cache = ReplayCache(**bound)
    for size in range(1, 6):
        for _ in range(9):
            assert cache.run("kind", gpu.negative, [np.ones(size, int)], listed) == [-1] * size
        assert 1 <= len(cache) <= 2
    assert cache.run("kind", None, [np.ones(5, int)], listed) == [-1] * 5


def test_a_failed_capture_is_not_tried_again(gpu):
    cache, attempts = ReplayCache(), []

    def waiting(x):
        attempts.append(is_capturing())
        return x * x.max().item()

    for size in (1, 1, 1, 2, 2, 2):
        assert cache.run("waiting", waiting, [np.full(size, 3)], listed) == [9] * size
    assert sum(attempts) == 1 and list(cache.failures) == ["waiting"]
    for _ in range(3):
        assert cache.run("other", gpu.negative, [np.ones(1, int)], listed) == [-1]
    assert len(cache) == 1


def test_an_error_of_the_work_reaches_the_caller(gpu):
    cache = ReplayCache()
    for _ in range(3):
        with pytest.raises(ValueError):
            cache.run("kind", lambda x: x.reshape(7), [np.ones(2)], listed)
    assert not cache.failures


def test_a_capture_leaves_the_caller_s_stream_current(gpu):
    cache, outer = ReplayCache(), gpu.cuda.get_current_stream()
    own = gpu.cuda.Stream(non_blocking=True).use()
    try:
        for _ in range(3):
            assert cache.run("kind", gpu.negative, [np.ones(1, int)], listed) == [-1]
            assert gpu.cuda.get_current_stream() == own
    finally:
        outer.use()
    assert len(cache) == 1


def test_a_download_before_the_capture_does_not_leave_the_graph_empty(gpu):
    cache, table = ReplayCache(), gpu.ones((2, 3), np.int64)

    def work(x):
        if not is_capturing():  # as a memo that checks its indices
            table.T.get()
        return -x

    for n in range(4):
        assert cache.run("kind", work, [np.full(1, n)], listed) == [-n]
    assert len(cache) == 1


def test_a_shortage_during_a_capture_frees_nothing_that_the_graph_uses(stand_in):
    cache, device = ReplayCache(), stand_in.stand_in

    def work(x):
        total = stand_in.tile(x, 4000).sum()
        if is_capturing():  # the next array fits only if the pool gives up the one before
            device.memory_limit = device.held + 20000
        return stand_in.tile(total, 5000).sum()

    for _ in range(4):
        assert cache.run("kind", work, [np.ones(1, np.int64)], listed) == 4000 * 5000
    assert not cache.failures


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("cudaErrorMemoryAllocation: out of memory", True),
        ("CUDA_ERROR_OUT_OF_MEMORY: out of memory", True),
        ("cudaErrorInvalidValue: invalid argument", False),
    ],
)
def test_shortages_outside_the_pool_are_recognized(message, expected):
    error = ValueError("a node failed")
    error.__cause__ = RuntimeError(message)
    assert ran_out_of_memory(error) == expected
