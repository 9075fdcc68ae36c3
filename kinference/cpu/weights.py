"""One model's packed weights. Once a weight is packed, its panels are its only copy."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from kinference.cpu import halves
from kinference.cpu.buffers import lasting_bytes
from kinference.cpu.layout import format_for
from kinference.cpu.panels import Panels, packed_bytes
from kinference.graph import StoredTensor, Value, Weight

_CHUNK_BYTES = 1 << 19  # read and packed while it is in L2
_WINDOW_COLUMNS = 4096  # bounds a chunk that needs a whole block of rows
_HALVES = ("bfloat16", "float16")

Matrices: TypeAlias = tuple[Weight, ...]  # side by side
Window: TypeAlias = tuple[range, range]  # rows and columns of a stored matrix


class NarrowTable(NamedTuple):
    format: str
    bits: np.ndarray


class WeightStore:
    def __init__(self, precision: str, threads: int) -> None:
        self._precision = precision
        self._threads = threads
        self._packed: dict[Matrices, Panels] = {}
        self._small: dict[tuple[tuple[int, ...], bytes], Weight] = {}
        self._tables: dict[Weight, Panels | None] = {}
        self._narrow_tables: dict[Weight, NarrowTable | None] = {}
        self._unrounded: set[StoredTensor] = set()

    def weight(self, value: Value) -> Weight:
        """A constant as a Weight that is the same in every plan of the model."""
        if isinstance(value.constant, Weight):
            return value.constant
        import hashlib

        array = np.ascontiguousarray(value.array())
        key = array.shape, hashlib.sha256(array.data).digest()
        return self._small.setdefault(key, Weight.of(StoredTensor.of(array)))

    def pack(self, wanted: Iterable[Matrices], unrounded: Collection[StoredTensor]) -> None:
        """Pack those that are not packed yet, into one stretch of memory in the order of their use.

        The `unrounded` tensors have other readers, which must not get them back from integers.
        """
        self._unrounded.update(unrounded)
        new = [matrices for matrices in dict.fromkeys(wanted) if matrices not in self._packed]
        shapes = [(matrices[0].shape[0], sum(weight.shape[1] for weight in matrices)) for matrices in new]
        formats = [format_for(self._precision, *shape) for shape in shapes]

        def try_halves(position: int) -> None:
            formats[position] = _exact_format([weight.stored for weight in new[position]])

        self._run([partial(try_halves, i) for i, format in enumerate(formats) if format == "float32"])
        sizes = [packed_bytes(format, *shape) for format, shape in zip(formats, shapes)]
        memory = np.split(lasting_bytes(sum(sizes)), np.cumsum(sizes))
        packed = {
            matrices: Panels(format, *shape, own)
            for matrices, format, shape, own in zip(new, formats, shapes, memory)
        }
        for panels, successor in pairwise(packed.values()):
            panels.successor = successor
        placed = [place for matrices, panels in packed.items() for place in _placed(matrices, panels)]
        self._run([job for place in placed for job in _filling(*place)])
        for place in placed:
            self._move(*place)
        self._packed = {**self._packed, **packed}

    def _move(self, weight: Weight, panels: Panels, column: int) -> None:
        if panels.format not in ("int16", "int8") or weight.stored not in self._unrounded:
            weight.stored.move_to(partial(_unpack, weight, panels, column))

    def panels(self, matrices: Matrices) -> Panels:
        return self._packed[matrices]

    def tied(self, table: Weight) -> Panels | None:
        """The panels whose columns are this table's rows, as a language model's head is to its embedding."""
        if table not in self._tables:
            self._tables[table] = None
            for (head, *others), panels in self._packed.items():
                if not others and head.shape == table.shape[::-1] and self._same(table, head, panels):
                    self._tables[table] = panels
                    self._move(table.transpose(), panels, 0)
                    break
        return self._tables[table]

    def narrow_table(self, table: Weight) -> NarrowTable | None:
        """The table in 16 bits, if that loses nothing."""
        if table not in self._narrow_tables:
            stored, narrow = table.stored, None
            if not table.transposed and (format := _exact_format([stored])) in _HALVES:
                bits = lasting_bytes(2 * stored.shape[0] * stored.shape[1]).view(np.uint16).reshape(stored.shape)
                for rows, columns in _windows(stored):
                    halves.narrow(format, _floats(stored, (rows, columns)), bits[rows.start : rows.stop])
                stored.move_to(lambda start, stop: halves.widen(format, bits[start:stop]).astype(stored.dtype))
                narrow = NarrowTable(format, bits)
            self._narrow_tables[table] = narrow
        return self._narrow_tables[table]

    def _same(self, table: Weight, head: Weight, panels: Panels) -> bool:
        columns = table.transpose()
        if columns == head:
            return True
        if panels.format in _HALVES and _exact_format([table.stored]) != panels.format:
            return False
        different = threading.Event()

        def compare(window: Window) -> None:
            if not different.is_set() and not panels.holds(*_part(columns, window)):
                different.set()

        self._run([partial(compare, window) for window in _windows_for(columns, panels)])
        return not different.is_set()

    def _run(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Run jobs that spend their time outside the GIL, reading and copying."""
        pending = iter(jobs)
        failures: list[BaseException] = []

        def work() -> None:
            try:
                while not failures and (job := next(pending, None)):
                    job()
            except BaseException as failure:
                failures.append(failure)

        helpers = [threading.Thread(target=work) for _ in range(min(self._threads, len(jobs) // 4, 8) - 1)]
        for helper in helpers:
            helper.start()
        work()
        for helper in helpers:
            helper.join()
        if failures:
            raise failures[0]


def _placed(matrices: Matrices, panels: Panels) -> Iterator[tuple[Weight, Panels, int]]:
    column = 0
    for weight in matrices:
        yield weight, panels, column
        column += weight.shape[1]


def _windows(stored: StoredTensor, row_unit: int = 16, most_columns: int | None = None) -> list[Window]:
    height, length = stored.shape
    width = min(length, most_columns or length)
    step = max(_CHUNK_BYTES // (4 * width) // row_unit, 1) * row_unit
    return [
        (range(row, min(row + step, height)), range(column, min(column + width, length)))
        for row in range(0, height, step)
        for column in range(0, length, width)
    ]


def _windows_for(weight: Weight, panels: Panels) -> list[Window]:
    if weight.transposed or panels.row_unit == 1:
        return _windows(weight.stored)
    return _windows(weight.stored, panels.row_unit, _WINDOW_COLUMNS)


def _floats(stored: StoredTensor, window: Window) -> np.ndarray:
    values = stored.read_window(*window)
    if values.dtype.itemsize == 2 and values.dtype.name in _HALVES:
        return halves.widen(values.dtype.name, values.view(np.uint16))
    return values.astype(np.float32, copy=False)


def _exact_format(tensors: Sequence[StoredTensor]) -> str:
    """The narrowest floats that hold all of these. Most tensors show in their first row that they need 32 bits."""

    def fits(stored: StoredTensor, format: str) -> bool:
        if stored.dtype.itemsize == 2 and stored.dtype.name == format:
            return True
        return halves.narrow(format, _floats(stored, (range(1), range(stored.shape[1])))) and all(
            halves.narrow(format, _floats(stored, window)) for window in _windows(stored)
        )

    return next((format for format in _HALVES if all(fits(stored, format) for stored in tensors)), "float32")


def _part(weight: Weight, window: Window) -> tuple[int, int, np.ndarray]:
    """A stored window as a part of the weight: its first row, its first column and its values."""
    (rows, columns), values = window, _floats(weight.stored, window)
    return (columns.start, rows.start, values.T) if weight.transposed else (rows.start, columns.start, values)


def _filling(weight: Weight, panels: Panels, column: int) -> list[Callable[[], None]]:
    def fill(windows: list[Window]) -> None:
        for window in windows:
            row, offset, values = _part(weight, window)
            panels.fill(row, column + offset, values)

    windows = _windows_for(weight, panels)
    # Threads that touch the same new pages wait for each other, so only columns are shared out.
    if weight.transposed:
        return [partial(fill, windows[start : start + 16]) for start in range(0, len(windows), 16)]
    starts = dict.fromkeys(columns.start for _, columns in windows)
    return [partial(fill, [window for window in windows if window[1].start == start]) for start in starts]


def _unpack(weight: Weight, panels: Panels, column: int, start: int, stop: int) -> np.ndarray:
    depth, columns = weight.shape
    if weight.transposed:
        rows = np.empty((stop - start, depth), np.float32)
        panels.read(0, column + start, rows.T)
    else:
        unit = panels.row_unit
        first, last = start - start % unit, min(stop + -stop % unit, depth)
        rows = np.empty((last - first, columns), np.float32)
        panels.read(first, column, rows)
        rows = rows[start - first : stop - first]
    return rows.astype(weight.stored.dtype, copy=False)
