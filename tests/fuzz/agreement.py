"""Random valid graphs must agree between `cpu`, `numpy` and onnxruntime: `python -m fuzz.agreement`."""

import sys
import zlib

import numpy as np
import onnx
from fuzz.harness import Fault, Fuzzer, main
from fuzz.layers import between, relaid, valid_case
from optimize.building import Builder

import kinference as ki

TOLERANCE = 1e-4  # of an output's largest finite element, or of 1: a sum that cancels keeps its terms' error


def compare(case, results, expected, sides):
    for found, wanted in zip(results, expected, strict=True):
        try:
            np.testing.assert_equal((found.dtype, found.shape), (wanted.dtype, wanted.shape))
            if wanted.dtype.kind != "f":
                np.testing.assert_array_equal(found, wanted)
                continue
            error = TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(found, wanted, 0, error + case.step)
            if case.step:
                assert np.sum(abs(found - wanted) > error) <= 2 + wanted.size // 100, "too many on the edge"
        except AssertionError as error:
            ops = dict.fromkeys(node.op_type for node in onnx.load_from_string(case.model).graph.node)
            raise Fault(f"{sides} differ on {' '.join(ops)}") from error


def on_onnxruntime(case):
    """None if it declines the graph."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(case.model, options).run(None, case.feed)
    except Exception:
        return None


def is_disputed(case):
    """A backward Slice that ends at the largest integer is empty by the specification, but not in onnxruntime."""
    graph = onnx.load_from_string(case.model).graph
    bounds = {each.name: onnx.numpy_helper.to_array(each).item() for each in graph.initializer if each.dims == [1]}
    slices = [node.input for node in graph.node if node.op_type == "Slice" and len(node.input) == 5]
    return any(bounds.get(end, 0) >= 2**31 - 1 and bounds[step] < 0 for _, _, end, _, step in slices)


def check(case):
    g = Builder(zlib.crc32(case.model))
    feed = {name: relaid(g, array) for name, array in case.feed.items()}
    portable = list(ki.load(case.model, device="numpy").predict(case.feed).values())
    compare(case, ki.load(case.model, threads=between(g, 1, 2)).predict(feed).values(), portable, "cpu and numpy")
    for name, array in feed.items():
        np.testing.assert_array_equal(array, case.feed[name], "the feed was written to")
    if is_disputed(case):
        return "disputed by onnxruntime"
    if (expected := on_onnxruntime(case)) is None:
        return "declined by onnxruntime"
    compare(case, portable, expected, "numpy and onnxruntime")
    return "agreed"


if __name__ == "__main__":
    sys.exit(main(Fuzzer(check, valid_case), __doc__))
