"""com.microsoft's Attention, which includes the projection to queries, keys and values, and its masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kinference.errors import UnsupportedError
from kinference.execution.registry import TensorType, operator
from kinference.graph import FUSED, Dim, Facts, Value, divide_exactly
from kinference.ops.arrays import FLOAT32, MICROSOFT, Array, Namespace, like, widen
from kinference.ops.fused import attend, split_heads
from kinference.ops.refusals import checked_by, given, refuse
from kinference.ops.shapes import only_element


def _index_mask_shape(
    facts: Facts, mask_index: Value, keys: Value, batch: Value | None = None, **attributes: Any
) -> TensorType:
    if not mask_index.shape:
        return FLOAT32, [None, 1, None, only_element(keys)]
    rows = mask_index.shape[0] if batch is None or mask_index.rank != 1 else only_element(batch)
    return FLOAT32, [rows, 1, mask_index.shape[1] if mask_index.rank == 3 else 1, only_element(keys)]


@operator("IndexMask", domain=FUSED, shape=_index_mask_shape, host=(1, 2))
def index_mask(
    xp: Namespace, mask_index: Array, keys: Array, batch: Array = None, *, filter_value: float
) -> Array:
    """An additive mask of [batch, 1, 1 or queries, keys], with `filter_value` for each hidden key.

    `mask_index` holds a positive entry for each visible key, in rank 2 or 3, or else where each sequence ends.
    The ends may be followed by as many starts. Only `batch` tells the two apart: without it, all are ends.
    """
    count = keys.item()
    if mask_index.ndim == 1:
        rows = len(mask_index) if batch is None else batch.item()
        if len(mask_index) not in (rows, 2 * rows):
            raise ValueError(f"a mask_index of {len(mask_index)} entries does not fit a batch of {rows}")
        visible = xp.arange(count) < mask_index[:rows, None, None, None]
        if len(mask_index) > rows:
            visible &= xp.arange(count) >= mask_index[rows:, None, None, None]
    elif mask_index.ndim == 2 and mask_index.shape[1] == 1:
        # One entry for all keys shifts every score alike, and onnxruntime drops it.
        visible = xp.ones((len(mask_index), 1, 1, count), bool)
    elif mask_index.ndim in (2, 3):
        if mask_index.shape[-1] != count:
            raise ValueError(f"the mask covers {mask_index.shape[-1]} keys, and there are {count}")
        visible = (mask_index[:, None, None] if mask_index.ndim == 2 else mask_index[:, None]) > 0
    else:
        raise UnsupportedError(f"a mask_index of rank {mask_index.ndim} is not supported")
    return xp.where(visible, np.float32(0), np.float32(filter_value))


def attention_shape(
    facts: Facts,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    *others: Value | None,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] | None = None,
    **attributes: Any,
) -> list[TensorType]:
    batch, tokens = x.shape[:2] if x.shape else (None, None)
    width: Dim | None = divide_exactly(weights.shape[1], 3) if weights.shape else None
    width = qkv_hidden_sizes[2] if qkv_hidden_sizes else width
    keys = tokens if past is None else None if tokens is None or past.shape is None else past.shape[3] + tokens
    size = None if width is None else divide_exactly(width, num_heads)
    return [(x.dtype, [batch, tokens, width]), (x.dtype, [2, batch, num_heads, keys, size])]


def _check(*inputs: Value | None, do_rotary: int, past_present_share_buffer: int, **others: Any) -> None:
    length = given(inputs[6:], "past_sequence_length")
    refuse("Attention", do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer, **length)


@operator("Attention", domain=MICROSOFT, shape=attention_shape)
@checked_by(_check)
def packed_attention(
    xp: Namespace,
    x: Array,
    weights: Array,
    bias: Array = None,
    mask_index: Array = None,
    past: Array = None,
    attention_bias: Array = None,
    past_length: Array = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
) -> Any:
    """A `scale` of 0 stands for the inverse root of the head size. `rotary_embedding_dim` is for `do_rotary`."""
    if x.ndim != 3 or weights.ndim != 2:
        raise ValueError("the input must have rank 3, and the weights rank 2")
    packed = xp.matmul(widen(x), widen(weights))
    if bias is not None:
        packed += widen(bias)
    return attend_projected(
        xp, packed, mask_index, past, attention_bias, num_heads=num_heads, unidirectional=unidirectional,
        scale=scale, filter_value=mask_filter_value, sizes=qkv_hidden_sizes, dtype=x.dtype,
        output_count=output_count,
    )  # fmt: skip


def attend_projected(
    xp: Namespace,
    packed: Array,
    mask_index: Array,
    past: Array,
    score_bias: Array,
    *,
    num_heads: int,
    unidirectional: int,
    scale: float,
    filter_value: float,
    sizes: Sequence[int] | None,
    dtype: np.dtype,
    output_count: int,
) -> Any:
    """What follows the projection, whose result holds queries, keys and values side by side."""
    sizes = list(sizes or [packed.shape[2] // 3] * 3)
    if len(sizes) != 3 or sum(sizes) != packed.shape[2] or sizes[0] != sizes[1]:
        raise ValueError(f"the hidden sizes {sizes} must add up to {packed.shape[2]}, with Q's and K's equal")
    if num_heads < 1 or any(size < 1 or size % num_heads for size in sizes):
        raise ValueError(f"the hidden sizes {sizes} do not divide into {num_heads} heads")

    q, k, v = (split_heads(part, num_heads) for part in xp.split(packed, [sizes[0], 2 * sizes[0]], axis=2))
    if past is not None:
        if past.ndim != 5 or len(past) != 2:
            raise ValueError("the past must have the shape [2, batch, heads, tokens, size]")
        k, v = (xp.concatenate(pair, axis=2) for pair in zip(widen(past), (k, v)))

    y = attend_masked(xp, q, k, v, mask_index, score_bias, scale, unidirectional, filter_value)
    y = y.astype(dtype, copy=False)
    return y if output_count == 1 else (y, xp.stack((k, v)).astype(dtype, copy=False))


def attend_masked(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    mask_index: Array,
    score_bias: Array,
    scale: float,
    unidirectional: int,
    filter_value: float,
) -> Array:
    """From [batch, heads, tokens, size] to [batch, tokens, heads * size]."""
    scores = (*q.shape[:3], k.shape[2])
    mask = None if score_bias is None else xp.broadcast_to(widen(score_bias), scores)
    if mask_index is not None:
        hiding = index_mask(xp, mask_index, np.array(k.shape[2]), np.array(len(q)), filter_value=filter_value)
        hiding = xp.broadcast_to(like(hiding, q), scores)
        mask = hiding if mask is None else mask + hiding
    scale = scale or q.shape[3] ** -0.5
    return attend(xp, q, k, v, mask, scale=scale, causal="end" if unidirectional else "no", merge=True)
