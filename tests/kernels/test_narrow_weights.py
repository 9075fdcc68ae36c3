"""Weights that 16 bits hold exactly are stored in them, and give the bits that float32 storage gives."""

import numpy as np
import pytest
from kernels.arrays import assert_same_bits, before_guard, normal
from kernels.graphs import kernels_of, load, node

NEEDS_32_BITS = np.float32(1 + 2.0**-20)
TIED = [node("Gather", "table ids", "x"), node("MatMul", "x head", "z"), node("Concat", "x z", "y", axis=-1)]


@pytest.fixture(params=["bfloat16", "float16"])
def format(request):
    return request.param


def narrowed(format, x):
    if format == "float16":
        return x.astype(np.float16).astype(np.float32)
    return (x.view(np.uint32) & 0xFFFF0000).view(np.float32)


def every_value(format):
    """All but the NaNs, with zeros in their place."""
    bits = np.arange(1 << 16, dtype=np.uint32)
    values = bits.astype(np.uint16).view(np.float16) if format == "float16" else (bits << 16).view(np.float32)
    return np.where(np.isnan(values), 0, values).astype(np.float32).reshape(256, 256)


def load_product(w, format, stored_transposed=0):
    gemm = node("Gemm", "x w", "y", transB=stored_transposed)
    model = load([gemm], {"x": w}, {"w": w.T if stored_transposed else w})
    assert kernels_of(model, "Linear") == [f"packed gemm, {format}"]
    return lambda x: model.predict({"x": x})["y"]


def check(rng, w, format, row_counts, stored_transposed=0):
    narrow = load_product(w, format, stored_transposed)
    wide = load_product(np.hstack([w, np.full((len(w), 1), NEEDS_32_BITS)]), "float32")
    for rows in row_counts:
        x = before_guard(normal(rng, rows, len(w)))
        assert_same_bits(narrow(x), wide(x)[:, :-1], f"{rows} rows")


@pytest.mark.parametrize("stored_transposed", [0, 1])
@pytest.mark.parametrize("depth, columns", [(1, 50), (17, 1), (65, 97), (513, 17), (1030, 9)])
def test_few_and_many_rows(rng, format, depth, columns, stored_transposed):
    w = narrowed(format, normal(rng, depth, columns))
    check(rng, w, format, [1, 7, 95, 96, 131], stored_transposed)


@pytest.mark.parametrize("stored_transposed", [0, 1])
def test_a_very_wide_matrix(rng, format, stored_transposed):
    check(rng, narrowed(format, normal(rng, 19, 9001)), format, [2], stored_transposed)


def test_subnormals_and_infinities(rng, format):
    w = narrowed(format, normal(rng, 70, 70) * np.float32(2.0**-15 if format == "float16" else 2.0**-126))
    w[3, 5], w[69, 69], w[0, 0] = np.inf, -np.inf, -0.0
    check(rng, w, format, [1, 97])


@pytest.mark.parametrize("stored_transposed", [0, 1])
@pytest.mark.parametrize("last", [NEEDS_32_BITS, 65536 + 64, 2.0**-25 + 2.0**-35, 2.0**-149])
def test_a_tensor_that_stops_being_exact_in_its_last_element(rng, format, last, stored_transposed):
    w = narrowed(format, normal(rng, 521, 259))
    w[-1, -1] = last
    x = np.zeros((1, 521), np.float32)
    x[0, -1] = 1
    result = load_product(w, "float32", stored_transposed)(x)[0]
    normal_weights = np.abs(w[-1]) >= 2.0**-126  # only some CPUs flush the others
    assert_same_bits(result[normal_weights], w[-1, normal_weights])


@pytest.mark.parametrize("other", ["bfloat16", "float16"])
def test_siblings_are_narrow_only_if_one_format_holds_them_all(rng, format, other):
    parts = {"a": narrowed(format, normal(rng, 70, 77)), "b": narrowed(other, normal(rng, 70, 61))}
    for name, each in zip(parts, (format, other)):
        parts[name][0, 0] = 2.0**20 if each == "bfloat16" else 1 + 2.0**-10
    nodes = [node("MatMul", "x a", "p"), node("MatMul", "x b", "q"), node("Concat", "p q", "y", axis=1)]
    feed = {"x": np.eye(70, dtype=np.float32)}
    model = load(nodes, feed, parts)
    assert kernels_of(model, "Linear") == [f"packed gemm, {format if format == other else 'float32'}"]
    np.testing.assert_array_equal(model.predict(feed)["y"], np.hstack(list(parts.values())))


def test_a_table_gives_back_every_value(format):
    table, ids = every_value(format), np.arange(-256, 0).reshape(2, -1)
    model = load([node("Gather", "table ids", "y")], {"ids": ids}, {"table": table})
    assert kernels_of(model, "Gather") == [f"gather, {format}"]
    for chosen in (ids, ids[:, :0], ids[:1, :1]):
        assert_same_bits(model.predict({"ids": chosen})["y"], table[chosen])


@pytest.mark.parametrize("payload", [0x7FC00000, 0xFFC00001, 0x7F800001, 0x7FA00000])
def test_a_table_keeps_the_bits_of_a_nan(rng, format, payload):
    table, ids = narrowed(format, normal(rng, 131, 41)), np.array(130)
    table.view(np.uint32)[-1, -1] = payload
    model = load([node("Gather", "table ids", "y")], {"ids": ids}, {"table": table})
    assert_same_bits(model.predict({"ids": ids})["y"], table[ids])


@pytest.mark.parametrize("entries, width", [(131, 41), (49, 530)])
def test_a_tied_table_is_read_from_narrow_panels(rng, format, entries, width):
    table, ids = narrowed(format, normal(rng, entries, width)), np.arange(entries)
    model = load(TIED, {"ids": ids}, {"table": table, "head": table.T})
    assert kernels_of(model, "Linear") == [f"packed gemm, {format}"]
    assert kernels_of(model, "Gather") == ["gather from panels"]
    assert_same_bits(model.predict({"ids": ids})["y"][:, :width], table)


def test_a_table_that_only_rounds_to_the_head_is_not_tied(rng, format):
    head, ids = narrowed(format, normal(rng, 41, 131)), np.arange(131)
    table = head.T.copy()
    table.view(np.uint32)[-1, -1] += 1
    model = load(TIED, {"ids": ids}, {"table": table, "head": head})
    assert_same_bits(model.predict({"ids": ids})["y"][:, :41], table)
