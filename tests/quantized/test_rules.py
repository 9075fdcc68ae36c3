"""Where the rules for quantized operators fire, where they must not, and that results stay the same."""

import ml_dtypes
import numpy as np
import pytest
from ops.calls import MICROSOFT
from ops.quantized_examples import EXACT, ROUNDED, integers, scales
from optimize.building import Builder
from optimize.checking import assert_same, cases, steps
from quantized.engines import each_engine, optimized

import kinference as ki
from kinference.graph import StoredTensor, Value, Weight
from kinference.optimize.grids import packed_matrix, quantized_matrix

DYNAMIC = ["DynamicQuantizeLinear", "DequantizeLinear"]
UNSCALED = [*DYNAMIC, "Linear", "Elementwise(Mul)", "Elementwise(Mul)"]


def dynamic(g, spell=lambda y, a, b: y * (a * b), columns=(6,), zeros=(6,), dtype=np.int8):
    a, scale, zero = g.input("b", "n", 8).DynamicQuantizeLinear(outputs=3)
    product = a.MatMulInteger(integers(dtype, 8, 6), zero, integers(dtype, *zeros))
    return spell(product.to(np.float32), scale, g.constant(scales(*columns)))


def matrix(g, shape=(), dtype=np.int8, **attributes):
    weight, zero = (np.asarray(integers(np.int8, *each) // 16).astype(dtype) for each in [(8, 6), shape])
    return g.constant(weight).DequantizeLinear(scales(*shape), zero, **attributes)


def static(g):
    x = g.input("n", 6).QuantizeLinear(np.float32([0.02]), np.int8([3]), domain=MICROSOFT)
    x = x.DequantizeLinear(np.float32([0.02]), np.int8([3]), axis=0)
    return x.Gemm(
        matrix(g, (8,), axis=0), g.constant(np.arange(8, dtype=np.int32)).DequantizeLinear(0.1), transB=1
    )


def bytes_in(g, *shape):
    return g.fed(integers(np.uint8, *shape))


RULES = {
    "dynamic": (dynamic, [*DYNAMIC, "Linear"]),
    "operands swapped": (lambda g: dynamic(g, lambda y, a, b: (b * a) * y), [*DYNAMIC, "Linear"]),
    "one zero point": (lambda g: dynamic(g, zeros=(), dtype=np.uint8), [*DYNAMIC, "Linear"]),
    "one scale": (lambda g: dynamic(g, columns=(1,)), [*DYNAMIC, "Linear"]),
    "bias and GELU": (lambda g: (dynamic(g) + g.weight(6)).Gelu(), [*DYNAMIC, "Linear(bias, Gelu)"]),
    "no scales": (lambda g: dynamic(g, lambda y, a, b: y), [*DYNAMIC, "Linear"]),
    "scales of a higher rank": (lambda g: dynamic(g, columns=(1, 1, 1, 6)), UNSCALED),
    "product read twice": (lambda g: dynamic(g, lambda y, a, b: [y * (a * b), y]), UNSCALED),
    "integer result": (lambda g: bytes_in(g, 3, 8).MatMulInteger(integers(np.int8, 8, 6)), ["MatMulInteger"]),
    "zero points by row": (
        lambda g: bytes_in(g, 3, 8).MatMulInteger(integers(np.int8, 8, 6), integers(np.uint8, 3)).to(np.float32),
        ["MatMulInteger", "Cast"],
    ),
    "static": (static, ["QuantizeLinear", "DequantizeLinear", "Linear(bias)"]),
    "weights alone": (lambda g: g.input("n", 8) @ matrix(g, (6,)), ["Linear"]),
    "blocks of rows": (lambda g: g.input("n", 8) @ matrix(g, (3, 6), axis=0, block_size=3), ["Linear"]),
    "blocks of columns": (lambda g: g.input("n", 8) @ matrix(g, (8, 2), block_size=4), ["Linear"]),
    "4 bits": (lambda g: g.input("n", 6) @ matrix(g, (6,), ml_dtypes.int4).Transpose(), ["Linear"]),
    "16 bits": (lambda g: g.input("n", 8) @ matrix(g, (6,), np.int16), ["Linear"]),
    "table": (lambda g: matrix(g).Gather(g.fed([7, -1, 0])), ["Gather", "DequantizeLinear"]),
    "transposed table": (lambda g: matrix(g).Transpose().Gather(g.fed([5, 0])), ["Gather", "DequantizeLinear"]),
    "table with scales by row": (lambda g: matrix(g, (8,), axis=0).Gather(g.fed([7, 0])), ["Gather"]),
}


def compare(load, g, outputs, exact=False):
    source, feed = g.model(outputs).SerializeToString(), g.feed()
    model = load(source)
    assert_same(model.predict(feed), ki.load(source, device="numpy").predict(feed), exact)


@cases(RULES)
def test_steps(build, expected):
    g = Builder()
    assert steps(optimized(g.model(build(g)))) == expected


@each_engine
@cases(RULES)
def test_results(build, expected, load):
    g = Builder()
    compare(load, g, build(g))


def with_constants(g, call):
    """The call with its first input fed, and the others constant."""
    node, (x, *rest) = call.node, call.inputs
    return g.node(node.op, g.fed(x), *rest, outputs=len(node.outputs), domain=node.domain, **node.attributes)


@each_engine
@pytest.mark.parametrize("call", [*EXACT, *ROUNDED], ids=repr)
def test_each_operator_keeps_its_results(call, load):
    g = Builder()
    compare(load, g, with_constants(g, call), exact=call in EXACT)


@pytest.mark.parametrize("call", [call for call in ROUNDED if len(call.node.outputs) == 1], ids=repr)
def test_contrib_products_become_linears(call):
    g = Builder()
    ops = [step.op for step in optimized(g.model(with_constants(g, call))).plan()]
    assert "Linear" in ops and call.node.op not in ops


@each_engine
@pytest.mark.parametrize("rows", [1, 19])
@pytest.mark.parametrize("to", [np.int32, np.float32])
@pytest.mark.parametrize("zeros", [(0, 0), (255, 127), (0, -128)])
def test_extreme_bytes_do_not_saturate(load, rows, to, zeros):
    """Two neighbouring products of 255 and -128 exceed the 16 bits that AVX2's byte multiply sums them in."""
    a = np.full((rows, 256), 255, np.uint8)
    a[1::2] = 0
    b = np.tile(np.int8([-128, 127]), (256, 25))
    g = Builder()
    y = g.fed(a).MatMulInteger(b, np.uint8(zeros[0]), np.int8(zeros[1])).to(to)
    (actual,) = load(g.model(y)).predict(g.feed()).values()
    np.testing.assert_array_equal(actual, (a.astype(np.int64) - zeros[0]) @ (b.astype(np.int64) - zeros[1]))


@each_engine
def test_packed_weights_with_float16_scales(load):
    g = Builder(dtype=np.float16)
    inputs = integers(np.uint8, 3, 2, 8), scales(6).astype(np.float16), 8 + g.weight(6), None, g.weight(3)
    source = g.model(
        g.input("n", 32).MatMulNBits(*inputs, domain=MICROSOFT, K=32, N=3, block_size=16), [np.float16]
    )
    model, feed = load(source), g.feed()
    assert "Linear(bias)" in steps(model)
    (actual,), (expected,) = (each.predict(feed).values() for each in (model, ki.load(source, device="numpy")))
    np.testing.assert_allclose(actual, expected, rtol=2**-10, strict=True)


def test_a_matrix_is_not_read():
    def unreadable(*shape):
        return Weight.of(StoredTensor(shape, np.dtype(np.uint8), lambda *_: pytest.fail("read"), in_file=True))

    plain = quantized_matrix(Value.of(unreadable(6, 8).transpose()), Value.of(scales(6)), None)
    assert (plain.shape, plain.constant.grid.cell) == ((8, 6), (1, 8))
    options = {"K": 20, "N": 3, "bits": 4, "block_size": 16}
    assert packed_matrix(Value.of(unreadable(3, 2, 8)), Value.of(scales(6)), None, options).shape == (20, 3)
