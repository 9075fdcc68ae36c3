"""Counting the n-grams of a vocabulary in rows of words."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinference.ops.arrays import FLOAT32, INT64
from kinference.ops.lookups import finder
from kinference.ops.scores import Run


class Grams:
    """The n-grams of one length, as rows of word numbers. Each prefix gets a number from the one before it."""

    def __init__(self, grams: np.ndarray, words: int, first: int) -> None:
        self.length, self._words = grams.shape[1], words
        self.levels: list[np.ndarray] = []
        prefixes = np.zeros(len(grams), INT64)
        for column in grams.T:
            distinct, prefixes = np.unique(prefixes * words + column, return_inverse=True)
            self.levels.append(distinct)
        self.numbers = np.zeros(len(grams), INT64)
        self.numbers[prefixes] = first + np.arange(len(grams))

    def find(self, words: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The row and number of each n-gram that occurs with its words `step` apart. Unknown words are -1."""
        rows, starts = np.nonzero(words[:, : max(words.shape[1] - (self.length - 1) * step, 0)] >= 0)
        prefixes = np.zeros(len(rows), INT64)
        for position, level in enumerate(self.levels):
            following = words[rows, starts + position * step]
            keys = prefixes * self._words + following
            prefixes = level[:-1].searchsorted(keys)
            found = (level[prefixes] == keys) & (following >= 0)
            rows, starts, prefixes = rows[found], starts[found], prefixes[found]
        return rows, self.numbers[prefixes]


class GramTable(NamedTuple):
    vocabulary: np.ndarray  # the distinct words, in rising order
    groups: list[Grams]
    widest_step: int
    columns: np.ndarray  # of each n-gram, by its number
    factors: np.ndarray
    width: int
    counts_repeats: bool


def gram_counter(table: GramTable) -> Run:
    """A matrix of words to one of scores."""
    find, count, width = finder(table.vocabulary), len(table.columns), table.width

    def run(x: np.ndarray) -> np.ndarray:
        words, found = find(x), [np.zeros(0, INT64)]
        for grams in table.groups:
            widest = 1 if grams.length == 1 else min(table.widest_step, words.shape[1] // (grams.length - 1))
            for step in range(1, widest + 1):
                rows, numbers = grams.find(words, step)
                found.append(rows * count + numbers)
        places, repeats = np.unique(np.concatenate(found), return_counts=True)
        rows, numbers = np.divmod(places, count)
        out = np.zeros((len(words), width), FLOAT32)
        scores = table.factors[numbers] * (repeats.astype(FLOAT32) if table.counts_repeats else 1)
        np.add.at(out.reshape(-1), rows * width + table.columns[numbers], scores)
        return out

    return run
