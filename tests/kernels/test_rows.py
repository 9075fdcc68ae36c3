"""Softmax and the norms."""

import numpy as np
import pytest
from kernels import oracles
from kernels.arrays import EPSILON, LAYOUTS, LENGTHS, assert_same_bits, assert_within, before_guard, normal

import kinference as ki
from kinference import kernels
from kinference.cpu.rows import Norm

SMALLEST_NORMAL = 2.0**-126


def check_softmax(x, axis=-1):
    exact = oracles.softmax(x, axis)
    # Rounding x - peak costs a relative error that grows with that difference, which is about -log(result).
    bound = exact * (1e-6 - EPSILON * np.log(np.maximum(exact, SMALLEST_NORMAL))) + SMALLEST_NORMAL
    assert_within(kernels.softmax(x, axis), exact, bound, x.shape)


def check_norm(x, scale=None, bias=None, epsilon=1e-5, centered=True):
    unit = oracles.normalized(x, epsilon, centered)
    factor, addend = 1 if scale is None else scale, 0 if bias is None else bias
    bound = 8 * EPSILON * ((1 + np.abs(unit)) * np.abs(factor) + np.abs(addend))
    assert_within(Norm(epsilon, centered, 0)(x, scale, bias), unit * factor + addend, bound, x.shape)


@pytest.mark.parametrize("spread, offset", [(1, 0), (30, 0), (1, 1e4), (1, -1e4), (1e37, 0)])
def test_softmax_at_every_length(rng, spread, offset):
    for length in LENGTHS:
        check_softmax(before_guard(normal(rng, 3, length) * spread + offset))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_softmax_on_every_axis(rng, layout):
    for axis in range(-3, 3):
        check_softmax(layout(normal(rng, 3, 18, 35)), axis)


def test_softmax_over_a_vocabulary(rng):
    check_softmax(before_guard(normal(rng, 2, 50257) * 4))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 3e38])
def test_softmax_with_a_special_value_in_any_lane(rng, value):
    for length in (1, 37, 530):
        x = normal(rng, length, length)
        np.fill_diagonal(x, value)
        check_softmax(x)


def test_softmax_of_a_masked_row():
    x = np.float32([[-np.inf] * 4, [np.finfo(np.float32).min] * 4, [-np.inf, 0, -np.inf, 0]])
    np.testing.assert_array_equal(kernels.softmax(x), [[np.nan] * 4, [0.25] * 4, [0, 0.5, 0, 0.5]])


@pytest.mark.parametrize("centered", [True, False])
def test_norms_at_every_length(rng, centered):
    for length in LENGTHS:
        x, scale, bias = (before_guard(normal(rng, *shape)) for shape in [(5, length), (length,), (length,)])
        for vectors in [(), (scale,), (None, bias), (scale, bias)]:
            check_norm(x, *vectors, centered=centered)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_norms_on_every_layout(rng, layout):
    check_norm(layout(normal(rng, 3, 70, 35)), layout(normal(rng, 35)), layout(normal(rng, 35)))


@pytest.mark.parametrize("size, epsilon", [(1e-3, 1e-5), (1e-3, 1e-12), (1e-15, 0), (1e15, 1e-5), (1, 10)])
def test_norms_at_any_magnitude(rng, size, epsilon):
    for centered in (True, False):
        check_norm(normal(rng, 4, 768) * size, epsilon=epsilon, centered=centered)


def test_layer_norm_of_a_large_mean():
    result = kernels.layer_norm([40000, 40001, 40002, 40003])
    np.testing.assert_allclose(result, [-1.342, -0.447, 0.447, 1.342], atol=5e-4)


@pytest.mark.parametrize("length", [5, 384, 768, 4099])
def test_layer_norm_loses_no_digits_to_a_large_mean(rng, length):
    check_norm(normal(rng, 8, length) + 40000)


@pytest.mark.parametrize("length", [3, 384, 768, 1000])
def test_layer_norm_of_a_constant_row_is_its_bias(rng, length):
    x, bias = np.repeat(normal(rng, 20, 1), length, axis=1), normal(rng, length)
    check_norm(x, None, bias, epsilon=1e-12)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("centered", [True, False])
def test_a_non_finite_element_spoils_only_its_row(rng, value, centered):
    x = normal(rng, 40, 37)
    np.fill_diagonal(x, value)
    check_norm(x, centered=centered)


def test_layer_norm_passes_its_arguments_on(rng):
    x, scale, bias = normal(rng, 2, 9), normal(rng, 9), normal(rng, 9)
    assert_same_bits(kernels.layer_norm(x.tolist(), scale, bias, 0.5), Norm(0.5, True, 0)(x, scale, bias))


@pytest.mark.parametrize("kernel", [kernels.softmax, kernels.layer_norm])
@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0)])
def test_empty_rows(kernel, shape):
    assert_same_bits(kernel(np.ones(shape)), np.ones(shape, np.float32))


@pytest.mark.parametrize(
    "kernel, x, options, message",
    [
        (kernels.softmax, 1.0, {}, r"softmax of shapes \[\]"),
        (kernels.softmax, [1.0], {"axis": 1}, "axis 1"),
        (kernels.softmax, [1.0], {"axis": None}, "axis"),
        (kernels.softmax, ["a"], {}, "real numbers"),
        (kernels.softmax, [1.0], {"threads": 0}, "threads"),
        (kernels.layer_norm, 1.0, {}, "scalar"),
        (kernels.layer_norm, [1.0, 2.0], {"scale": [1.0]}, "as long as the last axis"),
        (kernels.layer_norm, [1.0, 2.0], {"bias": [[1.0, 2.0]]}, "as long as the last axis"),
        (kernels.layer_norm, [1.0, 2.0], {"epsilon": None}, "epsilon"),
    ],
)
def test_misfits_are_named(kernel, x, options, message):
    with pytest.raises(ki.InputError, match=message):
        kernel(x, **options)
