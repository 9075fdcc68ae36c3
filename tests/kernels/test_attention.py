import itertools

import numpy as np
import pytest
from kernels import oracles
from kernels.arrays import LAYOUTS, assert_same_bits, assert_within, before_guard, normal

import kinference as ki
from kinference import kernels
from kinference.cpu.attention import Attention
from kinference.ops.fused import merge_heads

LOWEST = np.finfo(np.float32).min

# Results are means of unit normal values, weighted by scores that each err by a few roundings.
BOUND = 4e-6


def operands(rng, queries, keys, size=16, value_size=None, batch=2, heads=2, key_heads=None):
    shapes = [(heads, queries, size), *((key_heads or heads, keys, n) for n in (size, value_size or size))]
    return [before_guard(normal(rng, batch, *shape)) for shape in shapes]


def check(q, k, v, mask=None, **options):
    case = f"{[x.shape for x in (q, k, v, mask) if x is not None]} {options}"
    exact = oracles.attention(q, k, v, mask, **options)
    assert_within(kernels.attention(q, k, v, mask, **options), exact, BOUND, case)


def native(**options):
    """The kernel with the options that only models set, and without a fallback."""
    defaults = {"scale": 0.25, "causal": "no", "masked_rows": "zero", "split": (0, 0, 0), "groups": 1}
    return Attention(None, "float32", 0, **{**defaults, "merge": False, **options})


@pytest.mark.parametrize("causal", [False, True])
def test_token_counts_around_tiles_and_blocks(rng, causal):
    for queries, keys in itertools.product([1, 2, 3, 4, 6, 7, 8, 9, 17, 50], [1, 7, 8, 16, 17, 48, 49, 512, 513]):
        check(*operands(rng, queries, keys, batch=1), causal=causal)


@pytest.mark.parametrize("queries", [1, 3, 19])
def test_head_sizes(rng, queries):
    for size, value_size in [(1, 1), (3, 5), (8, 8), (17, 15), (64, 64), (48, 49), (80, 97), (530, 513)]:
        check(*operands(rng, queries, 21, size, value_size))


def test_a_long_sequence(rng):
    check(*operands(rng, 300, 1100, batch=1, heads=1), causal=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(rng, layout):
    for queries in (1, 5, 20):
        check(*map(layout, operands(rng, queries, 23)), layout(normal(rng, 2, 2, queries, 23)))


@pytest.mark.parametrize("key_heads", [1, 2, 3, 6])
def test_grouped_heads(rng, key_heads):
    for queries in (1, 11):
        check(*operands(rng, queries, 20, heads=6, key_heads=key_heads), normal(rng, 6, 1, 20), causal=True)


def test_operands_broadcast_over_the_batch(rng):
    for batches in itertools.product([1, 3], repeat=4):
        shapes = [(2, 5, 8), (2, 9, 8), (2, 9, 4), (1, 5, 9)]
        check(*(normal(rng, batch, *shape) for batch, shape in zip(batches, shapes)))


@pytest.mark.parametrize("causal", [False, True])
def test_a_bias_of_any_broadcast_shape(rng, causal):
    for queries in (1, 10):
        for shape in [*itertools.product([1, 2], [1, 3], [1, queries], [1, 21]), (queries, 21), (21,), ()]:
            check(*operands(rng, queries, 21, heads=3), before_guard(normal(rng, *shape)), causal=causal)


@pytest.mark.parametrize("hidden", [None, -np.inf, LOWEST, -1e30], ids=["bool", "inf", "lowest", "1e30"])
@pytest.mark.parametrize("causal", [False, True])
def test_masks_that_let_tiles_be_skipped(rng, hidden, causal):
    for queries, keys in [(1, 150), (2, 150), (7, 150), (41, 41), (20, 600)]:
        positions = np.arange(keys)
        starts, stops = np.sort(rng.integers(keys + 1, size=(2, 2, 1, queries, 1)), axis=0)
        for visible in [
            positions < stops[:, :, :1],
            positions >= starts[:, :, :1],
            (starts <= positions) & (positions < stops),
            (positions < starts) | (stops <= positions),
            np.abs(positions - np.linspace(0, keys, queries)[:, None]) < 5,
            rng.random((2, 2, queries, keys)) < 0.03,
        ]:
            mask = visible if hidden is None else np.where(visible, 0, hidden).astype(np.float32)
            check(*operands(rng, queries, keys), before_guard(mask), causal=causal)


@pytest.mark.parametrize("queries", [1, 12])
def test_a_moderate_mask_is_added_not_selected(rng, queries):
    q, k, v = operands(rng, queries, 60, size=1)
    q[...], k[..., -1, :] = 1, 10100
    mask = np.float32([0] * 59 + [-10000])
    assert_within(kernels.attention(q, k, v, mask), np.repeat(oracles.wide(v[:, :, -1:]), queries, 2), BOUND)


@pytest.mark.parametrize("queries", [1, 12])
@pytest.mark.parametrize("masked_rows, filler", [("zero", 0), ("nan_to_zero", 0), ("nan", np.nan)])
def test_a_row_that_is_masked_everywhere(rng, queries, masked_rows, filler):
    q, k, v = operands(rng, queries, 20, batch=3)
    mask = np.zeros((3, 1, queries, 20), np.float32)
    mask[0, :, -1], mask[1, :, -1] = -np.inf, LOWEST
    exact = oracles.attention(q, k, v)
    exact[0, :, -1], exact[1, :, -1] = filler, oracles.wide(v[1]).mean(axis=1)
    assert_within(native(masked_rows=masked_rows)(q, k, v, mask), exact, BOUND)


@pytest.mark.parametrize("queries", [2, 12])
@pytest.mark.parametrize("masked_rows, filler", [("zero", np.nan), ("nan_to_zero", 0), ("nan", np.nan)])
def test_nan_in_a_query_or_mask_reaches_only_its_row(rng, queries, masked_rows, filler):
    q, k, v = operands(rng, queries, 20)
    mask = np.zeros((2, 2, queries, 20), np.float32)
    exact = oracles.attention(q, k, v)
    q[0, 1, 0, 3] = mask[1, 0, 1, 19] = np.nan
    exact[0, 1, 0] = exact[1, 0, 1] = filler
    assert_within(native(masked_rows=masked_rows)(q, k, v, mask), exact, BOUND)


@pytest.mark.parametrize("scale", [0.0, -0.25, 0.1])
def test_a_given_scale(rng, scale):
    check(*operands(rng, 9, 30), scale=scale, causal=True)


def test_huge_scores_pick_one_key(rng):
    check(*operands(rng, 9, 30), scale=1e12)


@pytest.mark.parametrize("queries, keys", [(1, 9), (9, 9), (9, 60), (60, 9)])
def test_causal_from_the_start(rng, queries, keys):
    q, k, v = operands(rng, queries, keys)
    exact = oracles.attention(q, k, v, np.tri(queries, keys, dtype=bool))
    assert_within(native(causal="start")(q, k, v), exact, BOUND)


@pytest.mark.parametrize("queries", [1, 13])
def test_heads_are_read_and_written_through_strides(rng, queries):
    q, k, v = operands(rng, queries, queries, heads=4, key_heads=2)
    packed = before_guard(np.concatenate([merge_heads(x) for x in (q, k, v)], axis=-1))
    result = native(split=(4, 2, 2), groups=2, merge=True)(*np.split(packed, [64, 96], axis=-1))
    assert_within(result, merge_heads(oracles.attention(q, k, v)), BOUND)


def test_leading_axes_may_be_left_out(rng):
    q, k, v = operands(rng, 5, 7)
    whole = kernels.attention(q, k, v)
    assert_same_bits(kernels.attention(q[0], k[0], v[0]), whole[0])
    assert_same_bits(kernels.attention(q[0, 0], k[0, 0], v[0, 0]), whole[0, 0])


@pytest.mark.parametrize("batch, queries, keys", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_operands(rng, batch, queries, keys):
    result = kernels.attention(*operands(rng, queries, keys, batch=batch))
    assert_same_bits(result, np.zeros((batch, 2, queries, 16), np.float32))


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 8), (4, 7), (4, 8)],
        [(3, 8), (4, 8), (5, 8)],
        [(3, 8), (4, 8), (4, 8), (3, 5)],
        [(3, 8), (4, 8), (4, 8), (2, 3, 4)],
        [(5, 3, 8), (2, 4, 8), (2, 4, 8)],
        [(8,), (4, 8), (4, 8)],
    ],
)
def test_misfits_are_named(shapes):
    with pytest.raises(ki.InputError, match=r"shapes|rank"):
        kernels.attention(*map(np.ones, shapes))


def test_a_scale_that_is_no_number_is_named():
    with pytest.raises(ki.InputError, match="scale"):
        kernels.attention(*np.ones((3, 2, 2)), scale="large")
