"""Normalizations, and the com.microsoft operators that end in one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kinference.execution.registry import TensorType, operator
from kinference.graph import FUSED, Facts, Value
from kinference.graph.dtypes import dtype_of
from kinference.ops.arrays import FLOAT32, INT32, MICROSOFT, Array, Namespace, axis_of, choose, like, widen
from kinference.ops.fused import normalize
from kinference.ops.indexing import gather
from kinference.ops.reductions import l1_norm, l2_norm
from kinference.ops.shapes import reduced, same_shape, unknown_sizes

_MICROSOFT_EPSILON = 1e-12


def _normalize_from(
    xp: Namespace, x: Array, scale: Array, bias: Array, axis: int, epsilon: float, centered: bool
) -> Array:
    """Normalize over all axes from `axis` on, in float32 or wider."""
    axis = axis_of(axis, x.ndim)
    rows = (*x.shape[:axis], math.prod(x.shape[axis:]))
    factors = [None if y is None else xp.broadcast_to(widen(y), x.shape).reshape(rows) for y in (scale, bias)]
    return normalize(xp, widen(x).reshape(rows), *factors, epsilon=epsilon, centered=centered).reshape(x.shape)


def _statistics(
    xp: Namespace, x: Array, axis: int, epsilon: float, centered: bool, dtype: Any
) -> tuple[Array, Array]:
    """The mean, or 0 if not `centered`, and the inverse of the deviation from it."""
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    x, count = x.astype(np.float64), math.prod(x.shape[axis:])
    mean = x.sum(axis=axes, keepdims=True) / count
    mean = mean if centered else xp.zeros_like(mean)
    variance = xp.square(x - mean).sum(axis=axes, keepdims=True) / count
    return mean.astype(dtype), (1 / xp.sqrt(variance + epsilon)).astype(dtype)


def _statistics_type(x: Value, axis: int, dtype: np.dtype) -> TensorType:
    if x.shape is None:
        return dtype, None
    return dtype, reduced(x.shape, range(axis_of(axis, len(x.shape)), len(x.shape)), keepdims=True)


def _stashed(x: Array, stash_type: int) -> Array:
    """Never narrower than float32, whatever the model allows."""
    return x.astype(np.float64) if dtype_of(stash_type) == np.float64 else x


def _layer_norm_shape(
    facts: Facts, x: Value, *others: Value | None, axis: int = -1, stash_type: int = 1, **attributes: Any
) -> list[TensorType]:
    return [(x.dtype, x.shape), *[_statistics_type(x, axis, dtype_of(stash_type))] * 2]


@operator("LayerNormalization", shape=_layer_norm_shape)
def layer_norm(
    xp: Namespace,
    x: Array,
    scale: Array,
    bias: Array = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int,
) -> Any:
    y = like(_normalize_from(xp, _stashed(x, stash_type), scale, bias, axis, epsilon, centered=True), x)
    return y if output_count == 1 else (y, *_statistics(xp, x, axis, epsilon, True, dtype_of(stash_type)))


def _rms_norm_shape(
    facts: Facts, x: Value, scale: Value, *, axis: int = -1, stash_type: int = 1, output_count: int = 1, **_: Any
) -> list[TensorType]:
    return [(scale.dtype, x.shape), _statistics_type(x, axis, dtype_of(stash_type))][:output_count]


@operator("RMSNormalization", shape=_rms_norm_shape)
@operator("SimplifiedLayerNormalization", shape=_rms_norm_shape)
def rms_norm(
    xp: Namespace,
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int,
) -> Any:
    y = like(_normalize_from(xp, _stashed(x, stash_type), scale, None, axis, epsilon, centered=False), scale)
    return y if output_count == 1 else (y, _statistics(xp, x, axis, epsilon, False, dtype_of(stash_type))[1])


@operator("LpNormalization", shape=same_shape)
def lp_normalize(xp: Namespace, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = choose({1: l1_norm, 2: l2_norm}, p, "p")(xp, widen(x), (axis_of(axis, x.ndim),))
    return like(widen(x) / xp.where(norm == 0, 1, norm), x)


def _skip_norm_shape(facts: Facts, x: Value, *others: Value | None, **attributes: Any) -> list[TensorType]:
    return [(x.dtype, x.shape), *[_statistics_type(x, -1, FLOAT32)] * 2, (x.dtype, x.shape)]


def _skip_norm(
    xp: Namespace,
    x: Array,
    addends: tuple[Array, ...],
    scale: Array,
    shift: Array,
    epsilon: float,
    centered: bool,
    count: int,
) -> Any:
    total = widen(x)
    for addend in addends:
        if addend is not None:
            total = total + xp.broadcast_to(widen(addend), x.shape)
    y = like(_normalize_from(xp, total, scale, shift, -1, epsilon, centered), x)
    return y if count == 1 else (y, *_statistics(xp, total, -1, epsilon, centered, FLOAT32), like(total, x))


@operator("SkipLayerNormalization", domain=MICROSOFT, shape=_skip_norm_shape)
def skip_layer_norm(
    xp: Namespace,
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array = None,
    bias: Array = None,
    *,
    epsilon: float = _MICROSOFT_EPSILON,
    output_count: int,
) -> Any:
    return _skip_norm(xp, x, (skip, bias), gamma, beta, epsilon, True, output_count)


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT, shape=_skip_norm_shape)
def skip_rms_norm(
    xp: Namespace,
    x: Array,
    skip: Array,
    gamma: Array,
    bias: Array = None,
    *,
    epsilon: float = _MICROSOFT_EPSILON,
    output_count: int,
) -> Any:
    return _skip_norm(xp, x, (skip, bias), gamma, None, epsilon, False, output_count)


@operator("MaskLength", domain=FUSED, shape=lambda facts, mask: (INT32, mask.shape[:1] if mask.shape else [None]))
def mask_length(xp: Namespace, mask: Array) -> Array:
    """How many entries of each row are 1, wherever they stand: onnxruntime does not stop at a hole."""
    if mask.ndim != 2:
        raise ValueError("the mask must have rank 2")
    return (mask == 1).sum(axis=1, dtype=INT32)


def _embed_shape(
    facts: Facts, ids: Value, segment_ids: Value | None, words: Value, *others: Value | None, **attributes: Any
) -> list[TensorType]:
    batch, tokens = ids.shape or unknown_sizes(2) or ()
    embedded = words.dtype, [batch, tokens, words.shape[1] if words.shape else None]
    return [embedded, (INT32, [batch]), embedded]


@operator("EmbedLayerNormalization", domain=MICROSOFT, shape=_embed_shape)
def embed_layer_norm(
    xp: Namespace,
    ids: Array,
    segment_ids: Array = None,
    words: Array = None,
    positions: Array = None,
    segments: Array = None,
    gamma: Array = None,
    beta: Array = None,
    mask: Array = None,
    position_ids: Array = None,
    *,
    epsilon: float = _MICROSOFT_EPSILON,
    mask_index_type: int = 1,
) -> tuple[Array, ...]:
    """`mask_index_type` only says whether the model declares the second output."""
    if mask_index_type not in (0, 1):
        raise ValueError(f"mask_index_type is {mask_index_type}, and must be 0 or 1")
    if words is None or positions is None or gamma is None or beta is None:
        raise ValueError("the word and position embeddings, gamma and beta are required")
    if (segment_ids is None) != (segments is None):
        raise ValueError("segment ids and the segment embedding must come together")
    if ids.ndim != 2 or words.ndim != 2 or (mask is not None and mask.shape != ids.shape):
        raise ValueError("the ids and the word embedding must have rank 2, and the mask the shape of the ids")
    position_ids = xp.arange(ids.shape[1]) if position_ids is None else position_ids
    total = widen(gather(xp, words, ids))
    total += widen(gather(xp, positions, position_ids))
    if segments is not None:
        total += widen(gather(xp, segments, segment_ids))
    y = like(_normalize_from(xp, total, gamma, beta, -1, epsilon, centered=True), words)
    return y, xp.zeros(ids.shape[0], INT32) if mask is None else mask_length(xp, mask), like(total, words)
