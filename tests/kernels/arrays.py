"""Operands in awkward places and layouts, and comparison within a bound for each element."""

import ctypes
import mmap

import numpy as np

EPSILON = 2.0**-24  # the relative error of one rounding to float32

# Below, at and above a vector of each instruction set, four vectors, a block and two blocks.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 511, 512, 513, 768, 1023, 1024, 1025, 1541]

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def _between_guards(x, at_end):
    page = mmap.PAGESIZE
    room = max(-(-x.nbytes // page), 1) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[:] = 0xFF  # NaN, so that a stray read short of a guard spoils the result
    for guard in (0, page + room):
        if _mprotect(memory.ctypes.data + guard, page, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = page + (room - x.nbytes if at_end else 0)
    placed = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    placed[...] = x
    return placed


def before_guard(x):
    """A copy of x such that touching the byte after it kills the process."""
    return _between_guards(x, at_end=True)


def after_guard(x):
    return _between_guards(x, at_end=False)


def transposed(x):
    return before_guard(x.swapaxes(-1, -2)).swapaxes(-1, -2) if x.ndim > 1 else before_guard(x)


def column_major(x):
    return before_guard(x.T).T


def backwards(x):
    return np.flip(before_guard(np.flip(x)))


def rows_backwards(x):
    return before_guard(x[::-1])[::-1]


def _among_filler(x, shape, index):
    whole = np.full((*shape[:-1], shape[-1] * x.itemsize), 0xFF, np.uint8).view(x.dtype)
    whole[index] = x
    return before_guard(whole)[index]


def padded_rows(x):
    return _among_filler(x, (*x.shape[:-1], x.shape[-1] + 3), (..., slice(3, None)))


def every_other(x):
    return _among_filler(x, tuple(2 * size for size in x.shape), (slice(1, None, 2),) * x.ndim)


def misaligned(x):
    placed = after_guard(np.zeros(x.nbytes + 1, np.uint8))[1:].view(x.dtype).reshape(x.shape)
    placed[...] = x
    return placed


# Each gives the same values as its argument, which must have at least one axis.
LAYOUTS = [
    before_guard,
    after_guard,
    transposed,
    column_major,
    backwards,
    rows_backwards,
    padded_rows,
    every_other,
    misaligned,
]


def any_layout(rng, x):
    return LAYOUTS[rng.integers(len(LAYOUTS))](x) if x.ndim and x.size else x


def assert_within(actual, exact, bound, case=""):
    """`actual` is float32, within `bound` of `exact` where that is finite and the same elsewhere."""
    assert (actual.dtype, actual.shape) == (np.float32, exact.shape), case
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        same = (actual == rounded) | (np.isnan(actual) & np.isnan(exact))
        wrong = ~(same | (np.isfinite(exact) & (np.abs(actual - exact) <= bound)))
    assert not wrong.any(), (
        f"{case}: {wrong.sum()} of {wrong.size} are wrong, the first at {np.argwhere(wrong)[0]}: "
        f"{actual[wrong][0]!r} for {exact[wrong][0]!r}"
    )


def assert_same_bits(actual, expected, case=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case
    assert actual.tobytes() == expected.tobytes(), case
