"""Every tiny export against onnxruntime."""

import functools
import os

import numpy as np
import onnx
import pytest
from engine.models import EXPORTS, FIXTURES, assert_close, assert_equal, relative_error, text_feed
from onnx.reference import ReferenceEvaluator

import kinference as ki
from kinference.ops.index_checks import PendingChecks

WITH_PAST = ["gpt2", "gpt2-merged", "smollm2"]


@pytest.fixture(params=["cpu", "numpy", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("quick_gpu")
        request.addfinalizer(loaded.cache_clear)  # a stand-in for the GPU lasts for one test
    return request.param


@functools.cache
def loaded(name, device):
    return ki.load(FIXTURES / name, device)


@functools.cache
def session(name):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(FIXTURES / name / "model.onnx", options, ["CPUExecutionProvider"])


def check(name, device, feed):
    names = [output.name for output in session(name).get_outputs()]
    assert_close(loaded(name, device).predict(feed), dict(zip(names, session(name).run(None, feed))))


def right_padded(lengths):
    return np.arange(max(lengths)) < np.array(lengths)[:, None]


@pytest.mark.parametrize("name", EXPORTS)
def test_unpadded(rng, name, device):
    for shape in [(1, 1), (1, 2), (1, 7), (3, 1), (4, 4), (2, 33), (1, 64)]:
        check(name, device, text_feed(loaded(name, device), rng, np.ones(shape)))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", EXPORTS)
def test_padded(rng, name, device, side):
    for lengths in [(5, 2), (1, 19, 9), (64, 3, 49, 17)]:
        mask = right_padded(lengths)[:, :: 1 if side == "right" else -1]
        check(name, device, text_feed(loaded(name, device), rng, mask))


@pytest.mark.parametrize("name", EXPORTS)
def test_a_mask_with_holes(rng, name, device):
    check(name, device, text_feed(loaded(name, device), rng, rng.random((3, 21)) < 0.6))


@pytest.mark.parametrize("name", EXPORTS)
def test_a_sequence_that_is_all_padding(rng, name, device):
    feed = text_feed(loaded(name, device), rng, right_padded((9, 0, 4)))
    if name == "bert-dynamo":
        # onnxruntime's Attention takes a mask of the lowest float for -inf, and the specification does not.
        reference = ReferenceEvaluator(onnx.load(FIXTURES / name / "model.onnx"))
        expected = dict(zip(reference.output_names, reference.run(None, feed)))
        assert_close(loaded(name, device).predict(feed), expected)
    else:
        check(name, device, feed)


@pytest.mark.parametrize("name", WITH_PAST)
def test_with_a_past(rng, name, device):
    for lengths, past in [((2,), 1), ((20,), 19), ((12, 12), 7), ((30, 4, 17), 29), ((64, 40), 50)]:
        check(name, device, text_feed(loaded(name, device), rng, right_padded(lengths)[:, ::-1], past))


@pytest.mark.parametrize("name", WITH_PAST)
def test_decoding_from_its_own_cache_matches_one_pass(rng, name, device):
    model = loaded(name, device)
    whole = text_feed(model, rng, np.ones((2, 8)))
    logits, cache = [], {}
    for start, stop in [(0, 4), (4, 5), (5, 7), (7, 8)]:
        feed = text_feed(model, rng, np.ones((2, stop)), start)
        results = model.predict({**feed, **cache, "input_ids": whole["input_ids"][:, start:stop]})
        logits.append(results.pop("logits"))
        cache = {key.replace("present", "past_key_values"): value for key, value in results.items()}
    assert relative_error(np.concatenate(logits, axis=1), model.predict(whole)["logits"]) <= 1e-5


@pytest.mark.parametrize("name", WITH_PAST)
def test_chosen_outputs_come_in_the_graphs_order(rng, name, device):
    model = loaded(name, device)
    feed = text_feed(model, rng, np.ones((1, 5)), past=2)
    everything = model.predict(feed)
    chosen = model.predict(feed, ["present.1.key", "present.0.value", "present.1.key"])
    assert_equal(chosen, {key: everything[key] for key in ["present.0.value", "present.1.key"]})
    assert_equal(model.predict(feed, "logits"), {"logits": everything["logits"]})


@pytest.mark.parametrize("name", EXPORTS)
def test_the_signature(name):
    model = loaded(name, "cpu")
    assert [(info.name, list(info.shape)) for info in model.inputs] == [
        (info.name, info.shape) for info in session(name).get_inputs()
    ]
    assert [info.name for info in model.outputs] == [info.name for info in session(name).get_outputs()]


def t5_feed(model, rng, mask):
    known = {
        "input_ids": rng.integers(20, size=mask.shape),
        "attention_mask": mask.astype(np.int64),
        "encoder_attention_mask": mask.astype(np.int64),
        "use_cache_branch": np.array([True]),
    }
    if any("past" in info.name for info in model.inputs):
        known["input_ids"] = known["input_ids"][:, :1]

    def floats(info):
        tokens = mask.shape[1] if "encoder" in info.name else 3
        sizes = (tokens, info.shape[2]) if len(info.shape) == 3 else (info.shape[1], tokens, info.shape[3])
        return rng.standard_normal((len(mask), *sizes), np.float32)

    return {info.name: known[info.name] if info.name in known else floats(info) for info in model.inputs}


T5_PARTS = [f"text/t5/{part}.onnx" for part in ("encoder_model", "decoder_model", "decoder_with_past_model")]


@pytest.mark.parametrize("name", ["bert", "bert-dynamo", "gpt2", "smollm2", *T5_PARTS])
def test_a_pass_waits_for_the_gpu_only_to_check_indices(quick_gpu, monkeypatch, rng, name):
    model = ki.load(FIXTURES / name, "cuda")
    feed = (t5_feed if name in T5_PARTS else text_feed)(model, rng, right_padded((3, 2)))
    expected = ki.load(FIXTURES / name, "numpy").predict(feed)
    for _ in range(3):  # plainly, and then as a CUDA graph where that is possible
        assert_close(model.predict(feed), expected)
    if counts := getattr(quick_gpu, "stand_in", None):
        counts.clear()
        launched_at_waits = set()
        monkeypatch.setattr(counts, "synchronize", lambda *about: launched_at_waits.add(counts.launches))
        with PendingChecks().collecting():  # the engine itself defers them only in a pass that it can capture
            model.predict(feed)
        assert counts.launches + counts.graph_launches > 0 and launched_at_waits == {counts.launches}
