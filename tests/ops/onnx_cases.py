"""The node test cases of the installed onnx package."""

import re
import warnings
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from packaging.version import Version

import kinference.ops  # noqa: F401
from kinference.execution import find_definition
from kinference.graph import Node

# Patterns of case names, and why they are left out.
EXCLUDED = {
    r"bernoulli": "the expected values come from an unseeded generator",
    r"test_(adagrad|adam|momentum|nesterov_momentum|gradient_of)": "training operators",
}
# Patterns of NAME-DEVICE, and why they fail.
FAILING = {
    r"logsoftmax_small_log_probability_.*expanded(_ver18)?-numpy": (
        "the old body takes the Log of a sum that has rounded to 1, which cannot give the expected value"
    ),
    r"attention_4d_causal_fp16_expanded-numpy": "expects float16 roundings inside Softmax, which here rounds once",
    r"averagepool.*count_include_pad_is_1_ceil_mode_is_True": "counts what ceil_mode adds, unlike the frameworks",
}
# Whether these pass depends on the libraries at hand.
UNSETTLED = {r"dft_inverse(_opset19)?-cuda": "expects NumPy's rounding error, where cuFFT gives the exact 0"}
if Version(onnx.__version__) < Version("1.24"):
    UNSETTLED[
        r"(maxunpool_export_with_output_shape|resize_downsample_scales_(linear|cubic)_align_corners"
        r"|averagepool.*count_include_pad_is_1_ceil_mode_is_True)-"
    ] = "onnx 1.24 changed the expected values"


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from _nodes(attribute.g)


def _is_registered(model):
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    return all(
        node.op_type == "Constant"
        or find_definition(Node(node.op_type, [], [], {}, node.domain, opsets[node.domain]))
        for node in _nodes(model.graph)
    )


def reason_in(table, name):
    return next((reason for pattern, reason in table.items() if re.search(pattern, name)), None)


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def cases():
    """Those that use only registered operators, and are not excluded."""
    return [case for case in node_cases() if _is_registered(case.model) and not reason_in(EXCLUDED, case.name)]


def as_value(data):
    """Test data as kinference takes and gives it."""
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    if data is None or isinstance(data, list):
        return data and [as_value(item) for item in data]
    data = np.asarray(data)
    return data.astype(object) if data.dtype.kind == "U" else data


def attributes_of(node):
    def convert(value):
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        if isinstance(value, list):
            return tuple(map(convert, value))
        return value.decode() if isinstance(value, bytes) else value

    return {attribute.name: convert(helper.get_attribute_value(attribute)) for attribute in node.attribute}
