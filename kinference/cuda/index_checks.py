"""Checks of indices that the host has fed, and so need not fetch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from kinference.cuda.runtime import cupy
from kinference.cuda.strides import Array
from kinference.ops.index_checks import PendingChecks, check_indices


class FeedChecks(PendingChecks):
    """Indices that are one of a pass's `inputs` are checked on its original, while the GPU is at work."""

    def __init__(self, inputs: Sequence[Array]) -> None:
        super().__init__()
        self._positions = {_extent(x): position for position, x in enumerate(inputs) if _is_dense(x)}
        self._bounds: set[tuple[int, int, int]] = set()

    def add(self, indices: Array, axis: int, size: int) -> None:
        if _is_dense(indices) and _extent(indices) in self._positions:
            self._bounds.add((self._positions[_extent(indices)], axis, size))
        else:
            super().add(indices, axis, size)

    def verify_for(self, originals: Sequence[Array]) -> None:
        for position, axis, size in self._bounds:
            check_indices(originals[position], axis, size)
        self.verify()


def _is_dense(x: Array) -> bool:
    return isinstance(x, cupy().ndarray) and x.flags.c_contiguous


def _extent(x: Array) -> Hashable:
    return x.data.ptr, x.size, x.dtype
