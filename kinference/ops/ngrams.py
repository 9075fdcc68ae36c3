"""Splitting text into words, and counting their n-grams."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from kinference.execution.registry import TensorType
from kinference.graph import Facts, Value
from kinference.ops.arrays import FLOAT32, INT64, MICROSOFT, Array, choose
from kinference.ops.encoders import STRING
from kinference.ops.forests import check_range
from kinference.ops.grams import Grams, GramTable
from kinference.ops.prepared import Kernels, Run, Table, check_lengths, given, prepared, table
from kinference.ops.regular_expressions import separator, token_finder
from kinference.ops.scores import as_rows
from kinference.ops.strings import texts_of


@prepared(
    "Tokenizer",
    domain=MICROSOFT,
    shape=lambda facts, x, **attributes: (STRING, None if x.shape is None else [*x.shape, None]),
    host=(0,),
)
def tokenizer(
    kernels: Kernels,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Table = None,
    tokenexp: str | None = None,
) -> Run:
    """Each string's tokens along a new last axis, padded. The separator "" and the token "." give characters."""
    if (separators is None) == (tokenexp is None):
        raise ValueError("exactly one of separators and tokenexp must be given")
    shortest = max(mincharnum, 1)
    cuts = [separator(each) if each else list for each in table([""] if tokenexp == "." else separators, STRING)]

    def cut_up(text: str) -> list[str]:
        words = [text]
        for cut in cuts:
            words = [piece for word in words for piece in cut(word) if len(piece) >= shortest]
        return words

    if tokenexp is None and not cuts:
        raise ValueError("there is no separator")
    split = cut_up if cuts else token_finder(tokenexp or "", shortest)

    def run(x: np.ndarray) -> np.ndarray:
        rows = list(map(split, texts_of(x)))
        if mark and any(rows):
            rows = [["\x02", *words, "\x03"] for words in rows]
        most = max(map(len, rows)) if rows else 0
        words: list[str] = []
        for row in rows:
            words += row
            words += [pad_value] * (most - len(row))
        return np.fromiter(words, STRING, len(words)).reshape(*x.shape, most)

    return run


def _counts_type(facts: Facts, x: Value, *, ngram_indexes: Table, **attributes: Any) -> TensorType:
    return FLOAT32, None if x.shape is None else [*x.shape[:-1], int(max(ngram_indexes)) + 1]


@prepared("TfIdfVectorizer", since=9, domain="", shape=_counts_type, host=(0,))
def tf_idf_vectorizer(
    kernels: Kernels,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Table,
    ngram_indexes: Table,
    pool_int64s: Table = None,
    pool_strings: Table = None,
    weights: Table = None,
) -> Run:
    counts_repeats = choose({"TF": True, "IDF": False, "TFIDF": True}, mode, "mode")
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise ValueError("the lengths of n-grams must be positive and in order, and the skip count not negative")
    vocabulary, pool = np.unique(given(pool_int64s=pool_int64s, pool_strings=pool_strings), return_inverse=True)
    columns, bounds = table(ngram_indexes, INT64), np.append(table(ngram_counts, INT64), len(pool))
    factors = np.ones(len(columns), FLOAT32) if weights is None or mode == "TF" else table(weights, FLOAT32)
    check_lengths(ngram_indexes=columns, weights=factors)
    check_range(columns, 0, 1 << 31, "position in ngram_indexes")
    groups, count = [], 0
    for length, (start, stop) in enumerate(pairwise(bounds), 1):
        if not 0 <= start <= stop <= len(pool) or (stop - start) % length:
            raise ValueError(f"ngram_counts does not mark out whole {length}-grams")
        if start < stop and min_gram_length <= length <= max_gram_length:
            groups.append(Grams(pool[start:stop].reshape(-1, length), len(vocabulary), count))
        count += (stop - start) // length
    if not 0 < count <= len(columns):
        raise ValueError(f"the pool has {count} n-grams, and ngram_indexes {len(columns)}")
    width, widest_step = int(columns.max()) + 1, min(max_skip_count, 1 << 31) + 1
    score = kernels.grams(GramTable(vocabulary, groups, widest_step, columns, factors, width, counts_repeats))

    def run(x: np.ndarray) -> Array:
        scores = score(x) if x.ndim == 2 else score(as_rows(x) if x.ndim else x.reshape(1, 1))[0]
        return kernels.xp.asarray(scores)

    return run
