"""The measure of error that the benchmarks report."""

from __future__ import annotations

import math

import numpy as np


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The L2 norm of the difference over that of `expected`; infinite for a wrong shape or any NaN."""
    if actual.shape != expected.shape:
        return math.inf
    exact = np.asarray(expected, np.float64)
    difference, size = float(np.linalg.norm(actual - exact)), float(np.linalg.norm(exact))
    if difference == 0:
        return 0.0
    return difference / size if size > 0 and math.isfinite(difference) else math.inf
