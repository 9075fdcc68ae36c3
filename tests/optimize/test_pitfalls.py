"""Rewrites that other runtimes got wrong, with the right answers."""

import math

import numpy as np
import pytest
from onnx import helper
from optimize.building import Builder
from optimize.checking import Checked, assert_same, checked, steps

import kinference as ki


def test_means_without_their_axis_are_no_layer_norm():
    def build(g):
        x = g.fed([[1.0, 2.0], [3.0, 7.0]])
        deviation = x - x.ReduceMean([-1], keepdims=0)
        return deviation / (deviation.Pow(2.0).ReduceMean([-1], keepdims=0) + 1e-9).Sqrt()

    result = checked(build)
    assert "Norm" not in result.ops
    np.testing.assert_allclose(result.results[0], [[-0.5, -3], [1.5, 2]] / np.sqrt([4.625, 3.125]), 1e-6)


def spelled_gelu(g, x):
    inner = (x / math.sqrt(2)).Erf()
    return inner, x * (inner + 1.0) * 0.5


def spelled_norm(g, x):
    inner = x - x.ReduceMean([-1])
    return inner, inner / ((inner * inner).ReduceMean([-1]) + 1e-5).Sqrt()


FUSIONS = {
    "gelu": spelled_gelu,
    "norm": spelled_norm,
    "norm and bias": lambda g, x: (inner := x.RMSNormalization(g.weight(4)), inner + g.weight(4)),
    "bias": lambda g, x: (inner := x @ g.weight(4, 4), inner + g.weight(4)),
    "epilogue": lambda g, x: (inner := x @ g.weight(4, 4), inner.Relu()),
    "chain": lambda g, x: (inner := x.Exp(), inner.Neg()),
    "scores": lambda g, x: (inner := x @ x.Transpose() * 0.5, inner.Softmax() @ x),
    "masked scores": lambda g, x: (inner := x @ x.Transpose() + g.input("n"), inner.Softmax() @ x),
    "weights": lambda g, x: (inner := (x @ x.Transpose()).Softmax(), inner @ x),
}
READERS = {
    "an output": lambda g, inner: inner,
    "a second reader": lambda g, inner: inner.Cos(),
    "a branch": lambda g, inner: g.branch(g.fed(True), inner.Cos, inner.Sin),
    "a branch's output": lambda g, inner: g.branch(g.fed(True), lambda: inner, lambda: inner),
    "a loop": lambda g, inner: g.loop(2, 0.0, lambda counter, total: total + inner)[0],
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("fusion", FUSIONS.values(), ids=FUSIONS)
def test_an_intermediate_that_is_read_elsewhere_is_still_produced(fusion, read):
    g = Builder()
    inner, outer = fusion(g, g.input("n", 4))
    assert [len(result) for result in Checked(g, [outer, read(g, inner)]).results] == [5, 5]


@pytest.mark.parametrize("rows", [4, 3000])
def test_packing_leaves_an_initializer_whole_for_its_other_readers(rows):
    g = Builder()
    data = g.weight(rows, 8)
    weight = g.constant(data)
    readers = [g.input("n", rows) @ weight, g.input("n", 8) @ weight.Transpose(), weight.Gather(g.fed([3, 0]))]
    result = Checked(g, [*readers, weight + g.input(8), weight])
    assert result.ops.count("Linear") == 2
    assert np.array_equal(result.results[2], data[[3, 0]]) and np.array_equal(result.results[4], data)


def test_a_fed_initializer_wins():
    g = Builder()
    x, weight, factor = g.fed([[1.0, 2.0]]), g.constant([[1.0], [1.0]]), g.constant(1.0)
    source = g.model(x @ weight * factor)
    source.graph.input.append(helper.make_tensor_value_info(weight.name, 1, [2, 1]))
    source.graph.input.append(helper.make_tensor_value_info(factor.name, 1, []))
    model, reference = ki.load(source), ki.load(source, device="numpy")
    assert steps(model) == ["Linear"]
    for more, answer in [({}, 3), ({weight.name: [[2], [0]]}, 2), ({factor.name: 5}, 15), ({}, 3)]:
        results = model.predict(g.feed() | more)
        assert_same(results, reference.predict(g.feed() | more))
        assert [result.item() for result in results.values()] == [answer]


def test_relu_then_clip_in_float64():
    result = checked(lambda g: g.fed([-1.0, 0.1, 7.0]).Relu().Clip(0.0, 6.0), dtype=np.float64)
    assert result.results[0].tolist() == [0, 0.1, 6]


def test_lossy_casts_stay():
    assert checked(lambda g: g.fed([-0.2, 0, 0.2]).to(np.int32).to(bool)).results[0].tolist() == [False] * 3


@pytest.mark.parametrize("declared", ["n", -1, None])
def test_declared_sizes_that_are_fed_differently(declared):
    def build(g):
        x, y = g.fed(g.weight(2, 3), [declared, declared]), g.fed(g.weight(4), [declared])
        return [x.Shape(), y.Shape(), x.Reshape(x.Transpose().Shape()).Shape()]

    assert [shape.tolist() for shape in checked(build).results] == [[2, 3], [4], [3, 2]]
