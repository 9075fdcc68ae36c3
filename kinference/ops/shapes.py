"""Shape rules, and parts of them, that several operators share.

A rule must hold on every run where its node succeeds and the recorded guards hold. Any symbol may be 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kinference.execution.registry import TensorType
from kinference.graph import Dim, Facts, Value
from kinference.ops.arrays import BOOL, axes_of

_MOST_AXES = 64  # NumPy's limit


def same_shape(facts: Facts, x: Value, *others: Value | None, **attributes: Any) -> TensorType:
    """The type and shape of the first input."""
    return x.dtype, x.shape


def predicate_shape(facts: Facts, *values: Value, **attributes: Any) -> TensorType:
    """Booleans in the shape that the inputs broadcast to."""
    return BOOL, facts.broadcast(*(value.shape for value in values))


def broadcast_shape(facts: Facts, *values: Value, **attributes: Any) -> TensorType:
    """The inputs' common type, in the shape that they broadcast to."""
    return common_type(*values), facts.broadcast(*(value.shape for value in values))


def common_type(*values: Value) -> np.dtype | None:
    """The type of values that must all have the same."""
    return next((value.dtype for value in values if value.dtype is not None), None)


def reduced(shape: Sequence[Dim], axes: Sequence[int], keepdims: int) -> list[Dim]:
    """What is left of a shape after a reduction."""
    gone = axes_of(axes, len(shape))
    return [1 if axis in gone else dim for axis, dim in enumerate(shape) if keepdims or axis not in gone]


def with_size(shape: Sequence[Dim | None], axis: int, size: Dim | None) -> list[Dim | None]:
    result = list(shape)
    result[axis] = size
    return result


def unknown_sizes(rank: int | None) -> list[Dim | None] | None:
    return None if rank is None else [None] * rank


def elements(value: Value) -> list[Dim | None] | None:
    """The entries of an input that lists sizes or axes. None for each that is unknown, or if their count is."""
    if (dims := value.dims()) is not None:
        return list(dims)
    if value.shape is not None and len(value.shape) == 1:
        count = value.shape[0]
        if isinstance(count, int) and count <= 2 * _MOST_AXES:
            return unknown_sizes(count)
    return None


def only_element(value: Value) -> Dim | None:
    dims = value.dims()
    return dims[0] if dims else None


def listed(attribute: Sequence[int] | None) -> Value | None:
    """An attribute of an old opset as the constant input that replaced it."""
    return None if attribute is None else Value.of(np.array(attribute, np.int64))
