"""One model's packed weights. Each is read once, and afterwards its panels are its only copy."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from kinference.cpu.buffers import lasting_bytes
from kinference.cpu.panels import Panels, packed_bytes
from kinference.graph import StoredTensor, Value, Weight

_CHUNK_BYTES = 1 << 19  # read and packed while it is in L2

Matrices: TypeAlias = tuple[Weight, ...]  # side by side


class WeightStore:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._packed: dict[Matrices, Panels] = {}
        self._small: dict[tuple[tuple[int, ...], bytes], Weight] = {}
        self._tables: dict[Weight, Panels | None] = {}

    def weight(self, value: Value) -> Weight:
        """A constant as a Weight that is the same in every plan of the model."""
        if isinstance(value.constant, Weight):
            return value.constant
        import hashlib

        array = np.ascontiguousarray(value.array())
        key = array.shape, hashlib.sha256(array.data).digest()
        return self._small.setdefault(key, Weight.of(StoredTensor.of(array)))

    def pack(self, wanted: Iterable[Matrices]) -> None:
        """Pack those that are not packed yet, into one stretch of memory in the order of their use."""
        new = [matrices for matrices in dict.fromkeys(wanted) if matrices not in self._packed]
        shapes = [(matrices[0].shape[0], sum(weight.shape[1] for weight in matrices)) for matrices in new]
        sizes = [packed_bytes(*shape) for shape in shapes]
        memory = np.split(lasting_bytes(sum(sizes)), np.cumsum(sizes))
        packed = {matrices: Panels(*shape, own) for matrices, shape, own in zip(new, shapes, memory)}
        for panels, successor in pairwise(packed.values()):
            panels.successor = successor
        placed = [place for matrices, panels in packed.items() for place in _placed(matrices, panels)]
        self._run([partial(_fill, *place) for place in placed])
        for weight, panels, column in placed:
            weight.stored.move_to(partial(_unpack, weight, panels, column))
        self._packed = {**self._packed, **packed}

    def panels(self, matrices: Matrices) -> Panels:
        return self._packed[matrices]

    def tied(self, table: Weight) -> Panels | None:
        """The panels whose columns are this table's rows, as a language model's head is to its embedding."""
        if table not in self._tables:
            self._tables[table] = None
            for (head, *others), panels in self._packed.items():
                if not others and head.shape == table.shape[::-1] and self._same(table, head, panels):
                    self._tables[table] = panels
                    table.stored.move_to(partial(_unpack, table.transpose(), panels, 0))
                    break
        return self._tables[table]

    def _same(self, table: Weight, head: Weight, panels: Panels) -> bool:
        if table.transpose() == head:
            return True
        different = threading.Event()

        def compare(start: int, stop: int) -> None:
            if not different.is_set() and not panels.holds(*_part(table.transpose(), start, stop)):
                different.set()

        self._run([partial(compare, *chunk) for chunk in _chunks(table.stored)])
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


def _chunks(stored: StoredTensor) -> list[tuple[int, int]]:
    rows, length = stored.shape
    step = max(_CHUNK_BYTES // (4 * length) // 16, 1) * 16
    return [(start, min(start + step, rows)) for start in range(0, rows, step)]


def _part(weight: Weight, start: int, stop: int) -> tuple[int, int, np.ndarray]:
    """Stored rows as a part of the weight: its first row, its first column and its values."""
    rows = weight.stored.read_rows(start, stop).astype(np.float32, copy=False)
    return (0, start, rows.T) if weight.transposed else (start, 0, rows)


def _fill(weight: Weight, panels: Panels, column: int) -> None:
    for start, stop in _chunks(weight.stored):
        row, offset, values = _part(weight, start, stop)
        panels.fill(row, column + offset, values)


def _unpack(weight: Weight, panels: Panels, column: int, start: int, stop: int) -> np.ndarray:
    depth, columns = weight.shape
    if weight.transposed:
        rows = panels.part(0, depth, column + start, column + stop).T
    else:
        rows = panels.part(start, stop, column, column + columns)
    return np.ascontiguousarray(rows, weight.stored.dtype)
