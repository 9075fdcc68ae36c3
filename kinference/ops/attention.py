"""The standard Attention and RotaryEmbedding operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinference.execution.registry import TensorType, operator
from kinference.graph import FUSED, Dim, Facts, Value, divide_exactly
from kinference.graph.dtypes import dtype_of
from kinference.ops.arrays import FLOAT32, Array, Namespace, choose, like, widen
from kinference.ops.fused import attention_weights, merge_heads, split_heads
from kinference.ops.indexing import gather
from kinference.ops.shapes import only_element, same_shape

_WIDEST_WINDOW = 2**62  # adding a position to it cannot overflow


def by_head(x: Array, heads: int | None, attribute: str) -> Array:
    """An operand of rank 3 or 4 as [batch, heads, tokens, size]."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads is None or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"an input needs rank 4, or rank 3 and a {attribute} that divides its last axis")
    return split_heads(x, heads)


def _dims_by_head(x: Value, heads: int | None) -> list[Dim | None]:
    if x.shape is None or (len(x.shape) != 4 and heads is None):
        return [None] * 4
    if heads is None or len(x.shape) == 4:
        return list(x.shape)
    return [x.shape[0], heads, x.shape[1], divide_exactly(x.shape[2], heads)]


def attention_shape(
    facts: Facts,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    *others: Value | None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    **attributes: Any,
) -> list[TensorType]:
    batch, heads, queries, size = _dims_by_head(q, q_num_heads)
    _, shared_heads, keys, _ = _dims_by_head(k, kv_num_heads)
    value_size = _dims_by_head(v, kv_num_heads)[3]
    if past_key is not None:
        keys = None if keys is None or past_key.shape is None else past_key.shape[2] + keys
    merged = [batch, queries, None if heads is None or value_size is None else heads * value_size]
    return [
        (q.dtype, None if q.rank is None else merged if q.rank == 3 else [batch, heads, queries, value_size]),
        (k.dtype, [batch, shared_heads, keys, size]),
        (v.dtype, [batch, shared_heads, keys, value_size]),
        (q.dtype, [batch, heads, queries, keys]),
    ]


def _add_mask(xp: Namespace, scores: Array, mask: Array) -> Array:
    if mask.dtype.kind == "b":
        mask = xp.where(mask, 0, -np.inf)
    mask = like(mask, scores)
    if mask.ndim and (missing := scores.shape[-1] - mask.shape[-1]) > 0:
        mask = xp.concatenate((mask, xp.full((*mask.shape[:-1], missing), -np.inf, mask.dtype)), axis=-1)
    return scores + xp.broadcast_to(mask, scores.shape)


def _window_mask_shape(
    facts: Facts, starts: Value, queries: Value, keys: Value, stops: Value | None = None, **attributes: Any
) -> TensorType:
    return FLOAT32, [starts.shape[0] if starts.shape else None, 1, only_element(queries), only_element(keys)]


@operator("WindowMask", domain=FUSED, shape=_window_mask_shape, host=(1, 2))
def window_mask(
    xp: Namespace, starts: Array, queries: Array, keys: Array, stops: Array = None, *, left: int, right: int
) -> Array:
    """-inf for keys from a sequence's stop on, or outside the window around a query. -1 is no bound.

    A sequence's first query is at key `starts`. The result is [sequences, 1, queries, keys].
    """
    key, position = (
        xp.arange(keys.item()),
        starts.reshape(len(starts), 1, 1, 1) + xp.arange(queries.item())[:, None],
    )
    hidden = xp.zeros((*position.shape[:3], len(key)), bool)
    if stops is not None:
        hidden |= key >= stops.reshape(len(starts), 1, 1, 1)
    if left >= 0:
        hidden |= key < position - min(left, _WIDEST_WINDOW)
    if right >= 0:
        hidden |= key > position + min(right, _WIDEST_WINDOW)
    return xp.where(hidden, np.float32(-np.inf), np.float32(0))


def _hide_keys(xp: Namespace, scores: Array, past: int, lengths: Array, left: int, right: int) -> Array:
    if lengths is None and left < 0 and right < 0:
        return scores
    batch, _, queries, keys = scores.shape
    starts = xp.full(1, past) if lengths is None else lengths.reshape(batch) - queries
    mask = window_mask(xp, starts, np.array(queries), np.array(keys), lengths, left=left, right=right)
    return xp.where(mask < 0, -np.inf, scores)


def after_past(xp: Namespace, k: Array, v: Array, past_key: Array, past_value: Array) -> tuple[Array, Array]:
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must come together")
    if past_key is None:
        return k, v
    return xp.concatenate((like(past_key, k), k), axis=2), xp.concatenate((like(past_value, v), v), axis=2)


@operator("Attention", since=23, shape=attention_shape)
def attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    mask: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    lengths: Array = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Array, ...]:
    """Computed in float32 or wider, whatever `softmax_precision` allows."""
    if past_key is not None and lengths is not None:
        raise ValueError("past_key and nonpad_kv_seqlen exclude each other")
    if min(left_window_size, right_window_size) < -1:
        raise ValueError("a window size must be -1 or more")
    merge = q.ndim == 3
    q = by_head(q, q_num_heads, "q_num_heads")
    k, v = (by_head(x, kv_num_heads, "kv_num_heads") for x in (k, v))
    k, v = after_past(xp, k, v, past_key, past_value)
    if q.shape[0] != k.shape[0] or k.shape[:3] != v.shape[:3] or not k.shape[1] or q.shape[1] % k.shape[1]:
        raise ValueError("Q, K and V must agree in batch, K and V in heads and length, and their heads divide Q's")
    keys, values = (xp.repeat(widen(x), q.shape[1] // k.shape[1], axis=1) for x in (k, v))

    products = xp.matmul(widen(q), keys.swapaxes(2, 3)) * (q.shape[3] ** -0.5 if scale is None else scale)
    capped = softcap * xp.tanh(products / softcap) if softcap else products
    scores = capped if mask is None else _add_mask(xp, capped, mask)
    past = 0 if past_key is None else past_key.shape[2]
    scores = _hide_keys(xp, scores, past, lengths, left_window_size, 0 if is_causal else right_window_size)
    precise = dtype_of(softmax_precision) == np.float64
    weights = like(attention_weights(xp, scores.astype(np.float64) if precise else scores, "zero"), scores)
    y = like(xp.matmul(weights, values), q)
    stages = {0: products, 1: capped, 2: scores, 3: weights}
    return (
        merge_heads(y) if merge else y,
        k,
        v,
        like(choose(stages, qk_matmul_output_mode, "qk_matmul_output_mode"), q),
    )


@operator("RotaryEmbedding", since=23, shape=same_shape)
def rotary_embedding(
    xp: Namespace,
    x: Array,
    cos: Array,
    sin: Array,
    position_ids: Array = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = widen(by_head(x, num_heads, "num_heads"))
    width = rotary_embedding_dim or heads.shape[3]
    half = width // 2
    if position_ids is not None:
        cos, sin = gather(xp, cos, position_ids), gather(xp, sin, position_ids)
    if width % 2 or width > heads.shape[3] or cos.ndim != 3 or cos.shape[2] != half or sin.shape != cos.shape:
        raise ValueError(
            f"cannot rotate {width} of {heads.shape[3]} features by angles of shape {list(cos.shape)}"
        )
    cos, sin = widen(cos)[:, None], widen(sin)[:, None]
    real, imaginary = (
        (slice(0, width, 2), slice(1, width, 2)) if interleaved else (slice(half), slice(half, width))
    )
    y = heads.copy()
    y[..., real] = cos * heads[..., real] - sin * heads[..., imaginary]
    y[..., imaginary] = sin * heads[..., real] + cos * heads[..., imaginary]
    return like(merge_heads(y) if x.ndim == 3 else y, x)
