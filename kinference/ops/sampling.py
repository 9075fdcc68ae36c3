"""Reading images at computed places: GridSample, the grids for it, and DeformConv."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kinference.execution.registry import TensorType, operator
from kinference.graph import Facts, Value
from kinference.ops.arrays import Array, Namespace, choose, ints, is_integer, like, widen
from kinference.ops.convolution import check_channels, conv, conv_type
from kinference.ops.resampling import cubic_weights
from kinference.ops.resizing import interpolated_like
from kinference.ops.shapes import elements
from kinference.ops.windows import Ints, Sliding, checked_list

Taps = list[tuple[Array, Array]]  # indices along one axis, where -1 stands for a zero, and their weights
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
_FAR = 1 << 40  # beyond any axis


def _reflected(xp: Namespace, index: Array, size: int, align_corners: int) -> Array:
    """The mirrors stand on the outer pixels if `align_corners`, and otherwise on their outer edges."""
    period = max(2 * size - 2, 1) if align_corners else 2 * size
    index = index % period
    return xp.where(index < size, index, period - index - (not align_corners))


_PADDINGS: dict[str, Callable[..., Array]] = {
    "zeros": lambda xp, index, size, align_corners: xp.where((index >= 0) & (index < size), index, -1),
    "border": lambda xp, index, size, align_corners: xp.clip(index, 0, size - 1),
    "reflection": _reflected,
}


def _taps(
    xp: Namespace, at: Array, size: int, radius: int, padding: str = "zeros", align_corners: int = 0
) -> Taps:
    pad = choose(_PADDINGS, padding, "padding_mode")
    at = xp.clip(at, -_FAR, _FAR)
    whole = xp.floor(at) if radius else xp.rint(at)
    index, fraction = xp.where(xp.isnan(whole), 0, whole).astype(np.int64), at - whole
    if radius == 2:
        weights = {step: like(cubic_weights(abs(fraction - step), -0.75), at) for step in range(-1, 3)}
    else:
        weights = {0: 1 - fraction, 1: fraction} if radius else {0: None}
    return [(pad(xp, index + step, size, align_corners), weight) for step, weight in weights.items()]


def _pixels(xp: Namespace, x: Array) -> Array:
    """A row of channels for each pixel of the batch, and a last row of zeros."""
    last = xp.moveaxis(x, 1, -1)
    rows = xp.full((math.prod(last.shape[:-1]) + 1, x.shape[1]), "" if x.dtype.hasobject else 0, x.dtype)
    rows[:-1].reshape(last.shape)[...] = last
    return rows


def _sample(xp: Namespace, pixels: Array, sizes: Ints, axes: Sequence[Taps]) -> Array:
    """[batch, *places, channels], from taps of [batch, *places] for each axis."""
    some = axes[0][0][0]
    items = xp.arange(len(some)).reshape(len(some), *(1,) * (some.ndim - 1))
    total = None
    for corner in itertools.product(*axes):
        rows, inside = items, True
        for (index, _), size in zip(corner, sizes):
            rows, inside = rows * size + index, inside & (index >= 0)
        values = xp.take(pixels, xp.where(inside, rows, len(pixels) - 1), axis=0)
        if corner[0][1] is not None:
            values *= math.prod(weight[..., None] for _, weight in corner)
        total = values if total is None else xp.add(total, values, out=total)
    return total


def _grid_sample_shape(facts: Facts, x: Value, grid: Value, **attributes: Any) -> TensorType:
    return x.dtype, grid.shape and [grid.shape[0], x.shape[1] if x.shape else None, *grid.shape[1:-1]]


@operator("GridSample", since=20, shape=_grid_sample_shape)
def grid_sample(
    xp: Namespace,
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    sizes, radius = x.shape[2:], choose(_RADII, mode, "mode")
    if not sizes or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), len(sizes)):
        raise ValueError("the grid must have the input's rank and batch, and a coordinate for each image axis")
    if 0 in sizes:
        raise ValueError("an empty image cannot be sampled")
    if radius and x.dtype.hasobject:
        raise ValueError(f"mode is {mode!r}, but strings cannot be interpolated")
    axes = []
    for axis, size in enumerate(sizes):
        at = widen(grid[..., -1 - axis]) + 1
        at = at / 2 * (size - 1) if align_corners else (at * size - 1) / 2
        axes.append(_taps(xp, at, size, radius, padding_mode, align_corners))
    if not radius:
        return xp.moveaxis(_sample(xp, _pixels(xp, x), sizes, axes), -1, 1)
    y = _sample(xp, _pixels(xp, x.astype(np.float64) if is_integer(x) else widen(x)), sizes, axes)
    return xp.moveaxis(interpolated_like(xp, xp.trunc(y) if x.dtype.kind in "iu" else y, x), -1, 1)


@operator("GridSample", since=16, shape=_grid_sample_shape)
def grid_sample_16(
    xp: Namespace,
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Array:
    return grid_sample(xp, x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode)


def _affine_grid_shape(facts: Facts, theta: Value, size: Value, **attributes: Any) -> TensorType:
    dims = elements(size)
    return theta.dtype, dims and [dims[0], *dims[2:], len(dims) - 2]


@operator("AffineGrid", since=20, shape=_affine_grid_shape, host=(1,))
def affine_grid(xp: Namespace, theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    if size.shape not in ((4,), (5,)):
        raise ValueError("size must have 4 or 5 elements")
    batch, _, *sizes = checked_list("size", ints(size), size.size, 0)
    rank, matrices = len(sizes), widen(theta)
    if theta.shape != (batch, rank, rank + 1):
        raise ValueError(f"theta has the shape {theta.shape}, and must have {(batch, rank, rank + 1)}")
    points = xp.ones((*sizes, rank + 1), matrices.dtype)
    for axis, count in enumerate(sizes):
        edge = 1 if align_corners else 1 - 1 / max(count, 1)
        points[..., rank - 1 - axis] = xp.linspace(-edge, edge, count).reshape(count, *(1,) * (rank - 1 - axis))
    moved = xp.matmul(points.reshape(-1, rank + 1), matrices.swapaxes(1, 2))
    return like(moved, theta).reshape(batch, *sizes, rank)


@operator("DeformConv", since=19, shape=conv_type)
def deform_conv(
    xp: Namespace,
    x: Array,
    w: Array,
    offset: Array,
    bias: Array = None,
    mask: Array = None,
    *,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    offset_group: int = 1,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    """Each tap of the kernel is a pointwise convolution of the image, sampled where the offsets say."""
    kernel, sizes = w.shape[2:], x.shape[2:]
    axes = Sliding.of(kernel, kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads).axes(
        sizes
    )
    (batch, channels), rank, counts = x.shape[:2], len(axes), [axis.windows for axis in axes]
    check_channels(channels, w.shape[1] * group, w.shape[0], group)
    if offset_group < 1 or channels % offset_group:
        raise ValueError(f"offset_group is {offset_group}, and must divide the {channels} channels")
    for name, given, each in (("offset", offset, rank), ("mask", mask, 1)):
        if given is not None and given.shape != (
            shape := (batch, offset_group * math.prod(kernel) * each, *counts)
        ):
            raise ValueError(f"{name} has the shape {given.shape}, and must have {shape}")
    items = batch * offset_group
    pixels = _pixels(xp, widen(x).reshape(items, channels // offset_group, *sizes))
    offset = widen(offset).reshape(items, *kernel, rank, *counts)
    starts = xp.indices(counts, offset.dtype)
    y, bias = 0, None if bias is None else widen(bias)
    for taps in np.ndindex(kernel):
        tap, reads = (slice(None), *taps), []
        for index, axis in enumerate(axes):
            regular = starts[index] * axis.stride + (taps[index] * axis.dilation - axis.before)
            reads.append(_taps(xp, regular + offset[tap][:, index], axis.size, 1))
        sampled = _sample(xp, pixels, sizes, reads)
        if mask is not None:
            sampled *= widen(mask.reshape(items, *kernel, *counts, 1)[tap])
        image = xp.moveaxis(sampled, -1, 1).reshape(batch, channels, math.prod(counts))
        y = y + conv(xp, image, widen(w[(..., *taps, None)]), None if any(taps) else bias, group=group)
    return like(y, x).reshape(batch, w.shape[0], *counts)
