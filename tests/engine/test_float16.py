"""Models in float16 keep their types and compute in float32."""

import numpy as np
import pytest
from engine.models import assert_equal, parse, relative_error

import kinference as ki

BLOCK = """block (float16[n, 128] x) => (float16[n, 128] y) {
    normal = LayerNormalization (x, scale)
    product = MatMul (normal, w)
    active = Tanh (product)
    y = Add (active, x)
}"""


@pytest.fixture
def constants(rng):
    return {"w": rng.normal(0, 0.1, (128, 128)).astype(np.float16), "scale": rng.random(128).astype(np.float16)}


def test_results_are_as_good_as_float16_holds(rng, device, constants):
    x = rng.standard_normal((9, 128)).astype(np.float16)
    y = ki.load(parse(BLOCK, **constants), device).predict({"x": x})["y"]
    wide = x.astype(np.float64)
    normal = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert y.dtype == np.float16
    assert relative_error(y, np.tanh(normal * constants["scale"] @ constants["w"]) + wide) <= 2.0**-11


def test_the_kernels_and_results_are_those_of_float32(rng, constants):
    half = ki.load(parse(BLOCK, **constants))
    widened = {name: value.astype(np.float32) for name, value in constants.items()}
    single = ki.load(parse(BLOCK.replace("float16", "float"), **widened))
    assert [step.kernel for step in half.plan() if step.op != "Cast"] == [step.kernel for step in single.plan()]
    feed = {"x": rng.standard_normal((9, 128)).astype(np.float16)}
    assert_equal(half.predict(feed), {"y": single.predict(feed)["y"].astype(np.float16)})


def test_a_cast_that_the_model_asks_for_still_rounds(device):
    text = """round (float[n] x, float16 one) => (float[n] y) {
        half = Cast <to = 10> (x)
        same = Mul (half, one)
        y = Cast <to = 1> (same)
    }"""
    results = ki.load(parse(text), device).predict({"x": [0.1, 2049, 1e5, 1e-9], "one": 1})
    assert_equal(results, {"y": np.float32([np.float16(0.1), 2048, np.inf, 0])})
