"""Rewriting in and around If and Loop."""

import numpy as np
import pytest
from optimize.building import Builder
from optimize.checking import Checked, checked, steps


@pytest.mark.parametrize(("condition", "expected"), [(True, "Linear(Relu)"), (False, "Elementwise(Neg, Relu)")])
def test_a_constant_condition_inlines_its_branch(condition, expected):
    def build(g):
        x = g.input("n", 4)
        return g.branch(condition, lambda: x @ g.weight(4, 4), x.Neg).Relu()

    assert checked(build).steps == [expected]


def test_a_condition_on_a_fixed_size_inlines_its_branch():
    assert checked(lambda g: g.branch((x := g.input("n", 4)).size(1).Equal(4), x.Cos, x.Sin)).steps == ["Cos"]


def test_a_condition_on_an_open_size_stays():
    result = checked(lambda g: g.branch((x := g.input("n", 4)).size(0).Equal(1), x.Cos, x.Sin))
    assert "If" in result.ops
    result.run(n=1)


def both_ways(build):
    g = Builder()
    condition = g.fed(True)
    result = Checked(g, build(g, g.input("n", 4), lambda *branches: g.branch(condition, *branches)))
    result.run({condition.name: np.array(False)})
    return result


def test_branches_are_fused():
    result = both_ways(
        lambda g, x, branch: branch(lambda: x @ g.weight(4, 3) + g.weight(3), lambda: x * x.Sigmoid())
    )
    assert sorted(steps(result.model, depth=1)) == ["Elementwise(Silu)", "Linear(bias)"]


def test_equal_nodes_of_two_branches_stay_apart():
    result = both_ways(lambda g, x, branch: branch(x.Cos, lambda: x.Cos().Sin()) + x.Cos())
    assert result.ops.count("Cos") == 3


def test_branches_may_give_outer_values_and_constants():
    result = both_ways(lambda g, x, branch: branch(lambda: x, lambda: g.constant([1.0])).Shape())
    assert result.steps == ["If", "Shape"]


@pytest.mark.parametrize(("repeats", "folds"), [(1, True), (2, False)])
def test_a_shape_is_known_if_both_branches_give_it(repeats, folds):
    result = both_ways(lambda g, x, branch: branch(x.Cos, lambda: x.Tile([repeats, 1])).Shape())
    assert ("If" not in result.ops) == folds


def test_a_branch_that_cannot_succeed_does_no_harm_while_it_is_not_taken():
    def build(g):
        x = g.input("n", 4)
        broken = lambda: (x + g.weight(3)) * g.constant([1.0]).Gather([7])  # noqa: E731
        return g.branch(g.fed(True), lambda: x, broken)

    assert "Gather" in checked(build).ops


def test_what_a_branch_implies_about_a_shape_stays_inside_it():
    def build(g):
        x = g.input(2, 3, ranked=False).Cos()
        return [g.branch(g.fed(True), lambda: x, lambda: x.Gemm(g.weight(4, 3)).Reshape([6])), x.Shape()]

    assert checked(build).results[1].tolist() == [2, 3]


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_body_is_fused(trips):
    def build(g):
        body = lambda counter, x: [(x @ g.weight(4, 4) + g.weight(4)).Tanh(), counter]  # noqa: E731
        return g.loop(g.fed(trips), g.input("n", 4), body)

    result = checked(build)
    assert result.steps == ["Loop", "Linear(bias, Tanh)"]
    assert result.results[1].tolist() == list(range(trips))


def test_a_carried_value_may_grow():
    def build(g):
        x = g.input("n")
        grown, sizes = g.loop(3, x, lambda counter, carried: [carried.Concat(x, axis=0), carried.Shape()])
        return [grown.Shape(), sizes]

    assert [result.tolist() for result in checked(build).results] == [[20], [[5], [10], [15]]]


def test_sizes_of_the_feed_reach_nested_subgraphs():
    def build(g):
        x = g.input("n")
        return g.loop(
            3, [0], lambda counter, total: g.branch(counter.Less(2), lambda: total + x.Shape(), lambda: total)
        )

    result = checked(build)
    assert "Sizes" in steps(result.model, depth=3)
    assert [result.run(n=n)[0].item() for n in (5, 1)] == [10, 2]
