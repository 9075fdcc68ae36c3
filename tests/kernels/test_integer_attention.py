"""Attention with both products in int16, which takes 96 queries, 112 keys and heads of 48."""

import numpy as np
import pytest
from kernels import oracles
from kernels.arrays import assert_same_bits, assert_within, before_guard, normal, padded_rows, transposed

from kinference import kernels

LOWEST = np.finfo(np.float32).min

# A unit normal value in a block of 512 rounds by up to 2.5e-4, and scores err by a deviation of 7e-5.
BOUND = 6e-4


@pytest.fixture(autouse=True)
def needs_int16(instruction_set):
    if not instruction_set.startswith("avx"):
        pytest.skip("this instruction set keeps attention in float32")


def operands(rng, queries=97, keys=115, size=48, value_size=None, batch=1, heads=1, key_heads=None):
    shapes = [(heads, queries, size), *((key_heads or heads, keys, n) for n in (size, value_size or size))]
    return [before_guard(normal(rng, batch, *shape)) for shape in shapes]


def check(q, k, v, mask=None, **options):
    result = kernels.attention(q, k, v, mask, precision="int16", **options)
    assert_within(result, oracles.attention(q, k, v, mask, **options), BOUND)
    assert (result != kernels.attention(q, k, v, mask, **options)).any(), "it ran in float32"


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("queries, keys", [(96, 112), (131, 113), (97, 512), (101, 513), (530, 530), (99, 1101)])
def test_token_counts_around_tiles_and_blocks(rng, queries, keys, causal):
    check(*operands(rng, queries, keys), causal=causal)


@pytest.mark.parametrize("size, value_size", [(49, 1), (64, 64), (65, 17), (80, 97), (511, 49), (512, 530)])
def test_head_sizes(rng, size, value_size):
    check(*operands(rng, size=size, value_size=value_size))


@pytest.mark.parametrize("layout", [transposed, padded_rows])
def test_layouts(rng, layout):
    check(*map(layout, operands(rng, heads=2)), layout(normal(rng, 2, 97, 115)))


@pytest.mark.parametrize("key_heads", [1, 2])
def test_grouped_heads(rng, key_heads):
    check(*operands(rng, batch=2, heads=4, key_heads=key_heads), normal(rng, 4, 1, 115), causal=True)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("hidden", [-np.inf, LOWEST])
def test_padding_on_either_side(rng, causal, hidden):
    starts, stops = np.array([[1, 49, 499, 0, 0, 77], [600, 600, 600, 1, 513, 590]])[:, :, None, None, None]
    mask = np.where((starts <= np.arange(600)) & (np.arange(600) < stops), 0, hidden).astype(np.float32)
    check(*operands(rng, keys=600, batch=6), before_guard(mask), causal=causal)


def test_a_sliding_window_across_blocks(rng):
    distance = np.arange(700)[:, None] - np.arange(700)
    check(*operands(rng, 700, 700), (distance >= 0) & (distance < 70))


def test_scattered_keys_and_queries_that_see_none(rng):
    mask = rng.random((97, 115)) < 0.3
    mask[:20] = mask[50] = False
    check(*operands(rng), mask)


def test_a_head_that_sees_no_key_gives_zeros(rng):
    check(*operands(rng, batch=2), np.arange(115) < np.reshape([0, 115], (2, 1, 1, 1)))


def test_padding_may_hold_anything(rng):
    (q, k, v), mask = operands(rng), (np.arange(115) >= 5) & (np.arange(115) < 110)
    clean = kernels.attention(q, k, v, mask, precision="int16")
    v[..., ~mask, :] = k[..., ~mask, :] = 1e10
    assert_same_bits(kernels.attention(q, k, v, mask, precision="int16"), clean)


def test_a_large_value_costs_no_accuracy_to_queries_that_do_not_see_it(rng):
    q, k, v = operands(rng)
    v[0, 0, -1] *= 1000
    result = kernels.attention(q, k, v, causal=True, precision="int16")
    assert_within(result[:, :, :-1], oracles.attention(q, k, v, causal=True)[:, :, :-1], BOUND)


def test_a_non_finite_query_spoils_its_row_and_no_other(rng):
    q, k, v = operands(rng)
    clean = kernels.attention(q, k, v, precision="int16")
    spoiled = np.isin(np.arange(97), [3, 96])
    q[0, 0, spoiled, 7] = np.nan, np.inf
    result = kernels.attention(q, k, v, precision="int16")
    assert not np.isfinite(result[:, :, spoiled]).any()
    assert_same_bits(result[:, :, ~spoiled], clean[:, :, ~spoiled])


@pytest.mark.parametrize("magnitude", [1e-30, 1e-25, 1e30])
def test_values_of_any_magnitude(rng, magnitude):
    q, k, v = operands(rng)
    v *= magnitude
    assert_within(kernels.attention(q, k, v, precision="int16"), oracles.attention(q, k, v), BOUND * magnitude)


def test_int8_keeps_attention_in_int16(rng):
    q, k, v = operands(rng, size=128)
    assert_same_bits(kernels.attention(q, k, v, precision="int8"), kernels.attention(q, k, v, precision="int16"))
