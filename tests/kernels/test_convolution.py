"""Native convolutions and pools, against the portable operators in float64."""

import pickle

import numpy as np
import pytest
from kernels.arrays import EPSILON, any_layout, assert_same_bits, assert_within, before_guard, normal
from kernels.graphs import kernels_of, load, node
from ops.calls import Call
from ops.window_examples import convolution, pool

import kinference as ki
from kinference.cpu.stencils import mixes


def exactly(op, *inputs, **attributes):
    return Call(op, *(x.astype(np.float64) for x in inputs), **attributes).run()[0]


def channels_last(x):
    return np.moveaxis(before_guard(np.moveaxis(x, 1, -1)), -1, 1)


def check(op, x, w, bias, attributes, kernel, precision="float32", error=None):
    model = load([node(op, "x w bias", "y", **attributes)], {"x": x}, {"w": w, "bias": bias}, precision=precision)
    assert kernel in kernels_of(model, "Convolution")[0]
    exact, result = exactly(op, x, w, bias, **attributes), model.predict({"x": x})["y"]
    if error:
        assert np.linalg.norm(result - exact) < error * np.linalg.norm(exact)
    else:
        assert_within(result, exact, 32 * EPSILON * exactly(op, abs(x), abs(w), abs(bias), **attributes))
    assert_same_bits(model.predict({"x": channels_last(x)})["y"], result)
    return model, result


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    "channels, results, group", [(1, 5, 1), (3, 16, 1), (17, 50, 1), (130, 7, 1), (4, 20, 3), (70, 53, 2)]
)
def test_dense_and_grouped(rng, rank, channels, results, group):
    for _ in range(6 // rank):
        inputs, attributes = convolution(rng, "Conv", channels, results, group, rank)
        check("Conv", *inputs, attributes, "packed gemm")


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("results, group", [(1, 2), (1, 16), (1, 67), (1, 150), (3, 7)])
def test_depthwise(rng, rank, results, group):
    for _ in range(6 // rank):
        inputs, attributes = convolution(rng, "Conv", 1, results, group, rank)
        check("Conv", *inputs, attributes, "depthwise")


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("size, group", [(2, 3), (4, 5), (4, 32), (8, 2), (8, 13)])
def test_narrow_groups(rng, op, size, group):
    for rank in (1, 2, 2, 3):
        inputs, attributes = convolution(rng, op, size, size, group, rank)
        if op == "ConvTranspose":
            attributes |= {"strides": (1,) * rank, "output_padding": (0,) * rank}
        check(op, *inputs, attributes, "depthwise" if mixes(size) else "packed gemm")


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels, results, group", [(5, 1, 1), (20, 9, 1), (1, 1, 6), (3, 4, 2)])
def test_transposed(rng, rank, channels, results, group):
    for _ in range(6 // rank):
        inputs, attributes = convolution(rng, "ConvTranspose", channels, results, group, rank)
        strides = np.minimum(attributes["strides"], 2 * np.array(inputs[1].shape[2:]))
        attributes["strides"] = tuple(np.where(np.equal(attributes["dilations"], 1), strides, 1).tolist())
        check("ConvTranspose", *inputs, attributes, "transposed")


@pytest.mark.parametrize("channels, results, group", [(5, 3, 1), (16, 16, 1), (1, 2, 6)])
@pytest.mark.parametrize("kernel, stride", [(3, 1), (3, 2), (6, 2), (2, 3)])
def test_transposed_to_a_given_shape(rng, channels, results, group, kernel, stride):
    x, w = normal(rng, 2, channels * group, 4, 5), normal(rng, channels * group, results, kernel, kernel)
    for shape in [(4 * stride, 5 * stride), (1, 30), (21, 4)]:
        attributes = {"strides": (stride, stride), "output_shape": shape, "group": group}
        check("ConvTranspose", x, w, normal(rng, results * group), attributes, "transposed")


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels, results, group", [(3, 5, 1), (70, 53, 2), (1, 1, 20), (1, 3, 7)])
def test_fed_weights(rng, op, rank, channels, results, group):
    inputs, attributes = convolution(rng, op, channels, results, group, rank)
    model = load([node(op, "x w bias", "y", **attributes)], dict(zip(("x", "w", "bias"), inputs)))
    assert kernels_of(model, op) == ["weights packed at each call"]
    for _ in range(2):
        x, w, bias = (any_layout(rng, normal(rng, *each.shape)) for each in inputs)
        bound = 32 * EPSILON * exactly(op, abs(x), abs(w), abs(bias), **attributes)
        assert_within(
            model.predict({"x": x, "w": w, "bias": bias})["y"], exactly(op, x, w, bias, **attributes), bound
        )
    with pytest.raises(ki.ExecutionError, match="the bias must have"):
        model.predict({"x": x, "w": w, "bias": bias[1:]})
    with pytest.raises(ki.ExecutionError, match=f"has {x.shape[1] - 1} channels"):
        model.predict({"x": x[:, 1:], "w": w, "bias": bias})


@pytest.mark.parametrize(
    "attributes, cause",
    [({"strides": (0, 1)}, "strides is"), ({"output_padding": (2**31 - 1,) * 2}, "too big")],
)
def test_a_bad_attribute_fails_as_its_node(rng, attributes, cause):
    feed = {"x": normal(rng, 1, 4, 5, 5)}
    with pytest.raises(ki.ExecutionError, match=cause):
        load([node("ConvTranspose", "x w", "y", **attributes)], feed, {"w": normal(rng, 4, 4, 3, 3)}).predict(feed)


@pytest.mark.parametrize("channels, results", [(24, 24), (37, 50), (512, 25), (64, 300)])
def test_winograd(rng, channels, results):
    for height, width in [(3, 3), (3, 20), (9, 4), (17, 18)]:
        x, w = normal(rng, 2, channels, height, width), normal(rng, results, channels, 3, 3)
        check("Conv", x, w, normal(rng, results), {"pads": rng.integers(0, 4, 4).tolist()}, "winograd")


@pytest.mark.parametrize("kernel, stride", [(1, 1), (1, 2), (3, 1), (3, 2)])
def test_integer_precisions(rng, format, kernel, stride):
    x, w = normal(rng, 1, 192, 13, 9), normal(rng, 200, 192, kernel, kernel)
    attributes = {"strides": (stride, stride), "pads": (kernel // 2,) * 4}
    check("Conv", x, w, normal(rng, 200), attributes, format, format, {"int16": 6e-4, "int8": 3e-2}[format])


@pytest.mark.parametrize("group, stride", [(1, 1), (1, 2), (2, 1), (8, 1), (32, 1)])
def test_a_pixel_that_is_not_finite_reaches_only_its_windows(rng, group, stride):
    x, w = normal(rng, 1, 32, 9, 10), normal(rng, 32, 32 // group, 3, 3)
    x[0, 3, 4, 4], x[0, 20, 0, 9] = np.nan, np.inf
    attributes = {"group": group, "strides": (stride, stride), "pads": (1,) * 4}
    result = load([node("Conv", "x w", "y", **attributes)], {"x": x}, {"w": w}).predict({"x": x})["y"]
    assert (np.isfinite(result) == np.isfinite(exactly("Conv", x, w, **attributes))).all()


@pytest.mark.parametrize(
    "op, shape, group",
    [("Conv", (40, 20, 1, 1), 1), ("Conv", (40, 20, 3, 3), 1), ("Conv", (40, 10, 2, 3), 2),
     ("Conv", (20, 1, 3, 3), 20), ("ConvTranspose", (20, 6, 2, 2), 1)],
)  # fmt: skip
def test_what_follows_is_fused(rng, op, shape, group):
    x, w = normal(rng, 2, 20, 9, 37), normal(rng, *shape)
    plain = exactly(op, x, w, group=group)
    scale, shift = normal(rng, plain.shape[1], 1, 1), normal(rng, 1, plain.shape[1], 1, 1)
    head = [node(op, "x w", "a", group=group), node("Add", "shift a", "b"), node("Mul", "b scale", "c")]
    bound = 1e-5 * abs(plain).max() * abs(scale).max()
    for other_shape in [
        plain.shape,
        plain.shape[1:],
        (2, plain.shape[1], 1, 1),
        plain.shape[2:],
        (),
        (3, 1, 1, 1, 1),
    ]:
        for join, combine in [("Add", np.add), ("Max", np.maximum)]:
            feed = {"x": x, "other": any_layout(rng, normal(rng, *other_shape))}
            nodes = [*head, node(join, "c other", "d"), node("Relu", "d", "y")]
            model = load(nodes, feed, {"w": w, "scale": scale, "shift": shift})
            assert len(model.plan()) == (1 if len(other_shape) <= 4 else 2)
            exact = np.maximum(combine((plain + shift) * scale, feed["other"]), 0)
            assert_within(model.predict(feed)["y"], exact, bound)


@pytest.mark.parametrize("shape, stride", [((70, 64, 3, 3), 1), ((70, 64, 3, 3), 2), ((64, 1, 3, 3), 1)])
def test_threads_and_pickling_change_no_bit(rng, shape, stride):
    feed, w = {"x": normal(rng, 1, 64, 30, 31)}, normal(rng, *shape)
    nodes = [node("Conv", "x w", "y", strides=(stride, stride), group=64 // shape[1])]
    one, *others = (load(nodes, feed, {"w": w}, threads) for threads in (1, 2, 5))
    for model in [*others, pickle.loads(pickle.dumps(one))]:
        assert_same_bits(model.predict(feed)["y"], one.predict(feed)["y"])


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("kernel, strides", [((4, 6), (2, 3)), ((3, 2), (1, 1)), ((3, 5), (2, 2))])
@pytest.mark.parametrize("group", [1, 3])
def test_a_pickle_reads_the_filters_back(rng, op, kernel, strides, group):
    w = normal(rng, 20 * group, 21, *kernel)  # large enough to be read lazily
    feed = {"x": normal(rng, 1, (21 if op == "Conv" else 20) * group, 7, 8)}
    model = load([node(op, "x w", "y", strides=strides, group=group)], feed, {"w": w})
    assert_same_bits(pickle.loads(pickle.dumps(model)).predict(feed)["y"], model.predict(feed)["y"])


@pytest.mark.parametrize("shape, cause", [((1, 3, 9, 9), "3 channels"), ((1, 4, 1, 9), "does not fit")])
def test_a_misfit_is_named(rng, shape, cause):
    feed = {"x": normal(rng, *shape)}
    with pytest.raises(ki.ExecutionError, match=cause):
        load([node("Conv", "x w", "y")], feed, {"w": normal(rng, 5, 4, 3, 3)}).predict(feed)


def test_an_empty_batch(rng):
    feed = {"x": normal(rng, 0, 4, 9, 9)}
    assert load([node("Conv", "x w", "y")], feed, {"w": normal(rng, 5, 4, 3, 3)}).predict(feed)["y"].shape == (
        0,
        5,
        7,
        7,
    )


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels", [1, 16, 70])
def test_pools(rng, op, rank, channels):
    for _ in range(6):
        x, attributes = pool(rng, op, channels, rank)
        x.flat[rng.integers(x.size)] = np.nan
        model = load([node(op, "x", "y", **attributes)], {"x": x})
        assert kernels_of(model, op) == ["pool"]
        assert_within(model.predict({"x": channels_last(x)})["y"], exactly(op, x, **attributes), 8 * EPSILON)
