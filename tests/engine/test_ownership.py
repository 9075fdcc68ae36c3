"""Results belong to the caller, feeds stay as they were, and the model keeps to its own weights."""

import copy
import itertools
import shutil

import numpy as np
import pytest
from engine.models import EXPORTS, FIXTURES, assert_equal, dense, parse, text_feed

import kinference as ki

# Each output could be handed out as a view of the feed, a weight, a cached value or another output.
ALIASES = """aliases (float[n, 80] x, bool c, seq(float[?, ?]) list) => (
    float[n, 80] x, float[n, 80] same, float[80, n] turned, float[80, 80] w, float[2] small, float[2] folded,
    float[2] constant, float[80] row, int64[2] shape, float[n, 80] ones, float[n, 80] p, float[n, 80] twin,
    float[n, 80] repeated, float[?, ?] left, float[?, ?] right, float[2] chosen, seq(float[?, ?]) parts
) {
    same = Identity (x)
    turned = Transpose (x)
    folded = Neg (small)
    constant = Constant <value_floats = [1.0, 2.0]> ()
    zero = Constant <value = int64 {0}> ()
    row = Gather (w, zero)
    shape = Shape (x)
    ones = ConstantOfShape <value = float[1] {1}> (shape)
    p = MatMul (x, w)
    twin = Identity (p)
    repeated = MatMul (x, w)
    left, right = Split (p)
    chosen = If (c) <then_branch = yes () => (float[2] t) { t = Constant <value = float[2] {3, 4}> () },
                     else_branch = no () => (float[2] e) { e = Identity (small) }>
    parts = Identity (list)
}"""


def arrays(values):
    return [array for value in values.values() for array in (value if isinstance(value, list) else [value])]


@pytest.mark.parametrize("condition", [True, False])
def test_a_result_shares_memory_with_nothing(rng, device, condition):
    x, w = rng.standard_normal((8, 80), np.float32), rng.standard_normal((80, 80), np.float32)
    model = ki.load(parse(ALIASES, w=w, small=np.float32([5, 6])), device)
    feed = {"x": x, "c": np.array(condition), "list": [x.copy()]}
    first, second = model.predict(feed), model.predict(feed)
    for one, other in itertools.combinations([*arrays(feed), *arrays(first), *arrays(second)], 2):
        assert not np.shares_memory(one, other)
    expected = copy.deepcopy(first)
    for array in arrays(first):
        assert array.flags.c_contiguous
        array[...] = -1
    assert_equal(model.predict(feed), expected)


@pytest.mark.parametrize("name", EXPORTS)
def test_calls_change_neither_feeds_nor_earlier_results(rng, device, name):
    model = ki.load(FIXTURES / name, device)
    past = 4 if any("past" in info.name for info in model.inputs) else 0
    feeds = [text_feed(model, rng, np.ones((2, 24)), past) for _ in range(3)]
    originals = copy.deepcopy(feeds)
    results = [(result, copy.deepcopy(result)) for result in map(model.predict, feeds)]
    for now, then in [*results, *zip(feeds, originals)]:
        assert_equal(now, then)
    assert all(array.flags.writeable for feed in feeds for array in feed.values())


def test_a_view_of_a_result_outlives_the_result_and_the_model(rng, device):
    proto, feed = dense(rng)
    view = ki.load(proto, device).predict(feed)["y"][1:].T
    expected = view.copy()
    ki.load(proto, device).predict({"x": -feed["x"]})
    np.testing.assert_array_equal(view, expected)


@pytest.mark.parametrize("name", ["bert-dynamo", "gpt2", "gpt2-merged"])
def test_a_model_does_not_depend_on_its_files(rng, tmp_path, device, name):
    model = ki.load(shutil.copytree(FIXTURES / name, tmp_path / name), device)
    for path in (tmp_path / name).iterdir():
        with path.open("r+b") as file:
            file.write(b"\xff" * path.stat().st_size)
        path.unlink()
    feed = text_feed(model, rng, np.ones((2, 5)))
    # One row for the whole batch breaks the declared sizes, so its plan is built only now.
    key = "position_ids" if "position_ids" in feed else "input_ids"
    unforeseen = {**feed, key: feed[key][:1]}
    original = ki.load(FIXTURES / name, device)
    for each in (feed, unforeseen):
        assert_equal(model.predict(each), original.predict(each))


def test_a_model_does_not_depend_on_the_object_it_came_from(rng, device):
    proto, feed = dense(rng)
    serialized = bytearray(proto.SerializeToString())
    expected = ki.load(bytes(serialized), device).predict(feed)
    models = [ki.load(proto, device), ki.load(serialized, device)]
    assert proto.SerializeToString() == serialized
    proto.Clear()
    serialized[:] = bytes(len(serialized))
    for model in models:
        assert_equal(model.predict(feed), expected)
