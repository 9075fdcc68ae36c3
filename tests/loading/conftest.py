import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper


def declare(value):
    return helper.make_tensor_value_info(value, TensorProto.FLOAT, None) if isinstance(value, str) else value


class Make:
    """Short ways to write ONNX messages. Inputs and outputs may be just names, initializers a dict of arrays."""

    @staticmethod
    def graph(nodes=(), inputs=(), outputs=(), initializers=(), **more):
        if isinstance(initializers, dict):
            initializers = [numpy_helper.from_array(array, name) for name, array in initializers.items()]
        return helper.make_graph(
            nodes, "graph", [*map(declare, inputs)], [*map(declare, outputs)], initializers, **more
        )

    @staticmethod
    def model(*parts, **more):
        return helper.make_model(Make.graph(*parts, **more), opset_imports=[helper.make_opsetid("", 17)])

    @staticmethod
    def holding(tensor):
        """A model whose only output is this tensor."""
        return Make.model(outputs=[tensor.name], initializers=[tensor])


@pytest.fixture
def make():
    return Make


@pytest.fixture
def weight():
    """Large enough to be left in its file."""
    return np.random.default_rng(0).standard_normal((96, 64), np.float32)


@pytest.fixture
def model(weight):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Add", ["h", "b"], ["y"])]
    return Make.model(nodes, ["x"], ["y"], {"w": weight, "b": weight[0]})
