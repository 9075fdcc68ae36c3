"""Model.profile. No test here depends on how long anything takes."""

import itertools
import json
import threading
from collections import Counter

import numpy as np
import onnx
import pytest
from engine.models import FIXTURES, assert_equal, dense, parse, text_feed

import kinference as ki
from kinference.execution import recorder

LOOP = """repeat (int64 count, float[2] x) => (float[2] y) {
    y = Loop (count, , x) <body = body (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
        on = Identity (go)
        b = custom.Hook (a)
    }>
}"""


@pytest.fixture
def hooked():
    """A model that calls `hooks[0]` three times in a Loop, its feed, and `hooks`."""
    hooks = [lambda: None]

    @ki.operator("Hook", domain="custom", deterministic=False)
    def hook(xp, x):
        hooks[0]()
        return x + 1

    return ki.load(parse(LOOP)), {"count": np.array(3), "x": np.zeros(2, np.float32)}, hooks


def hook_entry(profile):
    (entry,) = [node for node in profile.nodes if node.operator == "Hook"]
    return entry


def products_by_stage(model, rng):
    profile = model.profile(text_feed(model, rng, [[1, 1, 1]]), runs=1)
    return Counter(node.stage for node in profile.nodes if node.operator == "Linear"), profile


@pytest.mark.parametrize(
    ("export", "feed_forward", "heads"),
    [("bert", 4, 0), ("bert-contrib", 4, 0), ("bert-ner", 4, 1), ("gpt2-merged", 4, 1), ("smollm2", 6, 1)],
)
def test_products_belong_to_their_stage(export, feed_forward, heads, rng):
    products, profile = products_by_stage(ki.load(FIXTURES / export), rng)
    assert products == Counter({"self-attention": 4, "feed-forward": feed_forward, "output projection": heads})
    assert [node.stage for node in profile.nodes if node.operator == "Norm"] == ["normalization"] * 5


def test_stages_do_not_come_from_names(rng):
    proto = onnx.load(FIXTURES / "gpt2" / "model.onnx")
    for number, node in enumerate(proto.graph.node):
        node.name = f"/encoder_attn/mlp/lm_head/{number}"
    products, _ = products_by_stage(ki.load(proto), rng)
    assert products == {"self-attention": 4, "feed-forward": 4, "output projection": 1}


def test_a_subgraph_is_counted_once(hooked, monkeypatch):
    model, feed, hooks = hooked
    clock = [0.0]
    monkeypatch.setattr(recorder, "perf_counter", lambda: clock[0])
    hooks[0] = lambda: clock.__setitem__(0, clock[0] + 1)
    profile = model.profile(feed, runs=2)
    assert (hook_entry(profile).calls, hook_entry(profile).seconds) == (3, 3)
    assert (profile.seconds, profile.operators["Loop"], sum(profile.stages.values())) == (3, 0, 3)
    events = json.loads(profile.to_chrome_trace())["traceEvents"]
    assert [(event["ts"], event["dur"]) for event in events if event["name"] == "Loop"] == [(0, 3e6), (3e6, 3e6)]


def test_another_threads_calls_are_not_counted(hooked):
    model, feed, hooks = hooked
    caller, results = threading.current_thread(), []

    def call_from_another_thread():
        if threading.current_thread() is caller:
            thread = threading.Thread(target=lambda: results.append(model.predict(feed)["y"].tolist()))
            thread.start()
            thread.join()

    hooks[0] = call_from_another_thread
    assert hook_entry(model.profile(feed, runs=1)).calls == 3
    assert results == [[3, 3]] * 6


def test_nothing_is_timed_after_a_failed_profile(hooked, monkeypatch):
    model, feed, hooks = hooked
    calls = itertools.count(-4)
    hooks[0] = lambda: 1 / next(calls)
    with pytest.raises(ki.ExecutionError, match="Hook"):
        model.profile(feed)
    monkeypatch.setattr(recorder, "perf_counter", None)
    assert model.predict(feed)["y"].tolist() == [3, 3]


def test_a_long_trace_is_cut_but_the_totals_are_not(hooked, monkeypatch):
    model, feed, _ = hooked
    whole = len(model.profile(feed).events)
    monkeypatch.setattr(recorder, "MOST_EVENTS", 5)
    profile = model.profile(feed)
    assert (len(profile.events), profile.dropped_events, hook_entry(profile).calls) == (5, whole - 5, 3)


def test_tables_and_json(device, rng):
    proto, feed = dense(rng)
    model = ki.load(proto, device=device)
    expected, profile = model.predict(feed), model.profile(feed, runs=3)
    assert_equal(model.predict(feed), expected)
    content = json.loads(profile.to_json())
    assert content["runs"] == 3
    assert sorted(node["operator"] for node in content["nodes"]) == sorted(step.op for step in model.plan())
    assert sum(content["stages"].values()) == pytest.approx(content["seconds"])
    for view in ("stage", "operator", "node"):
        heading, *rows, total = [line.split() for line in profile.table(view, most=1).splitlines()]
        assert (heading[0], total[-1]) == (view, "100.0%")
        assert sum(float(row[-1].rstrip("%")) for row in rows) == pytest.approx(100, abs=0.3)
    with pytest.raises(ki.InputError, match="not by 'layer'"):
        profile.table("layer")


@pytest.mark.parametrize("runs", [0, 1.5, "3", True])
def test_runs_must_be_a_count(runs, rng):
    proto, feed = dense(rng)
    with pytest.raises(ki.InputError, match="runs must be"):
        ki.load(proto).profile(feed, runs)
