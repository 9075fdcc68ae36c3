"""Convolutions on [batch, channels, *sizes], of any rank."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kinference.execution.registry import TensorType, operator
from kinference.graph import FUSED, Dim, Facts, Value
from kinference.ops.arrays import Array, Namespace, check_same_type, like, widen
from kinference.ops.fused import ElementProgram, elementwise
from kinference.ops.windows import Axis, Ints, Sliding, checked_list, sliding_windows


def by_channel(vector: Array, rank: int) -> Array:
    """One value a channel, to broadcast over a tensor of this rank."""
    return vector.reshape(vector.size, *(1,) * (rank - 2))


def conv_type(facts: Facts, x: Value, w: Value, *others: Value | None, **attributes: Any) -> TensorType:
    if w.shape is None:
        return x.dtype, None
    counts: list[Dim | None] = [None] * (len(w.shape) - 2)
    if all(isinstance(dim, int) for dim in w.shape[2:]):
        counts = Sliding.of(w.shape[2:], **attributes).counts(x.shape and x.shape[2:])  # type: ignore[arg-type]
    return x.dtype, [x.shape[0] if x.shape else None, w.shape[0], *counts]


def check_channels(channels: int, wanted: int, divided: int, group: int) -> None:
    if group < 1 or divided % group:
        raise ValueError(f"group is {group}, and must divide the weights' {divided} channels")
    if channels != wanted:
        raise ValueError(f"the input has {channels} channels, but the weights take {wanted}")


def _finished(y: Array, x: Array, w: Array, bias: Array | None) -> Array:
    check_same_type(x, w)
    if bias is not None and bias.shape != y.shape[1:2]:
        raise ValueError(f"the bias must have one value for each of the {y.shape[1]} channels")
    return like(y if bias is None else y + by_channel(widen(bias), y.ndim), x)


@operator("Conv", shape=conv_type)
def conv(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    axes = Sliding.of(
        w.shape[2:], kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad
    ).axes(x.shape[2:])
    check_channels(x.shape[1], w.shape[1] * group, w.shape[0], group)
    windows, weights = sliding_windows(xp, widen(x), axes), widen(w)
    batch, counts, depth = x.shape[0], [axis.windows for axis in axes], w.shape[1] * w.shape[-1]
    y = xp.zeros((batch, group, w.shape[0] // group, math.prod(counts)), weights.dtype)
    for taps in np.ndindex(w.shape[2:-1]):  # one row of the kernel at a time bounds the copy
        row = (..., *taps, slice(None))
        patches = xp.moveaxis(windows[row], -1, 2).reshape(batch, group, depth, y.shape[3])
        y += xp.matmul(weights[row].reshape(group, y.shape[2], depth), patches)
    return _finished(y.reshape(batch, w.shape[0], *counts), x, w, bias)


def transposed_axes(
    kernel: Ints,
    sizes: Ints,
    *,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    **others: Any,
) -> list[Axis]:
    """The axes of the convolution that this transposes: `size` is the result's, and `after` may be below 0."""
    sliding, rank = Sliding.of(kernel, **others), len(kernel)
    if len(sizes) != rank:
        raise ValueError(f"the input must have rank {rank + 2}")
    extras = checked_list("output_padding", output_padding or (0,) * rank, rank, 0)
    if output_shape:
        output_shape = output_shape[2:] if len(output_shape) == rank + 2 else output_shape
        checked_list("output_shape", output_shape, rank, 0)
    axes = []
    for index, (windows, stride, dilation) in enumerate(zip(sizes, sliding.strides, sliding.dilations)):
        full = (windows - 1) * stride + (kernel[index] - 1) * dilation + 1 + extras[index]
        before, after = sliding.pads[index::rank]
        if output_shape or sliding.pads_evenly:
            excess = full - (output_shape[index] if output_shape else windows * stride)
            before, after = sliding.split(excess) if excess > 0 else (0, excess)
        if full < before + after:
            raise ValueError(f"axis {index + 2} of the result has {full} elements, less {before + after} of pads")
        axes.append(Axis(full - before - after, kernel[index], stride, dilation, before, after, windows))
    return axes


def conv_transpose_type(facts: Facts, x: Value, w: Value, *others: Value | None, **attributes: Any) -> TensorType:
    if w.shape is None:
        return x.dtype, None
    sizes: Sequence[Dim | None] = [None] * (len(w.shape) - 2)
    kernel: Any = w.shape[2:]
    if all(isinstance(dim, int) for dim in kernel):  # whatever is known of x: a shape vouches for the attributes
        ample = 1 << 33  # past all padding, a size is linear in the input's
        one, next_one = (
            transposed_axes(kernel, [each] * len(kernel), **attributes) for each in (ample, ample + 1)
        )
        if x.shape:
            sizes = [a.size + (b.size - a.size) * (dim - ample) for a, b, dim in zip(one, next_one, x.shape[2:])]
    return x.dtype, [x.shape[0] if x.shape else None, w.shape[1] * attributes.get("group", 1), *sizes]


@operator("ConvTranspose", shape=conv_transpose_type)
def conv_transpose(
    xp: Namespace,
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    axes = transposed_axes(
        w.shape[2:], x.shape[2:], output_padding=output_padding, output_shape=output_shape,
        kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad,
    )  # fmt: skip
    check_channels(x.shape[1], w.shape[0], w.shape[0], group)
    batch, depth, channels = x.shape[0], w.shape[0] // group, w.shape[1] * group
    rows, weights = widen(x).reshape(batch, group, depth, math.prod(x.shape[2:])), widen(w)
    y = xp.zeros((batch, channels, *(axis.size + axis.before + max(axis.after, 0) for axis in axes)), rows.dtype)
    for taps in np.ndindex(w.shape[2:]):
        places = [
            slice(tap * axis.dilation, tap * axis.dilation + axis.windows * axis.stride, axis.stride)
            for tap, axis in zip(taps, axes)
        ]
        spread = xp.matmul(weights[(..., *taps)].reshape(group, depth, w.shape[1]).swapaxes(1, 2), rows)
        y[(..., *places)] += spread.reshape(batch, channels, *x.shape[2:])
    return _finished(y[(..., *(slice(axis.before, axis.before + axis.size) for axis in axes))], x, w, bias)


def _fused_type(
    facts: Facts, x: Value, w: Value, scale: Value | None, bias: Value | None, *rest: Value, **attributes: Any
) -> TensorType:
    dtype, shape = (conv_transpose_type if attributes["transposed"] else conv_type)(
        facts, x, w, **dict(attributes["options"])
    )
    dims = None if shape is None else tuple(facts.fresh() if dim is None else dim for dim in shape)
    return dtype, facts.broadcast(dims, *(value.shape for value in rest))


@operator("Convolution", domain=FUSED, shape=_fused_type)
def convolve(
    xp: Namespace,
    x: Array,
    w: Array,
    scale: Array = None,
    bias: Array = None,
    *rest: Array,
    options: tuple[tuple[str, Any], ...],
    transposed: bool,
    epilogue: ElementProgram = (),
) -> Array:
    """Conv or ConvTranspose with the attributes `options`, times a scale and plus a bias for each channel.

    Those two and the weights are constant. The result is input 0 of the epilogue, and `rest` are its others.
    """
    y = (conv_transpose if transposed else conv)(xp, x, w, **dict(options))
    if scale is not None:
        y = y * by_channel(scale, y.ndim)
    if bias is not None:
        y = y + by_channel(bias, y.ndim)
    return elementwise(xp, y, *rest, program=epilogue)
