"""Matrix products of quantized operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinference.errors import UnsupportedError
from kinference.execution.registry import TensorType, operator
from kinference.graph import Facts, Value
from kinference.ops.arrays import FLOAT32, INT32, MICROSOFT, Array, Namespace, check_same_type, like, widen
from kinference.ops.packed_attention import attend_projected, attention_shape
from kinference.ops.products import matmul, matmul_shape
from kinference.ops.quantization import UINT8, quantize, quantize_dynamically
from kinference.ops.refusals import checked_by, given, refuse


def _by_row(parameter: Array) -> Array:
    """A left operand's scale or zero point. A vector has one entry for each row."""
    return parameter if parameter.ndim != 1 else parameter.reshape(() if parameter.size == 1 else (-1, 1))


def _centered(xp: Namespace, x: Array, zero: Array) -> Array:
    if x.dtype.itemsize != 1:
        raise ValueError(f"a quantized operand must have 8 bits, and is {x.dtype}")
    if zero is None:
        return x.astype(np.float64)
    check_same_type(x, zero)
    return x.astype(np.float64) - xp.broadcast_to(zero.astype(np.float64), x.shape)


def _exact_product(xp: Namespace, a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array:
    """In float64, which holds every sum of such integers, and which BLAS multiplies."""
    a_zero = None if a_zero is None else _by_row(a_zero)
    return xp.asarray(matmul(xp, _centered(xp, a, a_zero), _centered(xp, b, b_zero)))


def _scaled(xp: Namespace, product: Array, factor: Array, bias: Array = None) -> Array:
    y = product.astype(FLOAT32)
    y *= factor.reshape(()) if factor.size == 1 else factor
    if bias is not None:
        y += widen(bias)
    return y


def _integer_shape(facts: Facts, a: Value, b: Value, *zeros: Value | None) -> TensorType:
    return INT32, matmul_shape(facts, a, b)[1]


@operator("MatMulInteger", since=10, shape=_integer_shape)
def matmul_integer(xp: Namespace, a: Array, b: Array, a_zero: Array = None, b_zero: Array = None) -> Array:
    """A sum beyond int32 wraps around."""
    return _exact_product(xp, a, b, a_zero, b_zero).astype(np.int64).astype(INT32)


def _qlinear_shape(facts: Facts, *values: Value) -> TensorType:
    return values[7].dtype, matmul_shape(facts, values[0], values[3])[1]


@operator("QLinearMatMul", since=10, shape=_qlinear_shape)
def qlinear_matmul(
    xp: Namespace,
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    if y_scale.size != 1 or y_zero.size != 1:
        raise UnsupportedError("QLinearMatMul with several scales or zero points for its result is not supported")
    multiplier = _by_row(widen(a_scale)) * widen(b_scale) / widen(y_scale).reshape(())
    steps = _scaled(xp, _exact_product(xp, a, b, a_zero, b_zero), multiplier)
    return quantize(xp, steps, xp.ones((), FLOAT32), y_zero.reshape(()))


def _to_float_shape(facts: Facts, a: Value, b: Value, scale: Value, *others: Value | None) -> TensorType:
    return scale.dtype, matmul_shape(facts, a, b)[1]


@operator("MatMulIntegerToFloat", domain=MICROSOFT, shape=_to_float_shape)
def matmul_integer_to_float(
    xp: Namespace,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array = None,
    b_zero: Array = None,
    bias: Array = None,
) -> Array:
    """Both scales broadcast against the product, so a vector of either has one entry for each column."""
    if a_zero is not None and a_zero.size != 1:
        raise UnsupportedError("several zero points for the left operand are not supported")
    product = _exact_product(xp, a, b, a_zero, b_zero)
    return like(_scaled(xp, product, widen(a_scale) * widen(b_scale), bias), a_scale)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT, shape=_to_float_shape)
def dynamic_quantize_matmul(
    xp: Namespace, a: Array, b: Array, b_scale: Array, b_zero: Array = None, bias: Array = None
) -> Array:
    integers, scale, zero = quantize_dynamically(xp, a)
    return matmul_integer_to_float(xp, integers, b, scale, b_scale, zero, b_zero, bias)


def _attention_shape(facts: Facts, *values: Any, **attributes: Any) -> list[TensorType]:
    past = values[8] if len(values) > 8 else None
    types = attention_shape(facts, values[0], values[1], None, None, past, **attributes)
    return [(values[3].dtype, shape) for _, shape in types]


def _check_attention(*inputs: Value | None, do_rotary: int, past_present_share_buffer: int, **others: Any) -> None:
    refuse("QAttention", do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)


@operator("QAttention", domain=MICROSOFT, shape=_attention_shape)
@checked_by(_check_attention)
def quantized_attention(
    xp: Namespace,
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask_index: Array = None,
    x_zero: Array = None,
    weight_zero: Array = None,
    past: Array = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
) -> Any:
    """Only the projection is quantized."""
    if x.ndim != 3 or weights.ndim != 2 or x_scale.size != 1:
        raise ValueError("the input must have rank 3 and one scale, and the weights rank 2")
    packed = matmul_integer_to_float(xp, x, weights, widen(x_scale), weight_scale, x_zero, weight_zero, bias)
    return attend_projected(
        xp, packed, mask_index, past, None, num_heads=num_heads, unidirectional=unidirectional, scale=scale,
        filter_value=mask_filter_value, sizes=None, dtype=x_scale.dtype, output_count=output_count,
    )  # fmt: skip


def _unpacked(xp: Namespace, rows: Array, bits: int) -> Array:
    """Each byte of a matrix as its fields of so many bits, the lowest first."""
    fields = (rows[:, :, None] >> xp.arange(0, 8, bits, dtype=UINT8)) & ((1 << bits) - 1)
    return fields.reshape(len(rows), -1)


def block_parameters(
    xp: Namespace, b: Any, scales: Array, zeros: Array, *, K: int, N: int, bits: int, block_size: int
) -> tuple[Array, Array]:
    """MatMulNBits' scales and zero points as float32 matrices of [N, blocks]. Of `b`, no data is read."""
    if K < 1 or N < 1 or block_size < 16 or block_size & (block_size - 1):
        raise ValueError("K and N must be positive, and block_size a power of 2 from 16 on")
    blocks = -(-K // block_size)
    blob = block_size * bits // 8
    if b.dtype != UINT8 or b.shape not in ((N, blocks, blob), (N, blocks * blob)):
        raise ValueError(f"B must be uint8 of the shape {(N, blocks, blob)}")
    packed = zeros is not None and zeros.dtype == UINT8
    zero_count = N * (-(-blocks * bits // 8) if packed else blocks)
    if scales.size != N * blocks or (zeros is not None and zeros.size != zero_count):
        raise ValueError(f"there must be a scale and a zero point for each of {N} x {blocks} blocks")
    if zeros is None:
        zeros = xp.full((N, blocks), 1 << (bits - 1))
    elif packed:
        zeros = _unpacked(xp, zeros.reshape(N, -1), bits)[:, :blocks]
    else:
        check_same_type(scales, zeros)
    return scales.astype(FLOAT32, copy=False).reshape(N, blocks), zeros.astype(FLOAT32).reshape(N, blocks)


def _n_bits_shape(facts: Facts, a: Value, *others: Value | None, N: int, **attributes: Any) -> TensorType:
    return a.dtype, a.shape and [*a.shape[:-1], N]


def _check_n_bits(*inputs: Value | None, bits: int, weight_prepacked: int, **others: Any) -> None:
    refuse("MatMulNBits", weight_prepacked=weight_prepacked, **given(inputs[4:], "g_idx"))
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"MatMulNBits with {bits} bits is not supported")


@operator("MatMulNBits", domain=MICROSOFT, shape=_n_bits_shape)
@checked_by(_check_n_bits)
def matmul_n_bits(
    xp: Namespace,
    a: Array,
    b: Array,
    scales: Array,
    zeros: Array = None,
    group_indices: Array = None,
    bias: Array = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    """`accuracy_level` is the least accuracy that the model accepts, and float32 meets every level."""
    check_same_type(a, scales)
    scales, zeros = block_parameters(xp, b, scales, zeros, K=K, N=N, bits=bits, block_size=block_size)
    integers = _unpacked(xp, b.reshape(N, -1), bits).reshape(N, -1, block_size)
    weights = ((integers - zeros[:, :, None]) * scales[:, :, None]).reshape(N, -1)[:, :K]
    y = matmul(xp, widen(a), weights.T)
    return like(y if bias is None else y + xp.broadcast_to(widen(bias), (N,)), a)
