"""Operators that users register."""

import numpy as np
import pytest
from engine.models import assert_equal, parse

import kinference as ki
from kinference.execution import registry

X = np.float32([[1, -2, 3], [0, 1, 2]])


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    monkeypatch.setattr(registry, "_definitions", dict(registry._definitions))


def load(body, device, outputs="float[n, 3] y", **constants):
    return ki.load(parse(f"user (float[n, 3] x) => ({outputs}) {{ {body} }}", **constants), device)


def test_one_runs_between_built_in_ones(device):
    body = "p = MatMul (x, w)\n a, b = custom.Scale <factor = 3.0> (p)\n c = Relu (a)\n y = MatMul (c, w)"
    options = {"outputs": "float[n, 3] y, float[n, 3] b", "w": 2 * np.eye(3, dtype=np.float32)}
    with pytest.raises(ki.UnsupportedError, match=r"custom\.Scale"):
        load(body, device, **options)

    @ki.operator("Scale", domain="custom")
    def scale(xp, x, addend=None, *, factor=1.0, shift=0.5):
        assert xp is np and addend is None
        return x * factor, x + shift

    assert_equal(load(body, device, **options).predict({"x": X}), {"y": 12 * np.maximum(X, 0), "b": 2 * X + 0.5})


def test_the_version_is_chosen_by_the_models_opset(device):
    ki.operator("Version", domain="custom", since=1)(lambda xp, x: x + 1)
    ki.operator("Version", domain="custom", since=2)(lambda xp, x: x + 2)
    assert_equal(load("y = custom.Version (x)", device).predict({"x": X}), {"y": X + 1})


@pytest.mark.parametrize(
    "op, call",
    [
        ("Softmax", "Softmax (x)"),
        ("Relu", "Relu (x)"),
        ("Add", "Add (x, x)"),
        ("MatMul", "MatMul (x, w)"),
        ("Identity", "Identity (x)"),
        ("LayerNormalization", "LayerNormalization (x, scale)"),
    ],
)
def test_one_replaces_a_standard_operator(device, op, call):
    ki.operator(op, since=17)(lambda xp, x, other=None: x + 100)
    model = load(f"y = {call}", device, w=np.eye(3, dtype=np.float32), scale=X[0])
    assert_equal(model.predict({"x": X}), {"y": X + 100})


def test_one_that_is_not_deterministic_runs_at_every_use(device):
    counter = iter(range(100))
    ki.operator("Count", domain="custom", deterministic=False)(lambda xp: np.float32(next(counter)))
    model = load("a = custom.Count ()\n b = custom.Count ()\n y = Add (a, b)", device, "float y")
    assert [model.predict({"x": X})["y"] for _ in range(2)] == [1, 5]


def test_a_failure_is_named_and_the_model_stays_usable(device):
    @ki.operator("Positive", domain="custom")
    def positive(xp, x):
        if x.min() < 0:
            raise ValueError("a negative number")
        return x

    model = load("y = custom.Positive (x)", device)
    with pytest.raises(ki.ExecutionError, match=r"Positive.*float32\[2, 3\].*a negative number"):
        model.predict({"x": X})
    assert_equal(model.predict({"x": X + 2}), {"y": X + 2})


def test_one_cannot_write_to_the_feed(device):
    ki.operator("Clear", domain="custom")(lambda xp, x: xp.multiply(x, 0, out=x))
    x = X.copy()
    with pytest.raises(ki.ExecutionError, match="read-only"):
        load("y = custom.Clear (x)", device).predict({"x": x})
    np.testing.assert_array_equal(x, X)


def test_one_gets_float16_as_the_model_declares(device):
    ki.operator("Bits", domain="custom")(lambda xp, x: x.view(np.uint16))
    model = parse("bits (float16[1] x) => (uint16[1] y) { n = Neg (x)\n y = custom.Bits (n) }")
    assert_equal(ki.load(model, device).predict({"x": [-1]}), {"y": np.uint16([0x3C00])})
