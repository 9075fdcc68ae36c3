"""Convolutions and pools of bytes, with the layers that they take in, against the graph as written."""

import pickle

import numpy as np
import pytest
from kernels.arrays import any_layout, before_guard
from ops.calls import MICROSOFT
from ops.window_examples import pool, window_attributes
from optimize.building import Builder
from optimize.checking import assert_same, cases
from quantized.engines import optimized

import kinference as ki

each_type = pytest.mark.parametrize("dtype", [np.int8, np.uint8])


def integers(g, dtype, *shape):
    return np.asarray(g.random.integers(0, 256, shape)).astype(dtype)


def channels_last(x):
    return np.moveaxis(before_guard(np.moveaxis(x, 1, -1)), -1, 1)


def check(g, outputs, ops, threads=None):
    source, feed = g.model(outputs).SerializeToString(), g.feed()
    model, expected = ki.load(source, threads=threads), ki.load(source, device="numpy").predict(feed)
    assert [step.op for step in model.plan()] == ops
    assert all(step.kernel != "portable" for step in model.plan() if step.op in ("IntegerConvolution", "MaxPool"))
    for arrange in (channels_last, lambda x: any_layout(g.random, x)):
        assert_same(model.predict({name: arrange(x) for name, x in feed.items()}), expected, exact=True)
    assert_same(optimized(source).predict(feed), expected, exact=True)
    assert all(len(np.unique(y)) > min(y.size // 8, 10) for y in expected.values())
    return model


def qlinear_conv(g, x, dtype, shape, grids=(), **attributes):
    w_type, depth = (np.int8, np.uint8)[g.random.integers(2)], np.prod(shape[1:])
    w_zero = (integers(g, np.int8, *grids) // 16 + np.int16(128 * (w_type == np.uint8))).astype(w_type)
    middle = np.iinfo(dtype).min + 128
    return x.QLinearConv(
        0.01, dtype(middle - 9), integers(g, w_type, *shape), g.weight(*grids) / 4 + np.float32(1), w_zero,
        float(np.sqrt(depth)), dtype(middle + 9), (g.weight(shape[0]) * 900).astype(np.int32), **attributes,
    )  # fmt: skip


@each_type
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels, results", [(1, 5), (3, 64), (18, 33), (70, 100)])
def test_qlinear_conv_is_exact(rng, dtype, rank, channels, results):
    for grids in ((), (results,)):
        g, (attributes, sizes) = Builder(rng), window_attributes(rng, rank)
        x, shape = g.fed(integers(g, dtype, 2, channels, *sizes)), (results, channels, *attributes["kernel_shape"])
        check(g, qlinear_conv(g, x, dtype, shape, grids, **attributes), ["IntegerConvolution"])


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_residual_block_of_many_tasks(rng, threads):
    g = Builder(rng)
    x = g.fed(integers(g, np.uint8, 1, 530, 17, 16))
    y = qlinear_conv(g, x, np.uint8, (24, 530, 1, 1))
    y = qlinear_conv(g, y, np.uint8, (530, 24, 3, 3), (530,), pads=[1] * 4)
    y = y.QLinearAdd(0.3, np.uint8(137), x, 0.2, np.uint8(100), 0.37, np.uint8(90), domain=MICROSOFT)
    model = check(g, y, ["IntegerConvolution"] * 2, threads)
    assert_same(pickle.loads(pickle.dumps(model)).predict(g.feed()), model.predict(g.feed()))


def on_grid(x, scale, zero):
    return x.QuantizeLinear(scale, zero).DequantizeLinear(scale, zero)


def conv(g, shape=(2, 5, 6, 7)):
    """Its scales are powers of two and its bias is whole, so floats sum it exactly too."""
    x = g.fed(integers(g, np.int8, 2, 5, 6, 7), shape).DequantizeLinear(0.125, np.int8(-7))
    w = g.constant(integers(g, np.int8, 21, 5, 3, 3)).DequantizeLinear(2.0**-8, np.int8(0))
    return x.Conv(w, (g.weight(21) * 9).round(), pads=[1] * 4)


def rounded(g):
    return on_grid(conv(g), 0.3, np.int8(5))


def other(g, *shape, declared=None):
    return g.fed(integers(g, np.uint8, *(shape or (2, 21, 6, 7))), declared).DequantizeLinear(0.21, np.uint8(140))


def to_bytes(y):
    return y.QuantizeLinear(0.43, np.int8(-20))


def dynamic(g):
    x, scale, zero = g.input(2, 5, 6, 7).DynamicQuantizeLinear(outputs=3)
    sums = x.ConvInteger(integers(g, np.uint8, 21, 5, 1, 1), zero, np.uint8(120))
    return sums.to(np.float32) * (scale * 0.01) + g.weight(1, 21, 1, 1)


ONE = ["IntegerConvolution"]


@cases({
    "floats": (conv, ONE),
    "bytes": (lambda g: to_bytes(conv(g).Relu()), ONE),
    "rounded, then rectified": (lambda g: to_bytes(rounded(g).Relu()), ONE),
    "rectified, then rounded twice": (
        lambda g: to_bytes(on_grid(conv(g).Relu(), 0.3, np.int8(5))), [*ONE, "DequantizeLinear", "QuantizeLinear"]
    ),
    "a residual of bytes": (lambda g: to_bytes((other(g) + rounded(g)).Relu()), ONE),
    "a residual of floats": (lambda g: (rounded(g) + g.input(2, 21, 6, 7)).Relu(), ONE),
    "two convolutions": (lambda g: to_bytes(rounded(g) + rounded(g)), ONE * 2),
    "added after Relu": (lambda g: conv(g).Relu() + g.input(2, 21, 6, 7), [*ONE, "Elementwise"]),
    "known to broadcast": (lambda g: conv(g) + g.input(2, 21, 1, 1), [*ONE, "Elementwise"]),
    "found to broadcast": (
        lambda g: to_bytes((rounded(g) + other(g, 2, 21, 1, 7, declared=(2, 21, "n", 7))).Relu()), ONE
    ),
    "a second reader": (lambda g: [y := conv(g), y.Relu()], [*ONE, "Elementwise"]),
    "bytes with a second reader": (
        lambda g: [y := to_bytes(conv(g)), y.DequantizeLinear(0.43, np.int8(-20)).Relu()],
        [*ONE, "DequantizeLinear", "Elementwise"],
    ),
    "another zero point": (
        lambda g: to_bytes(conv(g)).DequantizeLinear(0.43, np.int8(3)).Relu(),
        [*ONE, "DequantizeLinear", "Elementwise"],
    ),
    "a grid for each channel": (
        lambda g: conv(g).QuantizeLinear(g.weight(21) / 8 + 0.5, integers(g, np.int8, 21)),
        [*ONE, "QuantizeLinear"],
    ),
    "dynamic": (
        lambda g: (dynamic(g) + g.input(2, 21, 6, 7)).Relu(), ["DynamicQuantizeLinear", "Elementwise", *ONE]
    ),
    "a pool on the same grid": (
        lambda g: to_bytes(on_grid(conv(g), 0.43, np.int8(-20)).MaxPool(kernel_shape=[2, 2])), [*ONE, "MaxPool"]
    ),
    "a pool on another grid": (
        lambda g: to_bytes(rounded(g).MaxPool(kernel_shape=[2, 2])),
        [*ONE, "DequantizeLinear", "MaxPool", "QuantizeLinear"],
    ),
    "a pool on a negative grid": (
        lambda g: on_grid(conv(g), -0.3, np.int8(5)).MaxPool(kernel_shape=[2, 2]).QuantizeLinear(-0.3, np.int8(5)),
        [*ONE, "DequantizeLinear", "MaxPool", "QuantizeLinear"],
    ),
})  # fmt: skip
def test_following_layers_keep_every_rounding(rng, build, expected):
    g = Builder(rng)
    check(g, build(g), expected)


def test_an_empty_batch_and_misfits(rng):
    g = Builder(rng)
    model = ki.load(g.model(to_bytes(conv(g, (None,) * 4) + other(g, declared=(None,) * 4))))

    def run(*shapes):
        feed = {name: np.zeros(shape, x.dtype) for (name, x), shape in zip(g.feed().items(), shapes)}
        return next(iter(model.predict(feed).values()))

    assert run((0, 5, 6, 7), (0, 21, 6, 7)).shape == (0, 21, 6, 7)
    assert run((1, 5, 1, 1), (3, 21, 6, 7)).shape == (3, 21, 6, 7)
    with pytest.raises(ki.ExecutionError, match="4 channels"):
        run((1, 4, 6, 7), (1, 21, 6, 7))
    with pytest.raises(ki.ExecutionError, match="broadcast"):
        run((1, 5, 6, 7), (1, 21, 5, 7))


@each_type
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels", [1, 3, 70])
def test_the_peaks_of_bytes(rng, dtype, rank, channels):
    for _ in range(3):
        g, (x, attributes) = Builder(rng), pool(rng, "MaxPool", channels, rank)
        check(g, g.fed(integers(g, dtype, *x.shape)).MaxPool(**attributes), ["MaxPool"])
