"""Large constants, read only when and as their operator wants them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

RowReader = Callable[[int, int], np.ndarray]


class StoredTensor:
    """A tensor of rank 1 or more whose data lives in a file, in memory, or in a device's own layout.

    `read_rows(start, stop)` gives that range of the first axis as a C-contiguous array. A device that has
    copied the data calls `move_to`, after which the file is no longer needed.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype,
        read_rows: RowReader,
        in_file: bool,
        read_elements: RowReader | None = None,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.read_rows = read_rows
        self.in_file = in_file
        self.kept = False  # whether anything has read it as it is, and so may want it again exactly
        self._read_elements = read_elements  # a range of the flattened tensor, while it is in its file

    @staticmethod
    def of(array: np.ndarray) -> StoredTensor:
        return StoredTensor(array.shape, array.dtype, _rows_of(array), in_file=False)

    def move_to(self, read_rows: RowReader) -> None:
        self.read_rows = read_rows
        self.in_file = False

    def read_window(self, rows: range, columns: range) -> np.ndarray:
        """Part of a matrix, without holding whole rows of it."""
        length = self.shape[1]
        if len(columns) == length or not (self.in_file and self._read_elements):
            return self.read_rows(rows.start, rows.stop)[:, columns.start : columns.stop]
        window = np.empty((len(rows), len(columns)), self.dtype)
        for out, row in zip(window, rows):
            out[:] = self._read_elements(row * length + columns.start, row * length + columns.stop)
        return window

    def read(self) -> np.ndarray:
        """The whole tensor, without holding on to it."""
        return self.read_rows(0, self.shape[0])

    def keep(self) -> np.ndarray:
        """The whole tensor, read-only, held in memory from now on."""
        array = self.read()
        self.move_to(_rows_of(array))
        self.kept = True
        return self.read()


def _rows_of(array: np.ndarray) -> RowReader:
    frozen = np.ascontiguousarray(array).view()
    frozen.flags.writeable = False
    return lambda start, stop: frozen[start:stop]


@dataclass(frozen=True)
class Weight:
    """A view of a stored tensor: widened to `dtype`, and with its axes reversed if `transposed`."""

    stored: StoredTensor
    dtype: np.dtype
    transposed: bool = False

    @staticmethod
    def of(stored: StoredTensor) -> Weight:
        return Weight(stored, stored.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape[::-1] if self.transposed else self.stored.shape

    def transpose(self) -> Weight:
        return replace(self, transposed=not self.transposed)

    def array(self) -> np.ndarray:
        array = self.stored.keep().astype(self.dtype, copy=False)
        array.flags.writeable = False
        return array.T if self.transposed else array
