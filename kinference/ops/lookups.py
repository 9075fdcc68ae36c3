"""Finding values among a table's keys."""

from __future__ import annotations

from itertools import repeat

import numpy as np

from kinference.ops.arrays import INT64
from kinference.ops.scores import Run


def finder(keys: np.ndarray) -> Run:
    """Each element's last position among the keys, or -1. NaN finds NaN."""
    if keys.dtype.hasobject:
        positions = dict(zip(keys.tolist(), range(len(keys))))
    else:
        order = np.argsort(keys, kind="stable")
        ordered = keys[order]

    def find(x: np.ndarray) -> np.ndarray:
        if x.dtype.hasobject != keys.dtype.hasobject:
            raise ValueError(f"the keys are {'strings' if keys.dtype.hasobject else 'numbers'}, unlike the input")
        if keys.dtype.hasobject:
            return np.fromiter(map(positions.get, x.ravel().tolist(), repeat(-1)), INT64, x.size).reshape(x.shape)
        if not len(keys):
            return np.full(x.shape, -1)
        places = ordered.searchsorted(x, "right") - 1
        found = ordered[places]
        return np.where((found == x) | ((found != found) & (x != x)), order[places], -1)

    return find
