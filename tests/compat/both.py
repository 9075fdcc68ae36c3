"""The two packages, and a small model for them."""

import numpy as np
import onnxruntime
import pytest
from engine.models import parse
from onnxruntime.capi import onnxruntime_pybind11_state as real_state

import kinference.compat.onnxruntime as drop_in
from kinference.compat.onnxruntime.capi import onnxruntime_pybind11_state as own_state

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
STATES = {onnxruntime: real_state, drop_in: own_state}

# What a test with this mark asserts is onnxruntime's own behaviour too.
on_both = pytest.mark.parametrize("ort", list(STATES), ids=["onnxruntime", "drop-in"])

LOOKUP = parse(
    """lookup (float[n, 2] x, int64[m] i, float[1] w) => (float[m, 2] y, float[m, 2] z) {
        y = Gather (x, i)
        z = Add (y, w)
    }""",
    w=np.ones(1, np.float32),
).SerializeToString()
X, INDICES = np.arange(6, dtype=np.float32).reshape(3, 2), np.array([2, 0])
FEED = {"x": X, "i": INDICES}
Y, Z = [[4, 5], [0, 1]], [[5, 6], [1, 2]]


def listed(arrays):
    return [array.tolist() for array in arrays]
