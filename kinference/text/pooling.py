"""From a text's token vectors to one vector, under sentence-transformers' names."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_LEAST_NORM = 1e-12


def _weighted_mean(rows: np.ndarray, first: int) -> np.ndarray:
    weights = np.arange(first + 1, first + len(rows) + 1, dtype=np.float32)
    return (rows * weights[:, None]).sum(0) / weights.sum()


# Each takes [tokens, width] and the position of the first. Several are joined in this order by older configs.
POOLINGS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "cls": lambda rows, first: rows[0],
    "max": lambda rows, first: rows.max(0),
    "mean": lambda rows, first: rows.sum(0) / len(rows),
    "mean_sqrt_len_tokens": lambda rows, first: rows.sum(0) / len(rows) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda rows, first: rows[-1],
}


def normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), _LEAST_NORM)
