"""Keys and values of all requests, in slots of one token each."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kinference.cpu.buffers import lasting_bytes
from kinference.cpu.ragged import PAGE_SLOTS

_LEAST_SLOTS = 256
_MOST_IDLE_BYTES = 128 << 20


class Cache:
    """`pages` has an array for each of the given (heads, size). A slot is the same place in all of them."""

    def __init__(self, shapes: Sequence[tuple[int, int]]) -> None:
        self._shapes = shapes
        self._empty()

    def _empty(self) -> None:
        self.pages = [np.empty((0, heads, PAGE_SLOTS, size), np.float32) for heads, size in self._shapes]
        self._free: list[int] = []  # falling, so that a sequence tends to get a run of slots
        self._capacity = 0

    def take(self, count: int) -> list[int]:
        if count > len(self._free):
            self._grow(max(2 * (self._capacity - len(self._free) + count), _LEAST_SLOTS))
        taken = self._free[: -count - 1 : -1]
        del self._free[len(self._free) - count :]
        return taken

    def give_back(self, slots: list[int]) -> None:
        self._free += slots
        self._free.sort(reverse=True)
        if len(self._free) == self._capacity and sum(pages.nbytes for pages in self.pages) > _MOST_IDLE_BYTES:
            self._empty()

    def _grow(self, slots: int) -> None:
        count = -(-slots // PAGE_SLOTS)
        for position, old in enumerate(self.pages):  # pages that are never written take no memory
            shape = (count, *old.shape[1:])
            new = lasting_bytes(4 * math.prod(shape)).view(np.float32).reshape(shape)
            new[: len(old)] = old[:count]
            self.pages[position] = new
        self._free = [*range(count * PAGE_SLOTS - 1, self._capacity - 1, -1), *self._free]
        self._capacity = count * PAGE_SLOTS
