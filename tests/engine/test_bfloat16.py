"""Models in bfloat16 keep their types and compute in float32."""

import pickle

import numpy as np
import pytest
from engine.models import assert_equal, parse
from ml_dtypes import bfloat16

import kinference as ki

BLOCK = """block (bfloat16[n] x_scale, int64[n] ids) => (bfloat16[n, 128] y) {
    x = Gather (table, ids)
    normal = LayerNormalization (x, scale)
    product = MatMul (normal, w)
    scaled = Div (product, root)
    erf = Erf (scaled)
    shifted = Add (erf, one)
    gated = Mul (product, shifted)
    active = Mul (gated, half)
    column = Unsqueeze (x_scale, axes)
    y = Mul (active, column)
}"""


def test_the_kernels_and_results_are_those_of_float32(rng):
    shapes = {"table": (100, 128), "w": (128, 128), "scale": 128}
    weights = {name: rng.normal(0, 0.3, shape).astype(bfloat16) for name, shape in shapes.items()}

    def load(declared, dtype):
        constants = {**weights, "root": np.array(2**0.5), "one": np.array(1), "half": np.array(0.5)}
        constants = {name: value.astype(dtype) for name, value in constants.items()}
        return ki.load(parse(BLOCK.replace("bfloat16", declared), axes=np.array([1]), **constants))

    half, single = load("bfloat16", bfloat16), load("float", np.float32)
    steps = [(step.kernel, step.detail) for step in half.plan() if step.op != "Cast"]
    assert steps == [(step.kernel, step.detail) for step in single.plan()]
    assert {"gather, bfloat16", "packed gemm, bfloat16"} <= {kernel for kernel, _ in steps}
    assert any("Gelu" in detail for _, detail in steps)
    feed = {"x_scale": rng.standard_normal(9).astype(bfloat16), "ids": rng.integers(100, size=9)}
    expected = {"y": single.predict(feed)["y"].astype(bfloat16)}
    assert_equal(half.predict(feed), expected)
    assert_equal(pickle.loads(pickle.dumps(half)).predict(feed), expected)


def test_a_cast_that_the_model_asks_for_still_rounds(device):
    text = """round (float[n] x, bfloat16 one) => (float[n] y) {
        half = Cast <to = 16> (x)
        same = Mul (half, one)
        y = Cast <to = 1> (same)
    }"""
    results = ki.load(parse(text), device).predict({"x": [257, 259, 2.0**100, 3.4e38], "one": 1})
    assert_equal(results, {"y": np.float32([256, 260, 2.0**100, np.inf])})


@pytest.mark.parametrize(
    "source, target, x, y", [("float16", 16, [257, 3], [256, 3]), ("bfloat16", 10, [2.0**20, 3], [np.inf, 3])]
)
def test_a_cast_between_the_two_halves_rounds(device, source, target, x, y):
    text = f"cross ({source}[n] x) => (float[n] y) {{ h = Cast <to = {target}> (x)\n y = Cast <to = 1> (h) }}"
    assert_equal(ki.load(parse(text), device).predict({"x": x}), {"y": np.float32(y)})


def test_arithmetic_that_an_integer_depends_on_rounds_as_bfloat16(device):
    text = "whole (bfloat16[n] x, bfloat16 by) => (int32[n] y) { p = Mul (x, by)\n y = Cast <to = 6> (p) }"
    # 0.7 is 0.69921875 in bfloat16, and ten times that rounds to 7.
    assert_equal(ki.load(parse(text), device).predict({"x": [0.7, 0.25], "by": 10}), {"y": np.int32([7, 2])})
