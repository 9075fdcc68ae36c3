"""A product of integers quantizes its result for the next one, to the bits that the next one would make."""

from dataclasses import replace

import numpy as np
import pytest
from kernels.arrays import assert_same_bits, normal
from kernels.graphs import node
from onnx import TensorProto, helper, numpy_helper

import kinference as ki
from kinference.cpu.linear import Words
from kinference.cpu.operators import CPUOperatorFactory

FEED_FORWARD = [
    node("MatMul", "x w", "p"),
    node("Add", "p b", "q"),
    node("Relu", "q", "hidden"),
    node("MatMul", "hidden v", "y"),
]
DEPTH, COLUMNS = 128, 192


@pytest.fixture
def results(monkeypatch):
    """The types of what the products have returned."""
    types, create = [], CPUOperatorFactory.native

    def watched(factory, node):
        operator = create(factory, node)

        def function(*inputs):
            result = operator.run(*inputs)
            types.append(type(result))
            return result

        return replace(operator, run=function) if node.op == "Linear" else operator

    monkeypatch.setattr(CPUOperatorFactory, "native", watched)
    return types


def weights(rng, width):
    return {"w": normal(rng, DEPTH, width), "b": normal(rng, width), "v": normal(rng, width, COLUMNS)}


def load(constants, outputs, format, threads):
    graph = helper.make_graph(
        FEED_FORWARD,
        "case",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, DEPTH])],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
    return ki.load(model, precision=format, threads=threads)


@pytest.mark.parametrize(
    "width, threads, row_counts", [(1537, 1, [1, 7, 0]), (1583, 2, [131]), (3067, 2, [1, 13])]
)
def test_the_bits_are_those_of_a_result_in_floats(rng, format, results, width, threads, row_counts):
    constants = weights(rng, width)
    folded, plain = load(constants, ["y"], format, threads), load(constants, ["y", "hidden"], format, threads)
    for rows in row_counts:
        feed = {"x": normal(rng, rows, DEPTH)}
        results.clear()
        assert_same_bits(folded.predict(feed)["y"], plain.predict(feed)["y"])
        assert results == [Words if rows else np.ndarray, *[np.ndarray] * 3]


def test_chosen_outputs_and_profiles(rng, format, results):
    constants, feed = weights(rng, 1537), {"x": normal(rng, 3, DEPTH)}
    plain = load(constants, ["y", "hidden"], format, 1)
    for name, expected in plain.predict(feed).items():
        assert_same_bits(plain.predict(feed, outputs=[name])[name], expected)
    results.clear()
    profile = load(constants, ["y"], format, 1).profile(feed, runs=1)
    assert results == [Words, np.ndarray] * 2
    assert list(profile.operators) == ["Linear"]
