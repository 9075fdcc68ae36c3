"""Models in float16 compute in float32."""

import math

import numpy as np
import pytest
from onnx.numpy_helper import from_array
from optimize.building import Builder
from optimize.checking import Checked, steps

import kinference as ki

HALF = np.float16


def widened(build, *types):
    """The plan and results of a model whose answers the test states: float16 itself rounds at every step."""
    g = Builder(dtype=HALF)
    model = ki.load(g.model(build(g), types))
    results = list(model.predict(g.feed()).values())
    assert [result.dtype for result in results] == list(types)
    return steps(model), [result.tolist() for result in results]


def test_a_product_runs_on_the_float32_kernel():
    weight = np.arange(4 * 5000).reshape(4, 5000).astype(HALF) % 7
    plan, results = widened(lambda g: (g.fed([[1.0, 2.0, 0.0, -1.0]]) @ weight).Relu(), HALF)
    assert plan == ["Cast", "Linear(Relu)", "Cast"]
    assert results == [np.maximum([[1, 2, 0, -1]] @ weight, 0).tolist()]


def test_intermediates_do_not_overflow():
    assert widened(lambda g: g.fed([1000.0]) * 1000.0 / 500.0, HALF)[1] == [[2000]]


def test_constants_rounded_to_float16_still_match():
    plan, results = widened(lambda g: (x := g.fed([1.0])) * ((x / math.sqrt(2)).Erf() + 1.0) * 0.5, HALF)
    assert (plan[1], results) == ("Elementwise(Gelu)", [[HALF(0.8413447)]])


def test_a_float32_constant_that_only_rounds_to_the_right_one_does_not_match():
    g = Builder()
    x = g.input(9, dtype=HALF).to(np.float32)
    result = Checked(g, x * ((x / math.sqrt(2)).Erf() + 1.0004) * 0.5, types=[np.float32])
    assert "Elementwise(Gelu)" not in result.steps


@pytest.mark.parametrize("narrow", [lambda x, like: x.to(HALF), lambda x, like: x.CastLike(like.Neg())])
def test_a_cast_to_float16_still_rounds(narrow):
    def build(g):
        return narrow(g.fed([2049, 1e6], dtype=np.float32), g.input(1)).to(np.float32)

    assert widened(build, np.float32)[1] == [[2048, np.inf]]


def test_arithmetic_that_an_integer_depends_on_rounds_as_float16():
    g = Builder(dtype=HALF)
    result = Checked(g, (g.fed([0.1, 0.3]) * 10.0).to(np.int32), types=[np.int32])
    assert result.results[0].tolist() == [1, 3]


def test_subgraphs_and_attributes_are_widened():
    def build(g):
        x = g.fed([1.0, 2.0], ["n"])
        step = x.Shape().ConstantOfShape(value=from_array(np.array([0.5], HALF)))
        return g.loop(2, x, lambda counter, carried: [carried + step, carried * x])

    plan, results = widened(build, HALF, HALF)
    assert "Elementwise(Add)" in plan
    assert results == [[2, 3], [[1, 4], [1.5, 5]]]


def test_a_model_with_an_untyped_output_is_not_widened():
    g = Builder(dtype=HALF)
    assert Checked(g, g.input(3) + 1.0, exact=True).steps == ["Add"]
