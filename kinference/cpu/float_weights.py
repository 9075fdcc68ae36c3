"""Moving a matrix of floats between its file and its panels, a window at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from kinference.cpu import halves
from kinference.cpu.panels import Panels
from kinference.graph import StoredTensor, Weight

_CHUNK_BYTES = 1 << 19  # read and packed while it is in L2
_WINDOW_COLUMNS = 4096  # bounds a chunk that needs a whole block of rows
HALVES = ("bfloat16", "float16")

Window: TypeAlias = tuple[range, range]  # rows and columns of a stored matrix


def windows_of(stored: StoredTensor, row_unit: int = 16, most_columns: int | None = None) -> list[Window]:
    height, length = stored.shape
    width = min(length, most_columns or length)
    step = max(_CHUNK_BYTES // (4 * width) // row_unit, 1) * row_unit
    return [
        (range(row, min(row + step, height)), range(column, min(column + width, length)))
        for row in range(0, height, step)
        for column in range(0, length, width)
    ]


def windows_for(weight: Weight, panels: Panels) -> list[Window]:
    if weight.transposed or panels.row_unit == 1:
        return windows_of(weight.stored)
    return windows_of(weight.stored, panels.row_unit, _WINDOW_COLUMNS)


def read_floats(stored: StoredTensor, window: Window) -> np.ndarray:
    values = stored.read_window(*window)
    if values.dtype.itemsize == 2 and values.dtype.name in HALVES:
        return halves.widen(values.dtype.name, values.view(np.uint16))
    return values.astype(np.float32, copy=False)


def exact_format(tensors: Sequence[StoredTensor]) -> str:
    """The narrowest floats that hold all of these. Most tensors show in their first row that they need 32 bits."""

    def fits(stored: StoredTensor, format: str) -> bool:
        if stored.dtype.itemsize == 2 and stored.dtype.name == format:
            return True
        return halves.narrow(format, read_floats(stored, (range(1), range(stored.shape[1])))) and all(
            halves.narrow(format, read_floats(stored, window)) for window in windows_of(stored)
        )

    return next((format for format in HALVES if all(fits(stored, format) for stored in tensors)), "float32")


def read_part(weight: Weight, window: Window) -> tuple[int, int, np.ndarray]:
    """A stored window as a part of the weight: its first row, its first column and its values."""
    (rows, columns), values = window, read_floats(weight.stored, window)
    return (columns.start, rows.start, values.T) if weight.transposed else (rows.start, columns.start, values)


def filling(weight: Weight, panels: Panels, column: int) -> list[Callable[[], None]]:
    def fill(windows: list[Window]) -> None:
        for window in windows:
            row, offset, values = read_part(weight, window)
            panels.fill(row, column + offset, values)

    windows = windows_for(weight, panels)
    # Threads that touch the same new pages wait for each other, so only columns are shared out.
    if weight.transposed:
        return [partial(fill, windows[start : start + 16]) for start in range(0, len(windows), 16)]
    starts = dict.fromkeys(columns.start for _, columns in windows)
    return [partial(fill, [window for window in windows if window[1].start == start]) for start in starts]


def read_back(weight: Weight, panels: Panels, column: int, start: int, stop: int, dtype: type) -> np.ndarray:
    """Stored rows of a weight whose first column in the panels is `column`."""
    depth, columns = weight.shape
    if weight.transposed:
        rows: np.ndarray = np.empty((stop - start, depth), dtype)
        panels.read(0, column + start, rows.T)
    else:
        unit = panels.row_unit
        first, last = start - start % unit, min(stop + -stop % unit, depth)
        rows = np.empty((last - first, columns), dtype)
        panels.read(first, column, rows)
        rows = rows[start - first : stop - first]
    return rows


def unpack(weight: Weight, panels: Panels, column: int, start: int, stop: int) -> np.ndarray:
    return read_back(weight, panels, column, start, stop, np.float32).astype(weight.stored.dtype, copy=False)
