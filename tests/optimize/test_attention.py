"""Attention that exporters spell out."""

import numpy as np
import pytest
from optimize.building import Builder
from optimize.checking import Checked, cases, checked

LOWEST = float(np.finfo(np.float32).min)
SWAP = [0, 2, 1, 3]


def operands(g, *leading):
    return g.input(*leading, "n", 4), g.input(*leading, 4, "m"), g.input(*leading, "m", 6)


def attention(g, masked=lambda scores: scores, leading=("b", 2), axis=-1, after=lambda weights: weights):
    q, k, v = operands(g, *leading)
    return after(masked(q @ k).Softmax(axis=axis)) @ v


def visible(g):
    return g.input("n", "m", dtype=bool)


def without_nan(weights, fill=0.0):
    return weights.IsNaN().Where(fill, weights)


@cases({
    "bare": (attention, "Attention"),
    "rank 2": (lambda g: attention(g, leading=()), "Attention"),
    "rank 3": (lambda g: attention(g, lambda s: s + g.input("b", 1, "m"), ["b"], 2), "Attention(mask)"),
    "scaled": (lambda g: attention(g, lambda s: -0.7 * s / 3.0), "Attention"),
    "two masks": (lambda g: attention(g, lambda s: g.input("m") + s * 0.5 + g.input("n", "m")), "Attention(mask)"),
    "a scalar mask": (lambda g: attention(g, lambda s: s + 2.0), "Attention(mask)"),
    "selected": (lambda g: attention(g, lambda s: visible(g).Where(s, LOWEST)), "Attention(mask)"),
    "hidden": (lambda g: attention(g, lambda s: visible(g).Where(-np.inf, s)), "Attention(mask)"),
    "selected and added": (
        lambda g: attention(g, lambda s: visible(g).Where(s, LOWEST) + g.input("m")), "Attention(mask)"
    ),
    "guarded": (lambda g: attention(g, after=without_nan), "Attention"),
    "a mask that adds a batch": (
        lambda g: attention(g, lambda s: s + g.input(3, 2, 1, "m"), (1, 1)), "Attention(mask)"
    ),
    "a mask that adds queries": (
        lambda g: (g.input(1, 4) @ g.input(4, 3) + g.input(5, 3)).Softmax() @ g.input(3, 2), "Attention(mask)"
    ),
    "a mask that adds keys": (
        lambda g: (g.input(5, 4) @ g.input(4, 1) + g.input(5, 3)).Softmax() @ g.input(3, 2), "Attention(mask)"
    ),
    "keys shared by broadcasting": (
        lambda g: (g.input(2, 3, 5, 4) @ g.input(1, 1, 4, 6)).Softmax() @ g.input(2, 1, 6, 4), "Attention"
    ),
    "values that add heads": (
        lambda g: (g.input(1, 1, 5, 4) @ g.input(1, 1, 4, 6)).Softmax() @ g.input(2, 3, 6, 4), "Attention"
    ),
})  # fmt: skip
def test_core_fuses(build, expected):
    result = checked(build)
    assert expected in result.steps and not {"MatMul", "Softmax"} & {*result.ops}
    result.run(n=1, m=1)
    result.run(n=0)
    result.run(m=0)


def with_reader(g, read):
    q, k, v = operands(g, "b", 2)
    scores = q @ k
    weights = scores.Softmax()
    guarded = without_nan(weights)
    return [guarded @ v, {"scores": scores, "weights": weights, "guarded": guarded}[read]]


LOOKALIKES = {
    "another axis": lambda g: attention(g, axis=2),
    "rank 5": lambda g: attention(g, leading=(2, 1, 2)),
    "a mask that adds an axis": lambda g: attention(g, lambda s: s + g.input(2, 1, "m"), ()),
    "a scale after the mask": lambda g: attention(g, lambda s: (s + g.input("m")) * 0.5),
    "a scale for each key": lambda g: attention(g, lambda s: s * g.input("m")),
    "a scale of 0": lambda g: attention(g, lambda s: s * 0.0),
    "a division by the scores": lambda g: attention(g, lambda s: 0.01 / s),
    "a mild fill": lambda g: attention(g, lambda s: visible(g).Where(s, -2.0)),
    "another stand-in for NaN": lambda g: attention(g, after=lambda weights: without_nan(weights, 1.0)),
    "values of lower rank": lambda g: (g.input(2, 5, 4) @ g.input(2, 4, 3)).Softmax() @ g.input(3, 4),
    "read scores": lambda g: with_reader(g, "scores"),
    "read weights": lambda g: with_reader(g, "weights"),
    "read guarded weights": lambda g: with_reader(g, "guarded"),
}


@pytest.mark.parametrize("build", LOOKALIKES.values(), ids=LOOKALIKES)
def test_lookalike_does_not_fuse(build):
    assert "Attention" not in checked(build).ops


@pytest.mark.parametrize(("axis", "fuses"), [(1, False), (3, True)])
def test_old_softmax_flattens_from_its_axis(axis, fuses):
    assert ("Attention" in checked(lambda g: attention(g, axis=axis), opset=11).ops) == fuses


def test_float64_does_not_fuse():
    assert "Attention" not in checked(attention, dtype=np.float64).ops


def split(g, tokens, heads):
    return g.input("b", tokens, heads * 4).Reshape([0, 0, heads, 4]).Transpose(perm=SWAP)


def repeated(x, heads, groups, axis=2):
    shape = [1, heads, groups, 1, 1] if axis == 2 else [1, groups, heads, 1, 1]
    return x.Unsqueeze([axis]).Expand(shape).Reshape([0, heads * groups, -1, 4])


def by_head(q, k, v):
    return ((q * 0.7) @ (k.Transpose(perm=[0, 1, 3, 2]) * 0.7)).Softmax() @ v


def merged(y):
    return y.Transpose(perm=SWAP).Reshape([0, 0, -1])


def multi_head(g, spread=lambda x: x, shared=4):
    return by_head(split(g, "n", 4), spread(split(g, "m", shared)), spread(split(g, "m", shared)))


def test_heads_are_read_in_place():
    assert checked(lambda g: merged(multi_head(g))).steps == ["Attention"]


def test_grouped_heads_are_not_repeated():
    assert checked(lambda g: merged(multi_head(g, lambda x: repeated(x, 2, 2), 2))).steps == [
        "Attention(groups of 2)"
    ]


@cases({
    "heads repeated in turn": (lambda g: multi_head(g, lambda x: repeated(x, 2, 2, axis=1), 2), "Expand"),
    "only the keys repeated": (
        lambda g: by_head(split(g, "n", 4), repeated(split(g, "m", 2), 2, 2), split(g, "m", 4)), "Expand"
    ),
    "heads cut from the tokens": (
        lambda g: by_head(g.input(2, 4, 8).Reshape([2, 2, 4, 4]).Transpose(perm=SWAP), *[split(g, "m", 4)] * 2),
        "Transpose",
    ),
    "heads merged into the tokens": (lambda g: multi_head(g).Transpose(perm=SWAP).Reshape([0, -1, 4]), "Reshape"),
    "merged without a transpose": (lambda g: multi_head(g).Reshape([0, -1, 16]), "Reshape"),
    "heads that are an output": (lambda g: [y := multi_head(g), merged(y)], "Reshape"),
})  # fmt: skip
def test_other_reshaping_stays(build, expected):
    result = checked(build)
    assert result.steps.count("Attention") == 1 and expected in result.ops


@pytest.mark.parametrize("form", ["plain", "guarded", "operator"])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -100.0])
def test_a_row_that_is_masked_everywhere(form, fill):
    g = Builder()
    values = g.weight(1, 1, 3, 4)
    q, k, v = g.fed(np.zeros((1, 1, 2, 4), np.float32)), g.input(1, 1, 3, 4), g.fed(values)
    mask = g.fed([[fill] * 3, [0.0, fill, fill]])
    weights = (q @ k.Transpose(perm=[0, 1, 3, 2]) + mask).Softmax()
    y = (
        q.Attention(k, v, mask)
        if form == "operator"
        else (weights if form == "plain" else without_nan(weights)) @ v
    )
    result = Checked(g, y)
    assert result.steps == ["Attention(mask)"]
    masked = values[0, 0].mean(0) if fill > -np.inf else np.full(4, np.nan if form == "plain" else 0)
    np.testing.assert_allclose(result.results[0][0, 0], [masked, values[0, 0, 0]], atol=1e-6)
