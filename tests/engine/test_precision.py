"""Whole models in int16 and int8, and with weights stored in 16 bits."""

import pickle

import numpy as np
import onnx
import pytest
from engine.models import EXPORTS, FIXTURES, assert_equal, parse, relative_error, text_feed

import kinference as ki
from kinference.cpu.layout import format_for

ERRORS = {"float32": 1e-5, "int16": 1e-3, "int8": 4e-2}
WIDTH = 256

LAYERS = """layers (float[n, 256] x, float[n, 256] other, float[256] bias) => (float[n, 256] y, float[n, 256] z) {
    first = MatMul (x, a)
    second = MatMul (x, b)
    gated = Mul (first, second)
    y = Gemm <transB = 1> (gated, c, bias)
    z = MatMul (other, a)
}"""

TRANSFORMER = """layer (float[b, n, 256] x, float[b, 1, 1, n] mask) => (float[b, n, 256] y) {
    q = MatMul (x, wq)
    k = MatMul (x, wk)
    v = MatMul (x, wv)
    q_split = Reshape (q, split)
    k_split = Reshape (k, split)
    v_split = Reshape (v, split)
    q_heads = Transpose <perm = [0, 2, 1, 3]> (q_split)
    k_heads = Transpose <perm = [0, 2, 3, 1]> (k_split)
    v_heads = Transpose <perm = [0, 2, 1, 3]> (v_split)
    scores = MatMul (q_heads, k_heads)
    scaled = Div (scores, root)
    masked = Add (scaled, mask)
    weights = Softmax (masked)
    mixed = MatMul (weights, v_heads)
    tokens = Transpose <perm = [0, 2, 1, 3]> (mixed)
    merged = Reshape (tokens, merge)
    attended = MatMul (merged, wo)
    residual = Add (attended, x)
    normal = LayerNormalization (residual, gain)
    hidden = MatMul (normal, up)
    active = Gelu (hidden)
    y = MatMul (active, down)
}"""


@pytest.fixture(params=["int16", "int8"])
def precision(request):
    return request.param


def matrix(rng, rows=WIDTH):
    return rng.standard_normal((rows, WIDTH), np.float32) / 16


def formats(model):
    return {step.kernel.removeprefix("packed gemm, ") for step in model.plan() if step.op == "Linear"}


def assert_near(actual, expected, precision):
    assert list(actual) == list(expected)
    for name, value in expected.items():
        assert relative_error(actual[name], value) <= ERRORS[precision], name


def feeds(rng):
    """For the first plan, for one with axes apart, for one that assumes nothing, and for an override."""
    x = matrix(rng, 9) * 16
    usual = {"x": x, "other": x[::-1]}
    return [usual, {"x": x, "other": x[:2]}, {"x": x, "other": x[:0]}, {**usual, "bias": x[0]}]


def layers(rng, rounded=lambda w: w):
    return parse(LAYERS, bias=matrix(rng, 1)[0], **{name: rounded(matrix(rng)) for name in "abc"})


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_too_narrow_for_integers_stay_in_float32(rng, name, precision):
    model, exact = ki.load(FIXTURES / name, precision=precision), ki.load(FIXTURES / name)
    feed = text_feed(model, rng, np.ones((2, 33)))
    assert_equal(model.predict(feed), exact.predict(feed))


def test_a_transformer_layer_stays_near_float32(rng, precision):
    weights = {name: matrix(rng) for name in ("wq", "wk", "wv", "wo", "up", "down")}
    shapes = {"split": np.array([0, 0, 4, 64]), "merge": np.array([0, 0, WIDTH])}
    source = parse(TRANSFORMER, 20, gain=np.ones(WIDTH, np.float32), root=np.float32(8), **weights, **shapes)
    model = ki.load(source, precision=precision)
    assert formats(model) == {format_for(precision, WIDTH, WIDTH)}
    assert "Attention" in [step.op for step in model.plan()]
    for tokens in (1, 131):
        mask = np.where(np.arange(tokens) < np.reshape([tokens, 70], (2, 1, 1, 1)), 0, -np.inf)
        feed = {"x": rng.standard_normal((2, tokens, WIDTH)), "mask": mask}
        assert_near(model.predict(feed), ki.load(source, "numpy").predict(feed), precision)


def test_every_plan_computes_on_the_same_integers(rng, precision, tmp_path):
    source = layers(rng)
    onnx.save(source, tmp_path / "model.onnx")
    model, exact = ki.load(tmp_path, precision=precision), ki.load(source, "numpy")
    (tmp_path / "model.onnx").write_bytes(b"")
    assert formats(model) == {format_for(precision, WIDTH, WIDTH)}
    usual, apart, empty, overriding = feeds(rng)
    for feed in (usual, apart, overriding):
        assert_near(model.predict(feed), exact.predict(feed), precision)
    for feed in (apart, empty):
        assert_equal(model.predict(feed, ["y"]), model.predict(usual, ["y"]))


def test_a_pickle_keeps_the_precision_and_the_results(rng, precision):
    model = restored = ki.load(layers(rng), precision=precision)
    for _ in range(3):
        restored = pickle.loads(pickle.dumps(restored))
    assert restored.plan() == model.plan()
    feed = feeds(rng)[0]
    for name, value in model.predict(feed).items():
        assert relative_error(restored.predict(feed)[name], value) <= ERRORS[precision] / 10, name


@pytest.mark.parametrize(
    "format, rounded",
    [
        ("float16", lambda w: w.astype(np.float16).astype(np.float32)),
        ("bfloat16", lambda w: (w.view(np.uint32) & 0xFFFF0000).view(np.float32)),
    ],
)
def test_narrow_weights_serve_pickles_and_every_plan(rng, format, rounded):
    source = layers(rng, rounded)
    model, exact = ki.load(source), ki.load(source, "numpy")
    restored = pickle.loads(pickle.dumps(model))
    assert formats(model) == formats(restored) == {format}
    for feed in feeds(rng):
        assert_near(model.predict(feed, ["y"]), exact.predict(feed, ["y"]), "float32")
        assert_equal(restored.predict(feed), model.predict(feed))


READERS = {  # each gives w itself as `seen`
    "output": "seen = Identity (w)",
    "elementwise": "seen = Add (w, zeros)",
    "epilogue": "nothing = MatMul (zeros, v)\n seen = Add (nothing, w)",
    "rows": "seen = Gather (w, ids)",
    "columns": "seen = Gather <axis = 1> (w, ids)",
    "branch": """seen = If (flag) <
        then_branch = yes () => (float[256, 256] same) { same = Identity (w) },
        else_branch = no () => (float[256, 256] negated) { negated = Neg (zeros) }
    >""",
}


@pytest.mark.parametrize("reader", READERS)
def test_a_weight_stays_exact_for_its_other_readers(rng, precision, reader):
    text = f"""shared (float[n, 256] x, float[256, 256] zeros, int64[256] ids, bool flag)
        => (float[n, 256] y, float[256, 256] seen) {{ y = MatMul (x, w)\n {READERS[reader]} }}"""
    w = matrix(rng)
    model = ki.load(parse(text, w=w, v=matrix(rng)), precision=precision)
    assert formats(model) == {format_for(precision, WIDTH, WIDTH)}
    feed = {"x": matrix(rng, 3), "zeros": np.zeros_like(w), "ids": np.arange(WIDTH), "flag": True}
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_equal(each.predict(feed, ["seen"]), {"seen": w})


def test_a_weight_stays_exact_for_a_reader_that_the_first_plan_folds(rng, precision):
    text = """shared (float[n, 256] x, float[n] other) => (float[n, 256] y, float[256] seen) <int64 at = {0}> {
        y = MatMul (x, w)
        seen = Gather (w, at)
    }"""
    w = matrix(rng)
    model = ki.load(parse(text, w=w), precision=precision)
    for count in (3, 2):
        assert_equal(model.predict({"x": matrix(rng, 3), "other": np.ones(count)}, ["seen"]), {"seen": w[0]})
