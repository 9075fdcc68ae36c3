"""How kernels walk arrays of any layout. Strides here count elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

MOST_BLOCKS = 1 << 16  # kernels loop over what a grid of this size leaves
_THREADS = 256


def strides_over(shape: Shape, x: Array) -> Shape:
    """The strides of x when it is broadcast to a shape that it fits."""
    itemsize = x.dtype.itemsize
    own = (0 if size == 1 else stride // itemsize for size, stride in zip(x.shape, x.strides))
    return (*(0,) * (len(shape) - x.ndim), *own)


def fits(shape: Shape, x: Array) -> bool:
    """Whether x broadcasts to the shape without enlarging it."""
    return x.ndim <= len(shape) and all(own in (1, size) for own, size in zip(x.shape[::-1], shape[::-1]))


def has_rows_of_fours(x: Array) -> bool:
    """Whether a kernel can read a float32 array's last axis 16 aligned bytes at a time."""
    *outer, last = strides_over(x.shape, x)
    return last == 1 and not x.data.ptr % 16 and not any(count % 4 for count in (*outer, x.shape[-1]))


def merged_axes(shape: Shape, strides: Sequence[Shape]) -> list[tuple[int, Shape]]:
    """The fewest axes that walk several operands in order, innermost first: a size, and each operand's stride."""
    axes: list[tuple[int, Shape]] = []
    for size, steps in reversed(list(zip(shape, zip(*strides)))):
        if axes and steps == tuple(axes[-1][0] * step for step in axes[-1][1]):
            axes[-1] = axes[-1][0] * size, axes[-1][1]
        elif size != 1:
            axes.append((size, steps))
    return axes


def indices(*numbers: int) -> tuple[np.int64, ...]:
    """Arguments for parameters of the type `Index`."""
    return tuple(map(np.int64, numbers))


def flat_launch(count: int) -> tuple[Shape, Shape]:
    """The grid and block of a kernel that loops over a flat range."""
    return (min(-(-count // _THREADS), MOST_BLOCKS),), (_THREADS,)
