"""Convolutions of quantized operands."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from kinference.execution.registry import TensorType, operator
from kinference.graph import FUSED, Facts, Value
from kinference.ops.arrays import FLOAT32, INT32, Array, Namespace, widen
from kinference.ops.convolution import by_channel, conv, conv_type
from kinference.ops.quantization import dequantize, quantize
from kinference.ops.windows import Ints

Options: TypeAlias = tuple[tuple[str, Any], ...]  # Conv's attributes

_EXACT_IN_FLOAT32 = 1 << 24


def centered(xp: Namespace, x: Array, zero: Array) -> Array:
    """Bytes less their zero point, as float32. A vector of zero points runs along the first axis."""
    if x.dtype.name not in ("int8", "uint8"):
        raise ValueError(f"a quantized operand must be int8 or uint8, and is {x.dtype}")
    return dequantize(xp, x, xp.ones((), FLOAT32), zero, axis=0)


def _check_single(*parameters: Array) -> None:
    if any(each is not None and each.size != 1 for each in parameters):
        raise ValueError("only the weights may have several scales or zero points")


def _integer_type(facts: Facts, x: Value, w: Value, *zeros: Value | None, **attributes: Any) -> TensorType:
    return INT32, conv_type(facts, x, w, **attributes)[1]


@operator("ConvInteger", since=10, shape=_integer_type)
def conv_integer(
    xp: Namespace,
    x: Array,
    w: Array,
    x_zero: Array = None,
    w_zero: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    """In float32 if that holds every partial sum, and otherwise in float64. A sum beyond int32 wraps around."""
    _check_single(x_zero)
    x, w = centered(xp, x, x_zero), centered(xp, w, w_zero)
    if w.size and 255 * abs(w).reshape(len(w), -1).sum(axis=1, dtype=np.float64).max() > _EXACT_IN_FLOAT32:
        x, w = x.astype(np.float64), w.astype(np.float64)
    y = conv(
        xp, x, w,
        auto_pad=auto_pad, dilations=dilations, group=group, kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    return (y if y.dtype == FLOAT32 else y.astype(np.int64)).astype(INT32)


def _qlinear_type(facts: Facts, *values: Value, **attributes: Any) -> TensorType:
    return values[7].dtype, conv_type(facts, values[0], values[3], **attributes)[1]


@operator("QLinearConv", since=10, shape=_qlinear_type)
def qlinear_conv(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    _check_single(x_scale, y_scale, y_zero)
    sums = conv_integer(
        xp, x, w, x_zero, w_zero,
        auto_pad=auto_pad, dilations=dilations, group=group, kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    if w_scale.size not in (1, len(w)) or (bias is not None and (bias.shape, bias.dtype) != ((len(w),), INT32)):
        raise ValueError(f"the weights' scale and the int32 bias must fit the {len(w)} channels of the result")
    if bias is not None:
        sums += by_channel(bias, sums.ndim)
    multiplier = widen(x_scale).ravel() * widen(w_scale).ravel() / widen(y_scale).ravel()
    steps = sums.astype(FLOAT32) * by_channel(multiplier, sums.ndim)
    return quantize(xp, steps, xp.ones((), FLOAT32), y_zero.reshape(()))


def filter_shape(matrix: tuple[Any, ...], options: Options) -> tuple[int, ...]:
    """Conv's shape for the weights of an IntegerConvolution."""
    kernel = dict(options)["kernel_shape"]
    return matrix[1], matrix[0] // math.prod(kernel), *kernel


def _fused_type(facts: Facts, *values: Value, options: Options, rectifies: bool) -> TensorType:
    x, matrix, addend, y_zero = values[0], values[3], values[9], values[13]
    filters = Value(shape=filter_shape(matrix.shape or (), options))
    dims = tuple(
        facts.fresh() if dim is None else dim for dim in conv_type(facts, x, filters, **dict(options))[1] or ()
    )
    return y_zero.dtype if y_zero else FLOAT32, facts.broadcast(dims, addend.shape if addend else ())


@operator("IntegerConvolution", domain=FUSED, shape=_fused_type)
def integer_convolution(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    matrix: Array,
    bias: Array = None,
    factors: Array = None,
    rounding_scale: Array = None,
    rounding_zero: Array = None,
    step: Array = None,
    addend: Array = None,
    addend_scale: Array = None,
    addend_zero: Array = None,
    y_scale: Array = None,
    y_zero: Array = None,
    *,
    options: Options,
    rectifies: bool,
) -> Array:
    """A Conv of bytes with one group, and the optional layers that follow it, in the order of the inputs.

    `matrix` is a QuantizedWeight with a column for each filter, its channels innermost. A device may sum the
    integers exactly. Each grid has one scale and zero point.
    """
    results, channels, *kernel = filter_shape(matrix.shape, options)
    filters = xp.moveaxis(matrix.T.reshape(results, *kernel, channels), -1, 1)
    y = conv(xp, centered(xp, x, x_zero), filters, **dict(options)) * x_scale.reshape(())
    if bias is not None:
        y = y + by_channel(bias, y.ndim)
    if factors is not None:
        y = y * by_channel(factors, y.ndim)
    if rounding_zero is not None:
        y = dequantize(xp, quantize(xp, y, rounding_scale, rounding_zero), step, rounding_zero)
    return after_rounding(xp, rectifies, y, addend, addend_scale, addend_zero, y_scale, y_zero)


def after_rounding(
    xp: Namespace,
    rectifies: bool,
    y: Array,
    addend: Array,
    addend_scale: Array,
    addend_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    """The last layers of an IntegerConvolution."""
    if addend is not None:
        y = y + (addend if addend_scale is None else dequantize(xp, addend, addend_scale, addend_zero))
    if rectifies:
        y = xp.maximum(y, 0)
    return y if y_zero is None else quantize(xp, y, y_scale, y_zero)
