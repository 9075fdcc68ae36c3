"""Products in int16 and int8."""

import numpy as np
import pytest
from kernels import oracles
from kernels.arrays import (
    LAYOUTS,
    after_guard,
    assert_same_bits,
    assert_within,
    before_guard,
    normal,
    padded_rows,
    rows_backwards,
    transposed,
)
from kernels.graphs import kernels_of, load, node

from kinference import kernels

PRODUCT = [node("MatMul", "x w", "y")]

# Errors as a share of the norms of row and column, if every rounding goes the same way. An int16 block moves by
# at most sqrt(512) / 2 in a norm of 46300, and an int8 block by 1 / 254 of a peak of a few deviations.
WORST = {"int16": 5e-4, "int8": 3e-2}


def load_integers(format, nodes, feed, constants):
    model = load(nodes, feed, constants, precision=format)
    assert kernels_of(model, "Linear") == [f"packed gemm, {format}"]
    return model


def norms(a, b):
    a, b = oracles.wide(a), oracles.wide(b)
    return np.linalg.norm(a, axis=-1, keepdims=True) * np.linalg.norm(b, axis=-2, keepdims=True)


def product(format, a, b):
    """a @ b for normal operands, and about seven deviations of its error."""
    share = 7e-5 if format == "int16" else 0.07 / a.shape[-1] ** 0.5
    return oracles.wide(a) @ oracles.wide(b), share * norms(a, b)


def check_matmul(format, a, b):
    result = kernels.matmul(a, b, format)
    exact, bound = product(format, a, b)
    case = f"{a.shape} by {a.strides} times {b.shape} by {b.strides}"
    assert_within(result, exact, bound, case)
    assert (np.abs(result - exact) > bound / 20).any(), f"{case} did not run in {format}"


@pytest.mark.parametrize(
    "depth, columns", [(128, 192), (191, 193), (257, 207), (511, 209), (513, 239), (1027, 241), (2051, 200)]
)
def test_sizes_around_tiles_and_blocks(rng, format, depth, columns):
    w = normal(rng, depth, columns)
    model = load_integers(format, PRODUCT, {"x": w.T}, {"w": w})
    for rows in [0, 1, 3, 5, 9, 14, *[131] * (depth < 200)]:
        x = before_guard(normal(rng, rows, depth))
        assert_within(model.predict({"x": x})["y"], *product(format, x, w), f"{rows} rows")


@pytest.mark.parametrize("precision", ["int16", "int8"])
@pytest.mark.parametrize("depth, columns", [(47, 400), (49, 337), (129, 200), (300, 63), (300, 65)])
def test_a_precision_is_a_floor_whatever_format_the_shape_gets(rng, precision, depth, columns):
    x, w = before_guard(normal(rng, 7, depth)), normal(rng, depth, columns)
    model = load(PRODUCT, {"x": x}, {"w": w}, precision=precision)
    assert_within(model.predict({"x": x})["y"], *product("int16", x, w))


def test_the_layout_of_neither_operand_changes_a_bit(rng, format):
    x, w = normal(rng, 2, 3, 531), normal(rng, 531, 197)
    model = load_integers(format, PRODUCT, {"x": x}, {"w": w})
    expected = model.predict({"x": x})["y"]
    for layout in LAYOUTS:
        assert_same_bits(model.predict({"x": layout(x)})["y"], expected, layout.__name__)
    gemm = load_integers(format, [node("Gemm", "x w", "y", transB=1)], {"x": x[0]}, {"w": w.T})
    assert_same_bits(gemm.predict({"x": x[0]})["y"], expected[0])


def test_siblings_keep_their_own_columns(rng, format):
    x, parts = normal(rng, 5, 531), [normal(rng, 531, columns) for columns in (77, 113, 19)]
    nodes = [node("MatMul", f"x w{i}", f"y{i}") for i in range(3)] + [node("Concat", "y2 y0 y1", "y", axis=1)]
    model = load_integers(format, nodes, {"x": x}, {f"w{i}": w for i, w in enumerate(parts)})
    assert_within(model.predict({"x": x})["y"], *product(format, x, np.hstack([parts[2], parts[0], parts[1]])))


@pytest.mark.parametrize("depth", [250, 2100])
def test_bias_and_epilogue_apply_once_to_the_finished_sum(rng, format, depth):
    feed = {"x": normal(rng, 9, depth), "other": before_guard(30 * normal(rng, 9, 197))}
    constants = {"w": normal(rng, depth, 197), "bias": 30 * normal(rng, 197)}
    nodes = [node("Gemm", "x w bias", "affine"), node("Relu", "affine", "z"), node("Add", "z other", "y")]
    model = load_integers(format, nodes, feed, constants)
    assert len(model.plan()) == 1
    exact, bound = product(format, feed["x"], constants["w"])
    assert_within(model.predict(feed)["y"], np.maximum(exact + constants["bias"], 0) + feed["other"], bound)


def test_a_matrix_wider_than_is_packed_at_once(rng, format):
    x, w = normal(rng, 2, 128), normal(rng, 128, 4096 + 53)
    assert_within(
        load_integers(format, PRODUCT, {"x": x}, {"w": w}).predict({"x": x})["y"], *product(format, x, w)
    )


def hard_vectors(rng, depth):
    """Times themselves and their negatives, these give the largest sums that blocks can."""
    signs = np.sign(normal(rng, depth))
    flat = [np.arange(depth) < count for count in (1, 2, 3, 64, 362, 500, depth - 1, depth)]
    vectors = [*flat, np.arange(depth) == depth - 1, np.zeros(depth), signs, normal(rng, depth)]
    vectors += [np.arange(depth) / depth, 1 + 0.01 * signs, np.where(flat[0], 1, 1e-3)]
    return np.float32([*vectors, *-np.float32(vectors)])


@pytest.mark.parametrize("depth", [512, 1023])
@pytest.mark.parametrize("left, right", [(1, 1), (1e17, 1e17), (3e38, 1e-30), (1e-30, 3e38), (1e-13, 1e-13)])
def test_sums_never_overflow(rng, format, depth, left, right):
    vectors = hard_vectors(rng, depth)
    vectors /= np.abs(vectors).max(axis=1, keepdims=True).clip(1)
    x, w = vectors * np.float32(left), np.resize(vectors, (192, depth)).T * np.float32(right)
    result = load_integers(format, PRODUCT, {"x": x}, {"w": w}).predict({"x": x})["y"]
    assert_within(result, oracles.wide(x) @ oracles.wide(w), WORST[format] * norms(x, w))


def test_rows_of_every_magnitude(rng, format):
    x = normal(rng, 62, 250) * np.float32(10.0 ** np.arange(-28, 34))[:, None]
    w = normal(rng, 250, 192)
    assert_within(
        load_integers(format, PRODUCT, {"x": x}, {"w": w}).predict({"x": x})["y"], *product(format, x, w)
    )


def test_subnormal_rows_count_as_zeros(rng, format):
    x, w = normal(rng, 3, 250) * np.float32([[1e-38], [1e-41], [1e-45]]), normal(rng, 250, 192)
    result = load_integers(format, PRODUCT, {"x": x}, {"w": w}).predict({"x": x})["y"]
    np.testing.assert_array_equal(result, 0)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_non_finite_element_spoils_its_row_and_no_other(rng, format, value):
    x, w = normal(rng, 11, 531), normal(rng, 531, 197)
    model = load_integers(format, PRODUCT, {"x": x}, {"w": w})
    clean = model.predict({"x": x})["y"]
    spoiled = np.arange(11) % 2 == 0
    x[spoiled, [0, 17, 63, 319, 320, 530]] = value
    result = model.predict({"x": x})["y"]
    assert not np.isfinite(result[spoiled]).any()
    assert_same_bits(result[~spoiled], clean[~spoiled])


def test_a_non_finite_weight_spoils_its_column_and_no_other(rng, format):
    x, w = normal(rng, 3, 531), normal(rng, 531, 197)
    exact, bound = product(format, x, w)
    spoiled = np.isin(np.arange(197), [0, 50, 196])
    w[[530, 0, 300], spoiled] = np.nan, np.inf, -np.inf
    result = load_integers(format, PRODUCT, {"x": x}, {"w": w}).predict({"x": x})["y"]
    assert not np.isfinite(result[:, spoiled]).any()
    assert_within(result[:, ~spoiled], exact[:, ~spoiled], bound[:, ~spoiled])


@pytest.mark.parametrize("layout", [before_guard, after_guard, transposed, rows_backwards, padded_rows])
def test_matmul_quantizes_both_operands(rng, format, layout):
    for rows, depth, columns in [(113, 191, 197), (112, 531, 193)]:
        check_matmul(format, layout(normal(rng, rows, depth)), layout(normal(rng, depth, columns)))


@pytest.mark.parametrize("left, right", [((2, 113), (2,)), ((113,), (2,)), ((3, 38), ())])
def test_matmul_of_batches(rng, format, left, right):
    check_matmul(format, before_guard(normal(rng, *left, 191)), before_guard(normal(rng, *right, 191, 197)))


def test_matmul_of_operands_that_repeat_along_an_axis(rng, format):
    for left, right in [((1, 191), (191, 1)), ((113, 191), (1, 197))]:
        a, b = before_guard(normal(rng, *left)), before_guard(normal(rng, *right))
        a, b = np.broadcast_to(a, (113, 191)), np.broadcast_to(b, (191, 197))
        assert_within(kernels.matmul(a, b, format), oracles.product(a, b)[0], WORST[format] * norms(a, b))


def test_an_embedding_is_read_from_its_tied_head(rng, format):
    table, ids = normal(rng, 197, 531), np.array([0, 47, 48, 196, -1])
    nodes = [node("Gather", "table ids", "x"), node("MatMul", "x head", "z"), node("Concat", "x z", "y", axis=-1)]
    model = load_integers(format, nodes, {"ids": ids}, {"table": table, "head": table.T})
    assert kernels_of(model, "Gather") == ["gather from panels"]
    rows, logits = np.hsplit(model.predict({"ids": ids})["y"], [531])
    assert_within(rows, table[ids], {"int16": 3e-4, "int8": 4e-2}[format])
    assert_within(logits, oracles.product(rows, table.T)[0], WORST[format] * norms(rows, table.T))
