"""Products with constant matrices: their bias, epilogue, flattening and siblings."""

import numpy as np
import pytest
from optimize.checking import cases, checked


def product(g, *shape, columns=3, **options):
    return g.input(*(shape or ("n",)), 4, **options) @ g.weight(4, columns)


def restored(g, first, second):
    x = g.input("b", "n", 4)
    flat = x.Reshape([-1, 4]).Gemm(g.weight(4, 3), g.weight(3))
    return flat.Reshape(x.size(first).Concat(x.size(second), [3], axis=0))


@cases({
    "a matrix": (product, ["Linear"]),
    "a vector": (lambda g: g.input(4) @ g.weight(4, 3) + g.weight(3), ["Linear(bias)"]),
    "unknown rank": (lambda g: g.weight(3) + product(g, 2, 5, ranked=False), ["Linear(bias)"]),
    "a bias with leading ones": (lambda g: product(g, "b", "n") + g.weight(1, 1, 3), ["Linear(bias)"]),
    "an epilogue": (lambda g: (product(g) + g.weight(3)).Relu() + g.input("n", 3), ["Linear(bias, Relu, Add)"]),
    "the input in the epilogue": (lambda g: (x := g.input("n", 4)) @ g.weight(4, 4) + x, ["Linear(Add)"]),
    "flattened and restored": (lambda g: restored(g, 0, 1), ["Linear(bias)"]),
    "a folded view": (lambda g: g.input("n", 4) @ g.constant(g.weight(1, 99)).Expand([4, 99]), ["Linear"]),
})  # fmt: skip
def test_fuses(build, expected):
    assert checked(build).steps == expected


@cases({
    "a fed matrix": (lambda g: g.input("n", 4) @ g.input(4, 3), ["MatMul"]),
    "a constant on the left": (lambda g: g.constant(g.weight(3, 4)) @ g.input(4, "n"), ["MatMul"]),
    "a constant vector": (lambda g: g.input("n", 4) @ g.weight(4), ["MatMul"]),
    "a stack of matrices": (lambda g: g.input("n", 4) @ g.weight(2, 4, 3), ["MatMul"]),
    "no depth": (lambda g: g.input("n", 0) @ g.weight(0, 3), ["MatMul"]),
    "float64": (lambda g: g.input(4, dtype=np.float64) @ g.weight(4, 3, dtype=np.float64), ["MatMul"]),
    "a bias for each row": (lambda g: product(g, 3) + g.weight(3, 1), ["Linear(Add)"]),
    "a fed bias": (lambda g: product(g) + g.input(3), ["Linear(Add)"]),
    "a second bias": (lambda g: product(g) + g.weight(3) + g.weight(3), ["Linear(bias, Add)"]),
    "a bias that adds an axis": (lambda g: product(g) + g.weight(1, 1, 3), ["Linear", "Elementwise(Add)"]),
    "a bias that widens": (lambda g: product(g, columns=1) + g.weight(3), ["Linear", "Elementwise(Add)"]),
    "a bias that may add an axis": (
        lambda g: g.input(4, ranked=False) @ g.weight(4, 3) + g.weight(1, 3), ["Linear(Add)"]
    ),
    "a product that is an output": (lambda g: [y := product(g), y + g.weight(3)], ["Linear", "Elementwise(Add)"]),
    "two products in a chain": (lambda g: product(g) * product(g), ["Linear", "Linear(Mul)"]),
})  # fmt: skip
def test_declines(build, expected):
    assert checked(build).steps == expected


def test_restoring_other_sizes_stays_a_reshape():
    assert checked(lambda g: restored(g, 1, 0)).ops[-3:] == ["Reshape", "Linear", "Reshape"]


@pytest.mark.parametrize(("rows", "others"), [(1, 6), (6, 1), (6, 6), (1, 0), (0, 1)])
def test_an_epilogue_broadcasts_at_run_time(rows, others):
    def build(g):
        return (g.fed(g.weight(rows, 4), ["n", 4]) @ g.weight(4, 3)) * g.fed(g.weight(others, 3), ["m", 3])

    assert checked(build).steps == ["Linear(Mul)"]


@cases({
    "three, one without a bias": (
        lambda g, x: [x @ g.weight(4, 3) + g.weight(3), x @ g.weight(4, 70), x @ g.weight(4, 2) + g.weight(2)],
        ["Linear(bias)", "Split"],
    ),
    "one with an epilogue": (
        lambda g, x: [x @ g.weight(4, 3), (x @ g.weight(4, 3)).Relu()], ["Linear", "Linear(Relu)"]
    ),
    "other inputs": (lambda g, x: [x @ g.weight(4, 3), product(g)], ["Linear", "Linear"]),
    "a reader between them": (
        lambda g, x: [(x @ g.weight(4, 3)).Cos(), x @ g.weight(4, 3)], ["Linear", "Split", "Cos"]
    ),
})  # fmt: skip
def test_siblings(build, expected):
    result = checked(lambda g: build(g, g.input("n", 4)))
    assert result.steps == expected
    feed, last = result.builder.feed(), result.model.outputs[-1].name
    assert np.array_equal(result.model.predict(feed, [last])[last], result.model.predict(feed)[last])
