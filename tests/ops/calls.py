"""Single operator calls, run on the portable operators or on onnxruntime."""

import os

import numpy as np
import onnx
from onnx import helper

import kinference.ops  # noqa: F401
from kinference.execution import OperatorFactory, Program
from kinference.execution.registry import definition_of
from kinference.graph import Graph, Node, Value
from kinference.ops.refusals import check_node

MICROSOFT = "com.microsoft"
NEWEST = onnx.defs.onnx_opset_version()
INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


def frozen(x):
    """A read-only view, so that an operator that writes to its input fails."""
    x = np.asarray(x).view()
    x.flags.writeable = False
    return x


class Call:
    def __init__(self, op, *inputs, opset=NEWEST, domain="", outputs=1, **attributes):
        self.inputs = [None if x is None else frozen(x) for x in inputs]
        values = [None if x is None else Value(f"x{i}") for i, x in enumerate(inputs)]
        results = [Value(f"y{i}") for i in range(outputs)]
        self.node = Node(op, values, results, attributes, domain, 1 if domain else opset)

    def __repr__(self):
        shapes = [
            x if x is None else x.tolist() if x.dtype.kind == "i" and x.size < 9 else x.shape for x in self.inputs
        ]
        return f"{self.node.op}-{self.node.opset}{shapes}{self.node.attributes}"

    @property
    def feed(self):
        return {value.name: x for value, x in zip(self.node.inputs, self.inputs) if value}

    def run(self):
        check_node(definition_of(self.node), self.node)
        graph = Graph([value for value in self.node.inputs if value], self.node.outputs, [self.node])
        with np.errstate(all="ignore"):
            return Program(graph, OperatorFactory()).run(list(self.feed.values()))

    def model(self):
        node = self.node
        inputs = [value.name if value else "" for value in node.inputs]
        outputs = [value.name for value in node.outputs]
        attributes = {
            name: onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in node.attributes.items()
        }
        graph = helper.make_graph(
            [helper.make_node(node.op, inputs, outputs, domain=node.domain, **attributes)],
            "call",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in self.feed.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in outputs],
        )
        opsets = [helper.make_opsetid(*pair) for pair in {"": 17, node.domain: node.opset}.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def run_onnxruntime(self):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(self.model().SerializeToString(), options).run(None, self.feed)


def run(op, *inputs, **keywords):
    """The first output of a call."""
    return Call(op, *inputs, **keywords).run()[0]


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Equal in type and shape, and in value exactly unless they are floats and a tolerance is given."""
    assert isinstance(actual, np.ndarray)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" in expected.dtype.name:
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)
