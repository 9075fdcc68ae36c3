"""Native log-softmax and top-k, against the NumPy ones."""

import numpy as np
import pytest
from kernels.arrays import before_guard, normal

from kinference.cpu.choices import Rescoring
from kinference.errors import ExecutionError
from kinference.text.logits import Logits
from kinference.text.vocabulary import NativeLogits

COLUMNS = [1, 2, 15, 127, 128, 129, 2047, 2048, 2049, 5000]  # around a chunk and a tile of chunks


def both(values, tokens=None):
    return NativeLogits(before_guard(values), 0, tokens), Logits(values.copy(), tokens)


def assert_same_choices(native, plain, rng):
    rows = len(plain.values)
    for first, beams, count in [(0, 1, 1), (0, rows, 10), (1, rows - 1, 3), (rows - 1, 1, 200)]:
        for offsets in ([0.0] * beams, rng.normal(size=beams).tolist(), [0.0] + [-np.inf] * (beams - 1)):
            assert native.best(first, offsets, count) == plain.best(first, offsets, count)


@pytest.mark.parametrize("columns", COLUMNS)
def test_normalizers_and_choices(rng, columns):
    rising = np.linspace(-300, 300, columns, dtype=np.float32)
    native, plain = both(np.stack([*(normal(rng, columns) * 5 + shift for shift in (0, -1e4, 1e4)), rising]))
    np.testing.assert_allclose(native.normalizers, plain.normalizers, rtol=0, atol=2e-6)
    assert_same_choices(native, plain, rng)


@pytest.mark.parametrize("columns", COLUMNS)
def test_of_equals_the_earliest_comes_first(rng, columns):
    assert_same_choices(*both(rng.integers(0, 3, (4, columns)).astype(np.float32)), rng)


def test_rows_that_are_mostly_minus_infinity(rng):
    values = np.full((3, 5000), -np.inf, np.float32)
    values[:, [2500, 4999]] = normal(rng, 3, 2)
    native, plain = both(values)
    np.testing.assert_allclose(native.normalizers, plain.normalizers, rtol=0, atol=2e-6)
    assert_same_choices(native, plain, rng)


@pytest.mark.parametrize("tokens", [None, np.arange(0, 900, 3)], ids=["all", "subset"])
def test_changed_logits_are_seen(rng, tokens):
    native, plain = both(normal(rng, 3, 300), tokens)
    leaders, raised = [token for _, _, token in plain.best(0, [0.0], 5)], normal(rng, 4) + 9
    for logits in (native, plain):
        logits.set(0, leaders, -np.inf)
        logits.set(1, [3, 4, 297, 10_000], raised)
        logits.set(2, np.arange(900), -np.inf)
        logits.set(2, [], 1.0)
    assert_same_choices(native, plain, rng)
    assert native.best(2, [0.0], 5) == []
    assert native.get(1, [3, 10_000]).tolist() == [raised[0], -np.inf]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("column", [0, 130, 2100, 2199])
def test_logits_that_are_not_finite_are_an_error(rng, value, column):
    values = normal(rng, 2, 2200)
    values[1, column] = value
    with pytest.raises(ExecutionError, match="not finite"):
        NativeLogits(values, 0)


@pytest.mark.parametrize("format", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("depth", [7, 64, 513])
def test_rescoring_makes_the_best_exact(rng, format, depth):
    weights = (rng.integers(-100, 100, (700, depth)) / 256).astype(np.float32)  # exact in every format
    stored = {
        "float32": weights,
        "float16": weights.astype(np.float16).view(np.uint16),
        "bfloat16": (weights.view(np.uint32) >> 16).astype(np.uint16),
    }
    hidden, bias = (rng.integers(-8, 8, (3, depth)) / 8).astype(np.float32), normal(rng, 700).round()
    exact = hidden @ weights.T + bias  # no sum is rounded
    rough = exact + normal(rng, 3, 700) / 100
    expected = rough.copy()
    best = np.argsort(-rough)[:, :24]
    np.put_along_axis(expected, best, np.take_along_axis(exact, best, 1), 1)
    native = NativeLogits(rough, 0, rescoring=Rescoring(hidden, before_guard(stored[format]), format, bias, 24))
    np.testing.assert_array_equal(native.values, expected)
    np.testing.assert_allclose(native.normalizers, Logits(expected).normalizers, rtol=0, atol=2e-6)
    assert_same_choices(native, Logits(expected), rng)
