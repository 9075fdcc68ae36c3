"""Values that a careless kernel or a bare machine instruction would get wrong, through the CPU device."""

import numpy as np
import pytest
from kernels.arrays import assert_same_bits
from kernels.graphs import node, run


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("op, expected", [("Div", 3), ("Mod", 1)])
def test_undefined_quotients_leave_the_others_right(dtype, op, expected):
    feed = {"a": np.array([7, np.iinfo(dtype).min, 7], dtype), "b": np.array([0, -1, 2], dtype)}
    result = run([node(op, "a b", "y")], feed)
    assert (result.dtype, result[2]) == (dtype, expected)


@pytest.mark.parametrize(
    "op, expected",
    [
        ("Add", 2**60 + 4),
        ("Sub", 2**60 - 2),
        ("Mul", 3 * 2**60 + 3),
        ("MatMul", 3 * 2**60 + 3),
        ("Div", (2**60 + 1) // 3),
        ("Max", 2**60 + 1),
    ],
)
def test_int64_is_exact_above_two_to_the_53(op, expected):
    result = run([node(op, "a b", "y")], {"a": np.int64([[2**60 + 1]])}, {"b": np.int64([[3]])})
    assert_same_bits(result, np.int64([[expected]]))


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_nan_in_any_lane_wins_a_reduction(op):
    x = np.ones((38, 37), np.float32)
    np.fill_diagonal(x, np.nan)
    result = run([node(op, "x axes", "y", keepdims=0)], {"x": x}, {"axes": np.int64([1])})
    np.testing.assert_array_equal(result, [np.nan] * 37 + [1])


def test_a_sum_over_an_empty_axis_is_zero():
    result = run([node("ReduceSum", "x axes", "y")], {"x": np.ones((3, 0), np.float32)}, {"axes": np.int64([1])})
    assert_same_bits(result, np.zeros((3, 1), np.float32))
