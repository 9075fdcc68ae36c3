"""The additions before a Norm run in its kernel."""

import numpy as np
import pytest
from engine.models import FIXTURES, assert_close, parse

import kinference as ki
from kinference.cuda import rows
from kinference.ops.fused import normalize
from kinference.text import Generator

MODEL = """g (float[n, t, 3] x, float[t, 3] r, float[n, 1, 3] q) => (float[n, t, 3] y, float[n, t, 3] z)
<float[3, 3] w = {{1, 2, 3, -4, 5, 6, 7, 8, -9}}, float[3] b = {{1, -2, 4}}, float[3] g = {{2, 3, -1}}> {{
    {}
    normed = LayerNormalization (s, g, b)
    y = Relu (normed)
    z = Sub (s, normed)
}}"""


def norm_kernels(model):
    return [step.kernel for step in model.plan() if step.op == "Norm"]


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        ("s = Add (x, r)", True),
        ("s = Add (x, x)", True),
        ("a = Add (q, r) s = Add (x, a)", True),
        ("p = MatMul (x, w) s = Add (p, b)", True),
        ("p = MatMul (x, w) s = Add (r, p)", True),
        ("p = MatMul (q, w) a = Add (p, b) s = Add (x, a)", True),
        ("s = MatMul (x, w)", False),
        ("s = Sub (x, r)", False),
        ("p = MatMul (x, w) a = Add (p, b) s = Add (a, a)", False),
        ("p = MatMul (x, w) a = Relu (p) s = Add (a, x)", False),
    ],
)
def test_sums_before_a_norm(gpu, body, fused):
    source, rng = parse(MODEL.format(body)), np.random.default_rng(0)
    shapes = {"x": (2, 4, 3), "r": (4, 3), "q": (2, 1, 3)}
    feed = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    model, expected = ki.load(source, "cuda"), ki.load(source, "numpy").predict(feed)
    assert norm_kernels(model) == ["residual norm" if fused else "row norm"]
    for _ in range(3):  # plainly, captured and replayed
        assert_close(model.predict(feed), expected)
    assert_close(model.predict(feed, outputs=["z"]), {"z": expected["z"]})


def test_a_sum_that_is_an_output(gpu):
    source = parse("""g (float[n, 3] x) => (float[n, 3] y, float[n, 3] s) <float[3] g = {2, 3, -1}> {
        s = Add (x, g) y = LayerNormalization (s, g)
    }""")
    feed = {"x": np.float32([[1, 5, 2], [0, -3, 8]])}
    assert_close(ki.load(source, "cuda").predict(feed), ki.load(source, "numpy").predict(feed))


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize(("shape", "scale"), [((3, 301), (301,)), ((0, 5), (5,)), ((3, 5), (3, 5))])
def test_the_kernel_keeps_the_order_of_its_additions(gpu, centered, shape, scale):
    rng, options = np.random.default_rng(0), {"epsilon": 1e-5, "centered": centered}
    x, scale, a, b = (rng.standard_normal(each, np.float32) for each in (shape, scale, shape[1:], shape[::-1]))
    operands = gpu.asarray(x), gpu.asarray(scale), None, gpu.asarray(a), gpu.asarray(b).T
    y, total = rows.normalize(
        lambda *given: normalize(gpu, *given, **options), *operands, **options, with_sum=True
    )
    np.testing.assert_array_equal(total.get(), x + a + b.T)
    np.testing.assert_allclose(y.get(), normalize(np, x + a + b.T, scale, **options), atol=1e-5)


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_exports_add_in_their_norms(gpu, name):
    kernels = norm_kernels(ki.load(FIXTURES / name, "cuda"))
    assert kernels[1:] == ["residual norm"] * 4


@pytest.mark.parametrize("name", ["gpt2", "llama", "t5", "bart"])
def test_a_decoding_step_adds_in_its_norms(gpu, name):
    programs = Generator(FIXTURES / "text" / name, "cuda").model.decoder.programs
    for part in ("layers", "last tokens"):
        assert "residual norm" in [operator.kernel for operator in programs[part].operators]
