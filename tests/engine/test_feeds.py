"""What a feed may hold, and what it becomes."""

from types import MappingProxyType

import numpy as np
import pytest
from engine.models import FIXTURES, assert_equal, parse, text_feed

import kinference as ki


def through(declared, given, device):
    model = parse(f"same ({declared} x) => ({declared} y) {{ y = Identity (x) }}")
    return ki.load(model, device).predict({"x": given})["y"]


@pytest.mark.parametrize(
    "declared, given, expected",
    [
        ("int64[n]", np.int32([1, -2]), np.int64([1, -2])),
        ("int64[n]", np.array([1, 2], ">i8"), np.int64([1, 2])),
        ("int64[n]", np.uint64([2**63 - 1]), np.int64([2**63 - 1])),
        ("int64[n]", [True, False], np.int64([1, 0])),
        ("int64[n]", [], np.int64([])),
        ("int64", 7, np.array(7)),
        ("uint8[n]", (0, 255), np.uint8([0, 255])),
        ("bool[n]", [1, 0], np.array([True, False])),
        ("float[n]", np.float64([0.1, np.nan, 1e300]), np.float32([0.1, np.nan, np.inf])),
        (
            "float[n]",
            np.frombuffer(b"\0" + np.float32([1, 2]).tobytes(), np.float32, offset=1),
            np.float32([1, 2]),
        ),
        ("float[n]", np.arange(6, dtype=np.float32)[::-2], np.float32([5, 3, 1])),
        ("float[n, 2]", [[1, 2], [3, 4.5]], np.float32([[1, 2], [3, 4.5]])),
        ("float", np.float64(0.5), np.array(0.5, np.float32)),
        ("float16[n]", [0.1], np.float16([0.1])),
        ("string[n]", ["a", "bé"], np.array(["a", "bé"], object)),
    ],
)
def test_values_are_converted_to_the_declared_type(device, declared, given, expected):
    result = through(declared, given, device)
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "declared, given, message",
    [
        ("int32[n]", [1, 2**31], "cannot hold 2147483648"),
        ("uint8[n]", [-1], "cannot hold -1"),
        ("uint64[n]", [-1], "cannot hold -1"),
        ("int64[n]", np.uint64([2**63]), "cannot hold 9223372036854775808"),
        ("int64[n]", [2**70], "int64"),
        ("bool[n]", [2], "cannot hold 2"),
        ("int64[n]", [1.0], "int64, not float64"),
        ("float[n]", [1j], "float32, not complex128"),
        ("float[n]", ["1.5"], "float32"),
        ("float[n]", [1.0, None], "float32"),
        ("float[n]", {"a": 1}, "float32, not dict"),
        ("string[n]", [1], "strings"),
        ("float[3]", [1, 2], r"size 3 on axis 0.*\[2\]"),
        ("float", [1], "rank 0"),
        ("seq(float[n])", np.ones(2), "sequence, not ndarray"),
    ],
)
def test_values_that_would_change_are_refused(device, declared, given, message):
    with pytest.raises(ki.InputError, match=f"'x'.*{message}"):
        through(declared, given, device)


def test_sequences_are_lists_and_an_empty_optional_is_none(device):
    first, second = through("seq(float[n])", ([1, 2], np.float64([3])), device)
    assert_equal({"first": first, "second": second}, {"first": np.float32([1, 2]), "second": np.float32([3])})
    assert through("optional(float[n])", None, device) is None


@pytest.mark.parametrize("name", ["bert", "smollm2"])
def test_the_form_of_a_feed_changes_no_bit(rng, device, name):
    model = ki.load(FIXTURES / name, device)
    feed = text_feed(model, rng, np.ones((2, 7)), past=3 if name == "smollm2" else 0)
    expected = model.predict(feed)
    for form in (np.ndarray.tolist, lambda x: x.astype(np.int32 if x.dtype == np.int64 else np.float64)):
        assert_equal(model.predict(MappingProxyType({key: form(feed[key]) for key in reversed(feed)})), expected)


@pytest.mark.parametrize("declared", ["n", -1])
def test_axes_that_are_declared_alike_may_differ(device, declared):
    text = f"""outer (float[{declared}, {declared}] x) => (int64[2] shape, float[?, ?] y) {{
        shape = Shape (x)
        t = Transpose (x)
        y = Reshape (t, shape)
    }}"""
    model = ki.load(parse(text), device)
    for shape in [(2, 2), (2, 3), (0, 0), (3, 3)]:
        x = np.arange(shape[0] * shape[1], dtype=np.float32).reshape(shape)
        assert_equal(model.predict({"x": x}), {"shape": np.int64(shape), "y": x.T.reshape(shape)})


def test_a_fed_initializer_wins_for_that_call_only(rng, device):
    w, other, x = (rng.integers(-3, 4, (n, 80)).astype(np.float32) for n in (80, 80, 3))
    proto = parse("product (float[n, 80] x, float[80, 80] w) => (float[n, 80] y) { y = MatMul (x, w) }", w=w)
    model = ki.load(proto, device)
    assert [info.name for info in model.inputs] == ["x"]
    assert_equal(model.predict({"x": x, "w": other}), {"y": x @ other})
    assert_equal(model.predict({"x": x}), {"y": x @ w})
