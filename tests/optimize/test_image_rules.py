"""Norms of channels and quantized convolutions reach the fused operators."""

import numpy as np
import pytest
from optimize.building import Builder
from optimize.checking import cases, checked

import kinference as ki
from kinference.errors import ExecutionError


def instance(g, x, channels=6):
    return x.InstanceNormalization(g.weight(channels), g.weight(channels), epsilon=0.01)


def group(g, x, **options):
    count = 6 if g.opset >= 21 else 3
    return x.GroupNormalization(g.weight(count), g.weight(count), num_groups=3, **options)


@pytest.mark.parametrize("opset", [18, 21])
@cases({
    "instance": (lambda g: instance(g, g.input("b", 6, "n", "m")), True),
    "unknown channels": (lambda g: instance(g, g.input("b", "n", 4), 5), True),
    "fed parameters": (lambda g: g.input("b", 6, 4).InstanceNormalization(g.input(6), g.input(6)), True),
    "group": (lambda g: group(g, g.input("b", 6, "n", "m")), True),
    "convolved": (lambda g: group(g, g.input("b", 2, "n", 7).Conv(g.weight(6, 2, 1, 3), strides=[2, 2])), True),
    "unknown rank": (lambda g: group(g, g.input(2, 6, 4, ranked=False)), False),
})  # fmt: skip
def test_norms_become_row_norms(build, expected, opset):
    model = checked(build, opset=opset)
    assert ("Norm" in model.ops) == expected
    model.run(b=0)
    model.run(m=0)


def test_a_float64_stash_stays_portable():
    assert checked(lambda g: group(g, g.input(2, 6, 4), stash_type=11)).ops == ["GroupNormalization"]


def test_a_norm_with_too_few_parameters_fails():
    with pytest.raises(ExecutionError, match="must have"):
        checked(lambda g: instance(g, g.input(2, 6, 4), 1))


def integers(g, dtype, *shape):
    return g.random.integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("channels", "groups"), [(24, 2), (32, 32)])
@pytest.mark.parametrize("grids", [(), (32,)])
def test_a_grouped_qlinear_conv_is_within_a_step(dtype, channels, groups, grids):
    g = Builder()
    weights = integers(g, np.int8, 32, channels // groups, 3, 3), g.weight(*grids) / 4 + np.float32(1)
    y = g.fed(integers(g, dtype, 2, channels, 12, 13)).QLinearConv(
        0.01, dtype(100), *weights, integers(g, np.int8, *grids) // np.int8(16), 40.0, dtype(9),
        (g.weight(32) * 9000).astype(np.int32), group=groups, pads=[1] * 4,
    )  # fmt: skip
    model, reference = (ki.load(g.model(y), device=device) for device in ("cpu", "numpy"))
    assert [step.op for step in model.plan()] == ["DequantizeLinear", "Convolution", "QuantizeLinear"]
    actual, expected = (each.predict(g.feed())[y.name] for each in (model, reference))
    assert actual.dtype == expected.dtype and len(np.unique(expected)) > 10
    assert np.abs(actual.astype(int) - expected).max() <= 1
    assert (actual != expected).mean() < 0.001


@pytest.mark.parametrize(("grids", "axis"), [((), 1), ((256,), 0), ((256,), 1)])
def test_dequantized_operands_multiply_as_integers(grids, axis):
    def build(g):
        x, scale, zero = g.input("b", 256, "n", 4).DynamicQuantizeLinear(outputs=3)
        w = g.node("DequantizeLinear", integers(g, np.int8, 256, 256, 3, 3), g.weight(*grids) / 4096, axis=axis)
        return x.DequantizeLinear(scale, zero).Conv(w, g.weight(256), pads=[1, 2, 1, 0])

    model = checked(build)
    assert ("IntegerConvolution" in model.ops) == (not grids or axis == 0)
    model.run(b=0)


def test_integer_sums_stay_exact_unless_they_become_floats():
    def sums(g):
        x, _, zero = g.input(1, 8, 6, 6).DynamicQuantizeLinear(outputs=3)
        return x.ConvInteger(integers(g, np.uint8, 4, 8, 3, 3), zero, np.uint8(128), pads=[1] * 4)

    assert "ConvInteger" in checked(sums).ops
    assert "IntegerConvolution" in checked(lambda g: sums(g).to(np.float32)).ops


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("grids", [(), (256,)])
def test_large_dequantized_weights_reach_the_convolution(op, grids):
    def build(g):
        w = g.node("DequantizeLinear", integers(g, np.int8, 256, 256, 3, 3), g.weight(*grids), axis=0)
        return g.node(op, g.input(1, 256, 4, 4), w)

    assert checked(build).ops == ["Convolution"]
