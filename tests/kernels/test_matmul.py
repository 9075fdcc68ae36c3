import itertools

import numpy as np
import pytest
from kernels import oracles
from kernels.arrays import LAYOUTS, any_layout, assert_same_bits, assert_within, before_guard, normal, transposed

import kinference as ki
from kinference import kernels

# Around the tiles of 4 x 8, 6 x 16 and 8 x 48 and their multiples, and around one and two blocks of depth.
ROWS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 17, 33]
COLUMNS = [1, 3, 4, 7, 8, 9, 15, 16, 17, 32, 33, 47, 48, 49, 97]
DEPTHS = [1, 2, 3, 15, 16, 17, 64, 65, 511, 512, 513, 1025]


def check(a, b):
    case = f"{a.shape} by {a.strides} times {b.shape} by {b.strides}"
    assert_within(kernels.matmul(a, b), *oracles.product(a, b), case)


@pytest.mark.parametrize("layout", [before_guard, transposed])
def test_every_edge_of_a_tile(rng, layout):
    for rows, columns in itertools.product(ROWS, COLUMNS):
        check(before_guard(normal(rng, rows, 19)), layout(normal(rng, 19, columns)))


@pytest.mark.parametrize("layout", [before_guard, transposed])
def test_every_edge_of_a_block(rng, layout):
    for depth, (rows, columns) in itertools.product(DEPTHS, [(1, 1), (1, 50), (3, 17), (9, 1), (35, 49)]):
        check(before_guard(normal(rng, rows, depth)), layout(normal(rng, depth, columns)))


@pytest.mark.parametrize(
    "rows, depth, columns", [(333, 517, 201), (1100, 70, 100), (1, 600, 3001), (7, 3072, 100), (40, 33, 2100)]
)
def test_products_of_many_tasks(rng, rows, depth, columns):
    a, b = before_guard(normal(rng, rows, depth)), normal(rng, depth, columns)
    check(a, before_guard(b))
    check(a, transposed(b))


@pytest.mark.parametrize("depth, columns", [(19, 450), (530, 17)])
def test_so_many_rows_that_the_right_operand_is_packed_first(rng, depth, columns):
    a, b = before_guard(normal(rng, 515, depth)), normal(rng, depth, columns)
    check(a, before_guard(b))
    check(a, transposed(b))


@pytest.mark.parametrize("rows", [1, 9, 16, 17])
def test_a_wide_right_operand_is_read_in_place_up_to_its_last_column(rng, rows):
    for depth, columns in [(1, 1537), (63, 1552), (65, 1585), (129, 529)]:
        check(before_guard(normal(rng, rows, depth)), before_guard(normal(rng, depth, columns)))


@pytest.mark.parametrize("rows", [1, 3, 37])
def test_every_pair_of_layouts(rng, rows):
    for left, right in itertools.product(LAYOUTS, LAYOUTS):
        check(left(normal(rng, rows, 21)), right(normal(rng, 21, 53)))


@pytest.mark.parametrize(
    "left, right",
    [
        ((5,), (5,)),
        ((5,), (5, 9)),
        ((9, 5), (5,)),
        ((5,), (2, 3, 5, 9)),
        ((2, 3, 9, 5), (5,)),
        ((2, 3, 9, 5), (5, 17)),
        ((9, 5), (2, 3, 5, 17)),
        ((2, 1, 9, 5), (3, 5, 17)),
        ((2, 3, 1, 5), (2, 1, 5, 17)),
        ((1, 1, 1), (4, 1, 1)),
        ((2, 1, 3, 1, 7, 5), (2, 1, 2, 5, 3)),
    ],
)
def test_vectors_and_batches_broadcast(rng, left, right):
    for _ in range(12):
        check(any_layout(rng, normal(rng, *left)), any_layout(rng, normal(rng, *right)))


def test_operands_that_repeat_along_an_axis(rng):
    for left, right in itertools.product([(1, 20), (11, 1), (1, 1)], [(1, 50), (20, 1), (1, 1)]):
        a, b = before_guard(normal(rng, *left)), before_guard(normal(rng, *right))
        check(np.broadcast_to(a, (2, 11, 20)), np.broadcast_to(b, (2, 20, 50)))


@pytest.mark.parametrize(
    "left, right, shape",
    [
        ((0, 2, 3), (1, 3, 4), (0, 2, 4)),
        ((0, 3), (3, 4), (0, 4)),
        ((2, 3), (3, 0), (2, 0)),
        ((40, 0), (0, 50), (40, 50)),
        ((3, 2, 0), (3, 0, 4), (3, 2, 4)),
        ((0,), (0,), ()),
    ],
)
def test_empty_operands(left, right, shape):
    a, b = np.ones(left, np.float32), np.ones(right, np.float32)
    assert_same_bits(kernels.matmul(a, b), np.zeros(shape, np.float32))
    assert_same_bits(kernels.matmul(a, b, out=np.full(shape, np.nan, np.float32)), np.zeros(shape, np.float32))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_out_is_overwritten_and_returned(rng, layout):
    for rows, depth, columns in [(1, 9, 5), (7, 513, 17), (33, 20, 49)]:
        a, b = normal(rng, rows, depth), normal(rng, depth, columns)
        out = layout(np.full((rows, columns), np.nan, np.float32))
        assert kernels.matmul(a, b, out=out) is out
        assert_same_bits(out, kernels.matmul(a, b))


def test_out_may_be_an_operand(rng):
    for position in range(2):
        operands = [normal(rng, 70, 70), normal(rng, 70, 70)]
        expected = kernels.matmul(*operands)
        assert_same_bits(kernels.matmul(*operands, out=operands[position]), expected)


@pytest.mark.parametrize("rows", [1, 3, 20])
@pytest.mark.parametrize("layout", [before_guard, transposed])
def test_a_non_finite_element_reaches_only_its_row_or_column(rng, rows, layout):
    for value in (np.nan, np.inf):
        a, b = normal(rng, rows + 1, 37), normal(rng, 37, 53)
        a[-1, 0] = b[-1, 5] = value
        check(a, layout(b))


def test_other_real_types_are_converted():
    assert_same_bits(kernels.matmul([[1, 2]], np.array([[3.0], [4.0]], ">f4")), np.float32([[11]]))


@pytest.mark.parametrize(
    "a, b, out, message",
    [
        (np.ones((2, 3)), np.ones((4, 5)), None, r"\[2, 3\] and \[4, 5\]"),
        (np.ones((2, 2, 3)), np.ones((3, 3, 5)), None, r"\[2, 2, 3\] and \[3, 3, 5\]"),
        (1.0, np.ones(1), None, r"\[\] and \[1\]"),
        (np.ones(2, complex), np.ones(2), None, "a must be an array of real numbers"),
        (np.ones((2, 3)), np.ones((3, 5)), np.ones((5, 2), np.float32), r"\[5, 2\]"),
        (np.ones((2, 3)), np.ones((3, 5)), np.ones((2, 5)), "writable float32"),
        (np.ones((2, 3)), np.ones((3, 5)), np.broadcast_to(np.float32(0), (2, 5)), "writable float32"),
    ],
)
def test_misfits_are_named(a, b, out, message):
    with pytest.raises(ki.InputError, match=message):
        kernels.matmul(a, b, out=out)
