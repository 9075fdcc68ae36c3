import math

import numpy as np

from kinference.cli.accuracy import Deviation, deviation, relative_error
from kinference.cli.display import duration
from kinference.cli.timing import Timing, take_turns


def test_an_outlier_moves_neither_median_nor_spread():
    timing = Timing([[9.0, 10.0], [11.0, 8.0, 500.0]])
    assert (timing.median, timing.spread) == (10.0, 0.2)
    assert Timing([[3.0]]).spread == 0


def test_contenders_take_turns_at_going_first():
    clock = iter(range(4))
    timings = take_turns(dict.fromkeys("ab", lambda: [next(clock)]), rounds=2)
    assert timings == {"a": Timing([[0], [3]]), "b": Timing([[1], [2]])}


def test_relative_error_lets_no_nan_or_wrong_shape_pass():
    expected = np.array([3.0, 4.0])
    assert relative_error(np.array([3.0, 5.0]), expected) == 0.2
    assert relative_error(np.array([3.0, np.nan]), expected) == math.inf
    assert relative_error(expected[None], expected) == math.inf
    assert relative_error(np.zeros(0), np.zeros(0)) == 0


def test_a_ratio_pairs_the_turns_of_each_round():
    assert Timing([[1.0], [2.0], [9.0]]).speed_over(Timing([[2.0], [4.0], [3.0]])) == 2


def test_deviation_names_the_worst_floats_and_counts_changed_labels():
    expected = {"same": np.ones(2), "scores": [{"a": 3.0, "b": 4.0}], "label": np.array(["a", "b"], object)}
    actual = {"same": np.ones(2), "scores": [{"a": 3.0, "b": 5.0}], "label": np.array(["a", "c"], object)}
    assert deviation(actual, expected) == Deviation(0.2, "scores", {"label": 0.5})
    assert deviation({"n": np.arange(3)}, {"n": np.arange(3)}) == Deviation(None, "", {})


def test_deviation_forgives_only_shared_infinities_and_nans():
    expected = {"y": np.array([3.0, 4.0, -np.inf, np.nan])}
    assert deviation({"y": np.array([3.0, 5.0, -np.inf, np.nan])}, expected).error == 0.2
    assert deviation({"y": np.array([3.0, 4.0, 0.0, np.nan])}, expected).error == math.inf
    assert deviation({"y": np.array([np.nan, 4.0, -np.inf, np.nan])}, expected).error == math.inf


def test_durations_pick_their_unit():
    assert [duration(seconds) for seconds in (2.5, 0.1234, 4.2e-5)] == ["2.50 s", "123.4 ms", "42.00 us"]
