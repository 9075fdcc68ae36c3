"""Conversions between floats and the small numbers that stand for them."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinference.execution.registry import TensorType, operator
from kinference.graph import Facts, Value
from kinference.graph.dtypes import dtype_of
from kinference.ops.arrays import FLOAT32, MICROSOFT, Array, Namespace, axis_of, check_same_type
from kinference.ops.casts import convert
from kinference.ops.normalization import embed_layer_norm
from kinference.ops.shapes import unknown_sizes

UINT8 = np.dtype(np.uint8)
_ARITHMETIC_TYPES = ("float16", "bfloat16", "float32", "float64")


def _spread(xp: Namespace, parameter: Array, shape: tuple[int, ...], axis: int, block_size: int) -> Array:
    """A scale or zero point in a shape that broadcasts against its tensor."""
    if block_size < 0:
        raise ValueError(f"block_size is {block_size}, and must not be negative")
    if parameter.size == 1 and parameter.ndim <= 1:
        return parameter.reshape(())
    axis = axis_of(axis, len(shape))
    expected = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :]) if block_size else (shape[axis],)
    if parameter.shape != expected:
        raise ValueError(f"a scale or zero point has the shape {parameter.shape}, and must have {expected}")
    if block_size:
        return xp.take(parameter, xp.arange(shape[axis]) // block_size, axis=axis)
    return parameter.reshape(shape[axis], *[1] * (len(shape) - axis - 1))


def _integer_range(dtype: np.dtype) -> tuple[int, int]:
    """By name, since NumPy knows no limits for integers of less than a byte."""
    count = 1 << int(dtype.name.removeprefix("u").removeprefix("int"))
    return (0, count - 1) if dtype.name.startswith("u") else (-count // 2, count // 2 - 1)


def _quantize_shape(
    facts: Facts, x: Value, scale: Value, zero: Value | None = None, *, output_dtype: int = 0, **attributes: Any
) -> TensorType:
    return dtype_of(output_dtype) if output_dtype else UINT8 if zero is None else zero.dtype, x.shape


@operator("QuantizeLinear", since=10, shape=_quantize_shape)
@operator("QuantizeLinear", domain=MICROSOFT, shape=_quantize_shape)
def quantize(
    xp: Namespace,
    x: Array,
    scale: Array,
    zero: Array = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    """Ties round to even. NaN becomes the lowest integer."""
    dtype = dtype_of(output_dtype) if output_dtype else UINT8 if zero is None else zero.dtype
    if zero is not None and zero.dtype != dtype:
        raise ValueError(f"the zero point's type {zero.dtype} is not the output_dtype {dtype}")
    division = scale.dtype if scale.dtype.name in _ARITHMETIC_TYPES else FLOAT32
    division = dtype_of(precision) if precision else division
    divisor = _spread(xp, scale.astype(division, copy=False), x.shape, axis, block_size)
    steps = (x.astype(division, copy=False) / divisor).astype(FLOAT32, copy=False)
    offset = 0 if zero is None else _spread(xp, zero.astype(FLOAT32), x.shape, axis, block_size)
    if "int" not in dtype.name:
        return convert(xp, xp.asarray(xp.where(offset == 0, steps, steps + offset)), dtype, saturate, "up")
    if dtype.itemsize > 2:
        raise ValueError(f"cannot quantize to {dtype}")
    lowest, highest = _integer_range(dtype)
    return xp.asarray(xp.fmin(xp.fmax(xp.rint(steps) + offset, lowest), highest)).astype(dtype)


def _dequantize_shape(
    facts: Facts, x: Value, scale: Value, zero: Value | None = None, *, output_dtype: int = 0, **attributes: Any
) -> TensorType:
    return dtype_of(output_dtype) if output_dtype else scale.dtype, x.shape


@operator("DequantizeLinear", since=10, shape=_dequantize_shape)
@operator("DequantizeLinear", domain=MICROSOFT, shape=_dequantize_shape)
def dequantize(
    xp: Namespace,
    x: Array,
    scale: Array,
    zero: Array = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    exact = np.float64 if x.dtype.itemsize >= 4 else FLOAT32
    steps = x.astype(exact)
    if zero is not None:
        check_same_type(x, zero)
        steps -= _spread(xp, zero.astype(exact), x.shape, axis, block_size)
    y = steps.astype(FLOAT32, copy=False) * _spread(xp, scale.astype(FLOAT32), x.shape, axis, block_size)
    return xp.asarray(y).astype(dtype_of(output_dtype) if output_dtype else scale.dtype, copy=False)


def _dynamic_shape(facts: Facts, x: Value) -> list[TensorType]:
    return [(UINT8, x.shape), (FLOAT32, ()), (UINT8, ())]


@operator("DynamicQuantizeLinear", since=11, shape=_dynamic_shape)
def quantize_dynamically(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    """The specification divides by 0 if there is nothing but zeros. The scale is then 1, as in onnxruntime."""
    if x.dtype != FLOAT32:
        raise ValueError(f"the input must be float32, and is {x.dtype}")
    ends = xp.stack((x.min(), x.max())) if x.size else xp.zeros(2, FLOAT32)
    lowest, highest = xp.minimum(ends[0], 0), xp.maximum(ends[1], 0)
    scale = xp.where(highest == lowest, np.float32(1), (highest - lowest) / np.float32(255))
    zero = quantize(xp, xp.asarray(-lowest), scale)
    return quantize(xp, x, scale, zero), scale, zero


def _embed_shape(
    facts: Facts, ids: Value, segment_ids: Value | None, words: Value, *others: Value | None, **attributes: Any
) -> list[TensorType]:
    batch, tokens = ids.shape or unknown_sizes(2) or ()
    return [(FLOAT32, [batch, tokens, words.shape[1] if words.shape else None]), (np.dtype(np.int32), [batch])]


@operator("QEmbedLayerNormalization", domain=MICROSOFT, shape=_embed_shape)
def quantized_embed_layer_norm(
    xp: Namespace, ids: Array, *others: Array, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    """After the ids come segment ids, five tensors, a mask, the tensors' scales, and their zero points.

    The tensors are the word, position and segment embeddings, gamma and beta.
    """
    if len(others) != 17:
        raise ValueError(f"there are {len(others) + 1} inputs, and there must be 18")
    floats = []
    for tensor, scale, zero in zip(others[1:6], others[7:12], others[12:]):
        if tensor is not None and any(each is None or each.size != 1 for each in (scale, zero)):
            raise ValueError("each quantized tensor needs one scale and one zero point")
        floats.append(None if tensor is None else dequantize(xp, tensor, scale, zero))
    inputs = [ids, others[0], *floats, others[6]]
    return embed_layer_norm(xp, *inputs, epsilon=epsilon)[:2]
