"""Norm, Softmax and Gather, a block of threads to a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kinference.cuda.kernel import Kernel, defined, source_of
from kinference.cuda.runtime import cupy
from kinference.cuda.strides import MOST_BLOCKS, Array, fits, indices, strides_over
from kinference.ops.index_checks import check_indices

_SOURCE = source_of("basics.cu", "rows.cu")
_SOFTMAX, _GATHER = (Kernel(_SOURCE, f"{name}_rows") for name in ("softmax", "gather"))
_PER_THREAD, _MOST_THREADS = 4, 1024
# By the most columns that each takes.
_NORMALIZE = {
    share * _MOST_THREADS: Kernel(defined(SHARE=share) + source_of("basics.cu", "norm.cu"), "normalize_rows")
    for share in (_PER_THREAD, 8, 32)
}


def _run(kernel: Kernel, shape: tuple[int, ...], matrix: Array, *arguments: Any) -> Array:
    """A result of the shape, made of rows as wide as the matrix's."""
    out, width = cupy().empty(shape, np.float32), matrix.shape[1]
    if out.size:
        rows, warps = out.size // width, min(-(-width // (32 * _PER_THREAD)), _MOST_THREADS // 32)
        layout = indices(rows, width, *strides_over(matrix.shape, matrix))
        kernel((min(rows, MOST_BLOCKS),), (32 * warps,), out, matrix, *layout, *arguments)
    return out


def _rows_of(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def normalize(
    portable: Callable[..., Array],
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *addends: Array,
    epsilon: float,
    centered: bool,
    with_sum: bool = False,
) -> Array | tuple[Array, Array]:
    """The norm of x plus up to two addends, and perhaps that sum."""
    xp, shape = cupy(), np.broadcast_shapes(x.shape, *(addend.shape for addend in addends))
    settings = _norm_arguments(shape, scale, bias, epsilon, centered)
    kernel = settings and next((kernel for most, kernel in _NORMALIZE.items() if shape[-1] <= most), None)
    if settings and kernel:
        first, *others = (_rows_of(xp.broadcast_to(term, shape)) for term in (x, *addends))
        total, terms = xp.empty(shape, np.float32) if with_sum else None, []
        for term in (*others, None, None)[:2]:
            terms += [term, *indices(*((0, 0) if term is None else strides_over(term.shape, term)))]
        out = _run(kernel, shape, first, total, *terms, *settings)
    else:
        total = sum(addends, x)
        out = portable(total, scale, bias)
    return (out, total) if with_sum else out


def _norm_arguments(
    shape: tuple[int, ...], scale: Array | None, bias: Array | None, epsilon: float, centered: bool
) -> list[Any] | None:
    """The last arguments of a norm's kernel, or None unless the scale and bias are rows."""
    row = (*(1,) * (len(shape) - 1), *shape[-1:])
    if not row or not all(vector is None or fits(row, vector) for vector in (scale, bias)):
        return None
    vectors: list[Any] = []
    for vector in (scale, bias):
        vectors += vector, np.int64(0 if vector is None else strides_over(row, vector)[-1])
    return [*vectors, np.float32(epsilon), np.int32(centered)]


def softmax(x: Array, *, axis: int) -> Array:
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"axis {axis} is out of range for rank {x.ndim}")
    x = x.swapaxes(axis, -1)
    return _run(_SOFTMAX, x.shape, _rows_of(x)).swapaxes(axis, -1)


def gather(table: Array, positions: Array) -> Array:
    """Rows of a float32 matrix, by int32 or int64 positions."""
    check_indices(positions, 0, table.shape[0])  # which a pass puts off until its end
    shape = (*positions.shape, table.shape[1])
    positions = cupy().ascontiguousarray(positions)
    return _run(_GATHER, shape, table, np.int64(table.shape[0]), positions, np.int32(positions.dtype.itemsize))


def sources() -> Iterable[str]:
    return [_SOURCE, *(kernel.source for kernel in _NORMALIZE.values())]
