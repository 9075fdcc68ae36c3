"""Shape arithmetic done at load, the guards that it needs, and the plan for feeds that fail them."""

import numpy as np
import pytest
from optimize.building import Builder
from optimize.checking import Checked, cases, checked

import kinference as ki
from kinference.graph import Facts, Size
from kinference.graph.facts import MOST_GUARDS
from kinference.optimize.symbolic import MOST_TERMS

COMPUTED_ONCE = ["Memoized", "Sizes"]


def on_sizes(function):
    def build(g):
        x = g.input("b", "n", 6)
        return function(x, x.size(0), x.size(1))

    return build


@cases({
    "a fixed size": (lambda x, b, n: x.size(2) * 2, []),
    "sizes that cancel": (lambda x, b, n: (n + b) - n - b, []),
    "a decided comparison": (lambda x, b, n: [n.Equal(-1), n.Less(n + 1), n.Greater(n)], []),
    "part of the shape": (lambda x, b, n: x.Shape(start=-2), COMPUTED_ONCE),
    "the element count": (lambda x, b, n: x.Size().Neg(), COMPUTED_ONCE),
    "a product": (lambda x, b, n: x.Shape().ReduceProd(keepdims=0), COMPUTED_ONCE),
    "exact division": (lambda x, b, n: (n * 6 + b * 3) / -3, COMPUTED_ONCE),
    "decided extremes": (lambda x, b, n: n.Max(0).Min(n + b), COMPUTED_ONCE),
    "moved elements": (lambda x, b, n: n.Concat(b, [7], axis=0).Slice([1], [3]).Unsqueeze([0]), COMPUTED_ONCE),
    "a selection": (lambda x, b, n: x.Shape().Equal(-1).Where(1, x.Shape()), COMPUTED_ONCE),
    "a narrower integer": (lambda x, b, n: n.to(np.int32), COMPUTED_ONCE),
})  # fmt: skip
def test_arithmetic_folds(build, expected):
    result = checked(on_sizes(build))
    assert result.steps == expected
    result.run(b=7, n=0)


@cases({
    "inexact division": (lambda x, b, n: (n - 8) / 2, "Div"),
    "division by a size": (lambda x, b, n: n * b / b, "Div"),
    "an open comparison": (lambda x, b, n: n.Equal(b), "Equal"),
    "an open extreme": (lambda x, b, n: n.Min(4), "Min"),
    "a cast to bool": (lambda x, b, n: n.to(bool).to(np.int64), "Cast"),
    "a cast that wraps": (lambda x, b, n: (n * 100).to(np.int8).to(np.int64), "Cast"),
    "a product that wraps": (lambda x, b, n: n * 2**62 / 4, "Mul"),
    "an index that is a size": (lambda x, b, n: x.Shape().Gather(b), "Gather"),
})  # fmt: skip
def test_arithmetic_stays(build, expected):
    result = checked(on_sizes(build))
    assert expected in result.ops
    result.run(b=0, n=0)


def test_a_size_that_the_data_decides_is_read_at_run_time():
    result = checked(lambda g: g.input(9, dtype=bool).NonZero().Shape() + 1)
    assert result.steps == ["NonZero", "Shape", "Add"]


def test_what_only_sizes_decide_is_computed_once_for_each():
    def build(g):
        x = g.input("n")
        ramp = g.node("Range", 0, x.Shape().Squeeze(), 1).to(np.float32)
        return [x + ramp, ramp]

    result = checked(build)
    assert [step.op for step in result.model.plan() if step.depth == 0] == ["Memoized", "Elementwise"]
    result.results[1][:] = -1
    assert [result.run(n=n)[1].tolist() for n in (5, 2, 5)] == [[0, 1, 2, 3, 4], [0, 1], [0, 1, 2, 3, 4]]


def table(g):
    return g.constant(g.weight(8, 2))


GUARDED = {
    "a slice fits its table": (lambda g, n: table(g).Slice([0], n), 9),
    "a slice starts inside its table": (lambda g, n: table(g).Slice(n - 3, [8]), 1),
    "a slice from the end is not empty": (lambda g, n: table(g).Slice(n.Neg(), [8]), 0),
    "an axis has a last element": (lambda g, n: n.ConstantOfShape().Slice([-1], [2**62]), 0),
    "a range ascends": (lambda g, n: g.node("Range", 3, n.Squeeze(), 1), 1),
    "a new size is not 0": (lambda g, n: g.input(5, 4).Reshape(n.Concat([4], axis=0)), 0),
    "a new size is not -1": (lambda g, n: g.input(5, 4).Reshape((n - 1).Concat([5], axis=0)), 0),
    "a size fits int32": (lambda g, n: (n * 2**28).to(np.int32).to(np.int64).Max(0).Min(3).Expand(n), 8),
}


@pytest.mark.parametrize(("function", "breaking"), GUARDED.values(), ids=GUARDED)
def test_a_feed_that_fails_a_guard_runs_on_its_real_sizes(function, breaking):
    g = Builder()
    y = function(g, g.input("n").Shape())
    result = Checked(g, [y, y.Shape()])
    assert "Shape" not in result.ops
    for n in (breaking, 5, breaking):
        values, shape = result.run(n=n)
        assert values.shape == tuple(shape)


def test_a_feed_that_fails_a_guard_and_then_the_model_is_told_why():
    result = checked(lambda g: (x := g.input("n", 2)) + table(g).Slice([0], x.size(0)))
    with pytest.raises(ki.InputError, match="n is 9, where the model expects n <= 8"):
        result.model.predict(result.builder.feed(n=9))
    assert result.run(n=8)[0].shape == (8, 2)


def test_the_plan_without_guards_has_the_same_weights():
    g = Builder()
    x, y, weight = g.input("n", 100), g.input("n", 100), g.weight(100, 200)
    result = Checked(g, x @ weight + y @ weight)
    assert result.run({y.name: g.weight(1, 100)})[0].shape == (5, 200)


def test_what_the_guards_imply_adds_no_guard():
    facts, n, m = Facts(may_assume=True), Size.symbol(0), Size.symbol(1)
    assert all(facts.assume_at_most(*pair) for pair in [(m, 8), (3, n), (2, n), (m, 9)])
    assert facts.guards == [8 - m, n - 3]
    assert facts.at_most(1, n) and not facts.assume_at_most(n, 2)


def test_only_sizes_of_the_feed_are_assumed_about_and_only_if_allowed():
    facts = Facts(may_assume=True)
    assert not facts.assume_at_most(1, facts.fresh())
    assert not Facts(may_assume=False).assume_at_most(1, Size.symbol(0))


def test_the_guards_are_bounded():
    facts = Facts(may_assume=True)
    assumed = [facts.assume_at_most(1, Size.symbol(number)) for number in range(MOST_GUARDS + 1)]
    assert assumed == [True] * MOST_GUARDS + [False]


@pytest.mark.parametrize(("parts", "folds"), [(MOST_TERMS, True), (MOST_TERMS + 1, False)])
def test_a_size_of_too_many_terms_is_read_at_run_time(parts, folds):
    g = Builder()
    joined = g.node("Concat", *(g.fed([1.0, 2.0], [None]) for _ in range(parts)), axis=0)
    result = Checked(g, joined.Shape())
    assert ("Shape" not in result.ops) == folds
    assert result.results[0].tolist() == [2 * parts]
