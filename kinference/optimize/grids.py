"""Constant integer matrices with their scales and zero points, as QuantizedWeights. No matrix is read."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinference.errors import UnsupportedError
from kinference.graph import Grid, QuantizedWeight, StoredTensor, Value, Weight
from kinference.ops.arrays import FLOAT32
from kinference.ops.quantized_products import block_parameters

_BITS = {"int8": 8, "uint8": 8, "int4": 4, "uint4": 4}


def _are_constant(*values: Value | None) -> bool:
    return all(value is None or value.constant is not None for value in values)


def _lazy(value: Value) -> Weight:
    return value.constant if isinstance(value.constant, Weight) else Weight.of(StoredTensor.of(value.array()))


def _cell(shape: tuple[int, ...], parameter: np.ndarray, axis: int, block_size: int) -> tuple[int, int] | None:
    """The rows and columns that share one entry of a scale or zero point, or None if it does not fit."""
    rows, columns = shape
    if parameter.size == 1 and parameter.ndim <= 1:
        return rows, columns
    if axis not in (-2, -1, 0, 1):
        return None
    if not block_size:
        return None if parameter.shape != (shape[axis],) else (rows, 1) if axis % 2 else (1, columns)
    cell = (1, block_size) if axis % 2 else (block_size, 1)
    return cell if parameter.shape == (-(-rows // cell[0]), -(-columns // cell[1])) else None


def quantized_matrix(
    integers: Value | None, scale: Value | None, zero: Value | None, axis: int = 1, block_size: int = 0
) -> Value | None:
    """What DequantizeLinear makes of these, if a QuantizedWeight can say it."""
    if integers is None or scale is None or not _are_constant(integers, scale, zero) or block_size < 0:
        return None
    if integers.dtype is None or integers.dtype.name not in _BITS or integers.rank != 2:
        return None
    if scale.dtype != FLOAT32 or (zero is not None and zero.dtype != integers.dtype):
        return None
    weight = _lazy(integers)
    parameters = scale.array(), np.zeros((), FLOAT32) if zero is None else zero.array().astype(FLOAT32)
    cells = [cell for each in parameters if (cell := _cell(weight.shape, each, axis, block_size))]
    if len(cells) < 2 or 0 in weight.shape:
        return None
    cell = cells[0] if parameters[0].size >= parameters[1].size else cells[1]
    counts = [-(-size // step) for size, step in zip(weight.shape, cell)]
    scales, zeros = (np.full(counts, x.item(), FLOAT32) if x.size == 1 else x.reshape(counts) for x in parameters)
    grid = Grid(scales, zeros, cell)
    grid, bits = grid.transpose() if weight.transposed else grid, _BITS[integers.dtype.name]
    quantized = QuantizedWeight(weight.stored, FLOAT32, weight.transposed, grid=grid, bits=bits)
    return Value.of(quantized, integers.name)


def packed_matrix(b: Value, scales: Value, zeros: Value | None, options: dict[str, Any]) -> Value | None:
    """The right operand of a MatMulNBits with these attributes."""
    if not _are_constant(b, scales, zeros) or scales.dtype != FLOAT32 or options["bits"] not in (4, 8):
        return None
    sizes = {name: options[name] for name in ("K", "N", "bits", "block_size")}
    try:
        parameters = block_parameters(np, b, scales.array(), zeros and zeros.array(), **sizes)
    except (ValueError, UnsupportedError):
        return None  # the node says why if it ever runs
    weight, grid = _lazy(b), Grid(*parameters, (1, options["block_size"]))
    if weight.transposed:
        return None
    packed = QuantizedWeight(
        weight.stored, FLOAT32, transposed=True, grid=grid, bits=options["bits"], packed_length=options["K"]
    )
    return Value.of(packed, b.name)


def per_tensor_parts(value: Value) -> tuple[Value, Value, Value] | None:
    """The inverse of `quantized_matrix`, for a matrix with one scale."""
    weight = value.constant
    if not isinstance(weight, QuantizedWeight) or weight.packed_length or weight.grid.scales.size != 1:
        return None
    integers = Weight(weight.stored, weight.stored.dtype, weight.transposed)
    zero = weight.grid.zeros.reshape(()).astype(integers.dtype)
    return Value.of(integers, value.name), Value.of(weight.grid.scales.reshape(())), Value.of(zero)
