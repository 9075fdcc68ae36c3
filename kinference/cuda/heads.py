"""Attention and rotary embedding, which read heads where they lie."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kinference.cuda.kernel import Kernel, defined, source_of
from kinference.cuda.runtime import capabilities, cupy
from kinference.cuda.strides import Array, fits, flat_launch, has_rows_of_fours, indices, strides_over
from kinference.ops.fused import REPLACING_MASK, Causal, MaskedRows, split_heads

_ROTATE = Kernel(source_of("basics.cu", "rotary.cu"), "rotate_halves")

# As in the attention kernels.
_TILE, _WARPS, _BAND = 64, 4, 16
_MASKED_ROWS = ("nan", "zero", "nan_to_zero")
_RULES = source_of("basics.cu", "attention_rules.cu")

# By the queries of a block. More of them share each reading of the keys, but make fewer blocks.
_ATTEND = {
    rows * _WARPS: Kernel(defined(ROWS=rows) + _RULES + source_of("attention.cu"), "attend") for rows in (4, 2, 1)
}
# By the most elements of a head, and whether the products are as exact as float32's.
_ATTEND_ON_TENSOR_CORES = {
    (size, exact): Kernel(
        defined(SIZE=size, EXACT=exact) + _RULES + source_of("tensor_cores.cu", "tensor_attention.cu"),
        "attend_on_tensor_cores",
    )
    for size in (32, 64, 96, 128)
    for exact in (False, True)
}


def _strided(x: Array | None) -> tuple[Any, ...]:
    """The arguments for a pointer and its STRIDES."""
    return x, *indices(*((0,) * 4 if x is None else strides_over((0,) * 4, x)))


def rotate(portable: Callable[..., Array], x: Array, cos: Array, sin: Array, *, heads: int) -> Array:
    by_head = split_heads(x, heads)
    _, _, tokens, size = by_head.shape
    if size % 2 or not (fits(by_head.shape, cos) and fits(by_head.shape, sin)):
        return portable(x, cos, sin)
    out = cupy().empty(x.shape, np.float32)
    sizes = indices(out.size, heads, tokens, size)
    _ROTATE(*flat_launch(out.size), out, *sizes, *_strided(by_head), *_strided(cos), *_strided(sin))
    return out


def _batch_and_heads(q: Array, k: Array, v: Array, mask: Array | None, groups: int) -> tuple[int, ...] | None:
    """None for operands that the kernel does not take: empty, of another rank, or at odds with each other."""
    if any(x.ndim != 4 or not x.size for x in (q, k, v)) or q.shape[3] != k.shape[3] or k.shape[2] != v.shape[2]:
        return None
    leading = [q.shape[:2], *((x.shape[0], x.shape[1] * groups) for x in (k, v))]
    if mask is not None:
        leading.append(mask.shape[:-2])
    shape = np.broadcast_shapes(*leading)
    return shape if len(shape) == 2 and (mask is None or fits((*shape, q.shape[2], k.shape[2]), mask)) else None


def attend(
    portable: Callable[..., Array],
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *,
    scale: float,
    causal: Causal = "no",
    masked_rows: MaskedRows = "nan",
    split: tuple[int, int, int] = (0, 0, 0),
    groups: int = 1,
    merge: bool = False,
    exact: bool = True,
) -> Array:
    given = q, k, v
    q, k, v = (split_heads(x, count) if count else x for x, count in zip(given, split))
    leading = _batch_and_heads(q, k, v, mask, groups)
    if leading is None:
        return portable(*given, mask)
    (batch, heads), (queries, depth), (keys, width) = leading, q.shape[2:], v.shape[2:]
    out = cupy().empty((batch, queries, heads * width) if merge else (batch, heads, queries, width), np.float32)

    lead = {"no": keys, "start": 0, "end": keys - queries}[causal]
    arguments = (
        *(part for x in (split_heads(out, heads) if merge else out, q, k, v, mask) for part in _strided(x)),
        *indices(heads, groups, queries, keys, depth, width, lead),
        np.float32(scale),
        REPLACING_MASK,
        np.int32(_MASKED_ROWS.index(masked_rows)),
    )
    gpu, sheets = capabilities(), batch * heads
    kernel = _ATTEND_ON_TENSOR_CORES.get((-(-max(depth, width) // 32) * 32, exact))
    if kernel and gpu.has_tf32 and max(queries, keys) < 1 << 30 and all(map(has_rows_of_fours, (q, k, v))):
        few = queries <= _BAND or sheets * -(-queries // _BAND) < 2 * gpu.processors
        sharing = _WARPS if few else 2
        blocks = sheets * -(-queries * sharing // (_BAND * _WARPS))
        kernel((blocks,), (32 * _WARPS,), *arguments, np.int32(sharing))
        return out
    for height in _ATTEND:
        blocks = sheets * -(-width // _TILE) * -(-queries // height)
        if blocks >= gpu.processors and height < 2 * queries:
            break
    _ATTEND[height]((blocks,), (32 * _WARPS,), *arguments)
    return out


def sources() -> Iterable[str]:
    return [kernel.source for kernel in (_ROTATE, *_ATTEND.values(), *_ATTEND_ON_TENSOR_CORES.values())]
