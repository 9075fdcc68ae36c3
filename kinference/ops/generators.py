"""Tensors made from sizes and positions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kinference.execution.registry import TensorType, operator
from kinference.graph import Facts, Value
from kinference.graph.dtypes import dtype_of
from kinference.ops.arrays import BOOL, FLOAT32, INT64, Array, Namespace, along, axis_of, ints, is_integer, like
from kinference.ops.shapes import common_type, elements, only_element, same_shape, unknown_sizes


def _constant_of_shape_shape(facts: Facts, shape: Value, *, value: np.ndarray | None = None) -> TensorType:
    return FLOAT32 if value is None else value.dtype, elements(shape)


@operator("ConstantOfShape", shape=_constant_of_shape_shape, host=(0,))
def constant_of_shape(xp: Namespace, shape: Array, *, value: np.ndarray | None = None) -> Array:
    if value is None:
        return xp.zeros(ints(shape), FLOAT32)
    return xp.full(ints(shape), value.reshape(())[()], value.dtype)


def _range_length(start: Any, limit: Any, delta: Any) -> int:
    if delta == 0:
        raise ValueError("delta is 0")
    return max(-((start - limit) // delta) if isinstance(delta, int) else math.ceil((limit - start) / delta), 0)


def _range_shape(facts: Facts, start: Value, limit: Value, delta: Value, **attributes: Any) -> TensorType:
    dtype = common_type(start, limit, delta)
    numbers = [None if value.constant is None else value.array().item() for value in (start, limit, delta)]
    if None not in numbers:
        return dtype, [_range_length(*numbers)]
    first, last, step = map(only_element, (start, limit, delta))
    if first is None or last is None or step not in (1, -1):
        return dtype, [None]
    low, high = (first, last) if step == 1 else (last, first)
    return dtype, [high - low if facts.assume_at_most(low, high) else None]


@operator("Range", shape=_range_shape, host=(0, 1, 2))
def arange(xp: Namespace, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    """Floats are computed in float64, which is at least as exact as any `stash_type`."""
    first, step = start.item(), delta.item()
    positions = xp.arange(
        _range_length(first, limit.item(), step), dtype=INT64 if is_integer(start) else np.float64
    )
    return like(positions if first == 0 and step == 1 else first + positions * step, start)


def _eye_like_shape(facts: Facts, x: Value, *, dtype: int | None = None, k: int = 0) -> TensorType:
    return x.dtype if dtype is None else dtype_of(dtype), x.shape or unknown_sizes(2)


@operator("EyeLike", shape=_eye_like_shape)
def eye_like(xp: Namespace, x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    if x.ndim != 2:
        raise ValueError("the input must have rank 2")
    return xp.eye(*x.shape, k=k, dtype=x.dtype if dtype is None else dtype_of(dtype))


@operator("Trilu", shape=same_shape, host=(1,))
def triangle(xp: Namespace, x: Array, k: Array = None, *, upper: int = 1) -> Array:
    if x.ndim < 2:
        raise ValueError("the input must have rank 2 or more")
    rows, columns = x.shape[-2:]
    diagonal = 0 if k is None else max(-rows, min(k.item(), columns))
    keep = ~xp.tri(rows, columns, diagonal - 1, BOOL) if upper else xp.tri(rows, columns, diagonal, BOOL)
    return xp.where(keep, x, "" if x.dtype.kind == "O" else xp.zeros((), x.dtype))


def _one_hot_shape(facts: Facts, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> TensorType:
    if indices.shape is None:
        return values.dtype, None
    axis = axis_of(axis, len(indices.shape) + 1)
    classes = only_element(depth) if (number := depth.scalar()) is None else int(number)
    return values.dtype, [*indices.shape[:axis], classes, *indices.shape[axis:]]


def _one_hot(xp: Namespace, indices: Array, depth: int, values: Array, axis: int) -> Array:
    axis = axis_of(axis, indices.ndim + 1)
    if depth < 0 or values.shape != (2,):
        raise ValueError(f"depth is {depth} and must not be negative, and values must hold two elements")
    classes = xp.arange(depth).reshape((depth,) + (1,) * (indices.ndim - axis))
    return xp.where(indices[along(axis, None)] == classes, values[1:], values[:1])


@operator("OneHot", since=11, shape=_one_hot_shape, host=(1,))
def one_hot(xp: Namespace, indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    indices, classes = indices.astype(INT64), int(depth.item())
    return _one_hot(xp, xp.where(indices < 0, indices + classes, indices), classes, values, axis)


@operator("OneHot", shape=_one_hot_shape, host=(1,))
def one_hot_without_wrapping(
    xp: Namespace, indices: Array, depth: Array, values: Array, *, axis: int = -1
) -> Array:
    return _one_hot(xp, indices.astype(INT64), int(depth.item()), values, axis)
