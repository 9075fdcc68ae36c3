"""The measure of error that the benchmarks report."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kinference.cli.writing import flat_arrays


class Deviation(NamedTuple):
    """How one call's outputs differ from another's."""

    error: float | None  # the largest relative error of a float output, if there is one
    worst: str  # that output, unless all are equal
    changed: dict[str, float]  # for the other outputs that differ, such as labels, the share of elements


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The L2 norm of the difference over that of `expected`; infinite for a wrong shape or any NaN."""
    if actual.shape != expected.shape:
        return math.inf
    exact = np.asarray(expected, np.float64)
    difference, size = float(np.linalg.norm(actual - exact)), float(np.linalg.norm(exact))
    if difference == 0:
        return 0.0
    return difference / size if size > 0 and math.isfinite(difference) else math.inf


def deviation(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> Deviation:
    errors, changed = {}, {}
    for name, value in expected.items():
        got, wanted = _joined(actual[name], floats=True), _joined(value, floats=True)
        if got.shape != wanted.shape:
            errors[name] = math.inf
        elif wanted.size:
            # An infinity or NaN that both have, as in masked scores, is no error.
            counted = np.isfinite(wanted) | ((got != wanted) & ~(np.isnan(got) & np.isnan(wanted)))
            with np.errstate(invalid="ignore"):
                errors[name] = relative_error(got[counted], wanted[counted])
        got, wanted = _joined(actual[name], floats=False), _joined(value, floats=False)
        if not np.array_equal(got, wanted):
            changed[name] = float(np.mean(got != wanted)) if got.shape == wanted.shape else 1.0
    worst = max(errors, key=errors.__getitem__, default="")
    return Deviation(errors.get(worst), worst if errors.get(worst) else "", changed)


def _joined(output: Any, floats: bool) -> np.ndarray:
    """The floats of a tensor, sequence or map, or its other elements, in one row."""
    parts = [array.ravel() for _, array in flat_arrays("", output) if (array.dtype.kind == "f") == floats]
    return np.concatenate(parts) if parts else np.empty(0)
