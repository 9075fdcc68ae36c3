"""Float arithmetic that an integer depends on is done as written."""

import numpy as np
import pytest
from optimize.building import Builder
from optimize.checking import Checked, checked

READERS = {
    "cast": lambda g, y: y.to(np.int32),
    "floor": lambda g, y: y.Floor(),
    "cast like an input": lambda g, y: y.CastLike(g.fed([1])),
    "cast like a computed value": lambda g, y: y.CastLike(g.fed([1]) + 1),
    "a later cast": lambda g, y: y.Transpose().Abs().to(np.int64),
    "a cast inside a branch": lambda g, y: g.branch(g.fed(True), y.Ceil, y.Round),
    "a cast of a carried value": lambda g, y: g.loop(1, y, lambda counter, carried: [carried, carried.Floor()]),
}


def sensitive(x):
    """Large enough for its last bit to show in an integer."""
    return x * x.Sigmoid() * 2.0**26


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_nothing_is_approximated(read):
    assert "Sigmoid" in checked(lambda g: read(g, sensitive(g.input(500))), exact=True).steps


def test_nothing_is_approximated_in_a_branch_whose_result_is_cast():
    def build(g):
        x = g.input(500)
        return g.branch(g.fed(True), lambda: sensitive(x), lambda: x).to(np.int32)

    assert "Sigmoid" in checked(build).steps


def test_nothing_is_approximated_for_the_next_trip():
    def build(g):
        return g.loop(2, g.input(500), lambda counter, x: [sensitive(x), x.to(np.int32)])[1]

    assert "Sigmoid" in checked(build).steps


def test_correctly_rounded_operations_still_form_a_chain():
    result = checked(lambda g: ((g.input(500).Abs().Sqrt() / 3.0 + 0.1) * 2.0**26).to(np.int32))
    assert result.steps == ["Elementwise(Abs, Sqrt, Div, Add, Mul)", "Cast"]


def test_a_value_that_only_lends_its_shape_or_type_is_fused():
    def build(g):
        y = sensitive(g.input(500, ranked=False))
        return [y.Shape().to(np.int32), (g.input(3) * 9.0).CastLike(y).Floor()]

    assert "Elementwise(Silu, Mul)" in checked(build).steps


def test_position_buckets_land_on_integers():
    g = Builder()
    distance = g.fed([15, 16, 31, 32, 63, 64]).to(np.float32)
    buckets = ((distance / 8.0).Log() / float(np.log(16)) * 8.0).to(np.int64)
    assert Checked(g, buckets).results[0].tolist() == [1, 2, 3, 4, 5, 6]
