"""Log-softmax and top-k over a vocabulary, so that only the winners leave the GPU."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from kinference.cuda.kernel import Kernel, source_of

_CHUNK, _WARP = 256, 32  # as in the kernels
_SOURCE = source_of("choices.cu")
_SUMMARIZE, _CHOOSE, _SET = (Kernel(_SOURCE, name) for name in ("summarize_chunks", "choose_best", "set_logits"))


class Winners(NamedTuple):
    """On the host: each row's log-sum-exp, and its best logits, of equals the earliest first."""

    normalizers: np.ndarray
    logits: np.ndarray
    columns: np.ndarray


def sources() -> Iterable[str]:
    return [_SOURCE]


def winners(xp: Any, logits: Any, count: int) -> Winners:
    """The best `count` in each row of a contiguous float32 matrix, in one transfer."""
    rows, columns = logits.shape
    chunks = -(-columns // _CHUNK)
    summaries, results = xp.empty((rows, chunks, 3), np.int32), xp.empty((rows, 1 + count), np.float64)
    shared = logits, np.int32(columns), np.int32(chunks), summaries
    _SUMMARIZE([rows * chunks], [_WARP], *shared)
    _CHOOSE([rows], [_WARP], *shared, np.int32(count), results)
    found = xp.asnumpy(results)
    return Winners(found[:, 0], found.view(np.float32)[:, 2::2].copy(), found.view(np.int32)[:, 3::2])


def set_logits(xp: Any, row: Any, columns: np.ndarray, values: float | np.ndarray) -> None:
    """Change some columns of a contiguous row, in one transfer. Of a repeated column, the last value counts."""
    changes = np.empty((len(columns), 2), np.int32)
    changes.view(np.float32)[:, 0], changes[:, 1] = values, columns
    changes = changes[::-1][np.unique(columns[::-1], return_index=True)[1]]  # or threads would race for it
    _SET([-(-len(changes) // _WARP)], [_WARP], row, xp.asarray(changes), np.int32(len(changes)))
