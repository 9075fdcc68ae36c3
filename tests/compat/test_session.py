"""InferenceSession against onnxruntime's."""

import pickle
import queue
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from compat.both import CPU, CUDA, FEED, INDICES, LOOKUP, STATES, X, Y, Z, drop_in, listed, on_both
from engine.models import EXPORTS, FIXTURES, dense, parse, relative_error, text_feed
from engine.processes import run_python
from onnx import TensorProto, helper

import kinference as ki


def signature(session):
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(each.name, each.type, each.shape) for each in group] for group in groups]


def assert_same_signature(model):
    source = model.SerializeToString()
    assert signature(drop_in.InferenceSession(source)) == signature(onnxruntime.InferenceSession(source))


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_are_described_and_run_alike(name):
    path = FIXTURES / name / "model.onnx"
    own, real = drop_in.InferenceSession(path), onnxruntime.InferenceSession(path)
    assert signature(own) == signature(real)
    feed = text_feed(own.model, np.random.default_rng(0), np.ones((2, 5)))
    for actual, expected in zip(own.run(None, feed), real.run(None, feed), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize(
    "declared",
    [
        *(f"{name}[n, ?, 3]" for name in ("float", "double", "float16", "bfloat16", "bool", "string")),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
        "float8e4m3fn[2]",
        "float[]",
        "seq(float[n])",
        "optional(float[2])",
    ],
)
def test_types_are_named_alike(declared):
    assert_same_signature(parse(f"g ({declared} x) => ({declared} y) {{ y = Identity (x) }}", opset=19))


def test_a_classifiers_maps_are_named_and_returned_alike():
    scores = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    graph = helper.make_graph(
        [helper.make_node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", classlabels_int64s=[7, 9])],
        "g",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 2])],
        [helper.make_value_info("y", helper.make_sequence_type_proto(scores))],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("ai.onnx.ml", 1)])
    assert_same_signature(model)
    own, real = (ort.InferenceSession(model.SerializeToString()).run(None, {"x": X}) for ort in STATES)
    assert own == real


def test_an_axis_named_with_a_question_mark_keeps_that_name():
    model = parse("g (float[n, m] x) => (float[n, m] y) { y = Relu (x) }")
    for declared in (model.graph.input[0], model.graph.output[0]):
        declared.type.tensor_type.shape.dim[1].dim_param = "?"
    assert_same_signature(model)


def test_what_an_output_leaves_undeclared_is_inferred():
    model = parse("g (float[n, 4] x) => (float[n, free] y, float[] z) { y = Relu (x)\n z = ReduceSum (x) }")
    model.graph.output[1].ClearField("type")
    assert_same_signature(model)
    loaded = ki.load(model.SerializeToString())
    assert [info.shape for info in loaded.outputs] == [("n", "free"), None]
    assert [info.shape for info in loaded.inferred_outputs] == [("n", 4), (1, 1)]


@on_both
def test_outputs_come_in_the_order_asked_for(ort):
    session = ort.InferenceSession(LOOKUP)
    assert listed(session.run(None, FEED)) == listed(session.run([], FEED)) == [Y, Z]
    assert listed(session.run(("z", "y", "z"), FEED)) == [Z, Y, Z]
    assert listed(session.run(output_names=["z"], input_feed={**FEED, "w": np.zeros(1, np.float32)})) == [Y]
    assert listed(session.run(["y"], {"x": X.tolist(), "i": ort.OrtValue.ortvalue_from_numpy(INDICES)})) == [Y]


@on_both
def test_a_session_remembers_its_path(ort, tmp_path):
    (path := tmp_path / "lookup.onnx").write_bytes(LOOKUP)
    assert [ort.InferenceSession(each)._model_path for each in (path, str(path))] == [str(path)] * 2
    assert ort.InferenceSession(LOOKUP)._model_path is None


@on_both
def test_metadata(ort):
    model = onnx.load_from_string(LOOKUP)
    assert ort.InferenceSession(LOOKUP).get_modelmeta().version == 2**63 - 1
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org", "about", 3
    model.graph.doc_string = "looks up"
    helper.set_model_props(model, {"character": "a\n\u4e2d"})
    meta = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description, meta.version) == ("maker", "org", "about", 3)
    assert (meta.graph_name, meta.graph_description) == ("lookup", "looks up")
    assert meta.custom_metadata_map == {"character": "a\n\u4e2d"}


@on_both
@pytest.mark.parametrize(
    ("outputs", "feed", "error", "named"),
    [
        (None, {"x": X}, ValueError, "'i'"),
        (None, {**FEED, "extra": X}, "InvalidArgument", "extra"),
        (None, {**FEED, "x": X[0]}, "InvalidArgument", "rank"),
        (None, {**FEED, "i": INDICES + 0.5}, "InvalidArgument", "int64"),
        (None, {**FEED, "i": INDICES + 5}, "InvalidArgument", "Gather"),
        (["absent"], FEED, "InvalidArgument", "absent"),
        ("z", FEED, TypeError, "run"),
    ],
)
def test_a_bad_run_raises_the_same_class(ort, outputs, feed, error, named):
    with pytest.raises(getattr(STATES[ort], error) if isinstance(error, str) else error, match=named):
        ort.InferenceSession(LOOKUP).run(outputs, feed)


@pytest.mark.parametrize(
    "body", ["y = Reshape (x, s)", "y = Add (x, v)", "y = Expand (x, s)", "y = Concat <axis = 0> (x, v)"]
)
def test_a_failing_node_is_caught_by_onnxruntimes_class_for_it(body):
    text = f"g (float[] x, float[] v, int64[1] s) => (float[] y) {{ {body} }}"
    source = parse(text).SerializeToString()
    feed = {"x": X, "v": np.ones(5, np.float32), "s": np.array([5])}
    assert_same_error(lambda ort: ort.InferenceSession(source).run(None, feed))


@pytest.mark.parametrize(
    "source",
    [
        "absent.onnx",
        __file__,
        b"",
        b"no model",
        parse("g (float x) => (float y) { y = custom.Unknown (x) }").SerializeToString(),
        parse("g (float x) => (float y) { y = Relu (absent) }").SerializeToString(),
    ],
    ids=["missing", "text", "empty", "damaged", "unsupported", "invalid"],
)
def test_a_bad_model_is_caught_by_onnxruntimes_class_for_it(source):
    assert_same_error(lambda ort: ort.InferenceSession(source))


def assert_same_error(call):
    with pytest.raises(Exception) as real:
        call(onnxruntime)
    with pytest.raises(getattr(STATES[drop_in], real.type.__name__)) as own:
        call(drop_in)
    assert isinstance(own.value, ki.KInferenceError)
    assert type(pickle.loads(pickle.dumps(own.value))) is own.type


@on_both
def test_a_source_of_another_type_is_refused(ort):
    with pytest.raises(TypeError, match="int"):
        ort.InferenceSession(3)


@on_both
@pytest.mark.parametrize(
    "choice",
    [
        {},
        {"providers": []},
        {"providers": (CPU,)},
        {"providers": [(CPU, {"arena_extend_strategy": "kSameAsRequested"})]},
        {"providers": [CPU], "provider_options": [{}]},
    ],
)
def test_the_cpu_provider_in_each_spelling(ort, choice):
    session = ort.InferenceSession(LOOKUP, **choice)
    session.set_providers(**choice)
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    assert listed(session.run(None, FEED)) == [Y, Z]


@on_both
def test_a_missing_provider_is_skipped_with_a_warning(ort):
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider"):
        session = ort.InferenceSession(LOOKUP, providers=[("TensorrtExecutionProvider", {"device_id": 0}), CPU])
    assert session.get_providers() == [CPU]


@pytest.mark.parametrize("choice", [([3],), ([CPU], [{}, {}]), ([CPU], {"a": 1}), ([(CPU, {})], [{}])])
def test_malformed_providers_are_refused(choice):
    with pytest.raises(ValueError, match="provider"):
        drop_in.InferenceSession(LOOKUP, None, *choice)


def test_without_a_gpu_there_is_only_the_cpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert (drop_in.get_available_providers(), drop_in.get_device()) == ([CPU], "CPU")
    with pytest.warns(UserWarning, match=CUDA):
        assert drop_in.InferenceSession(LOOKUP, providers=[CUDA]).get_providers() == [CPU]


def test_the_cuda_provider_runs_on_the_gpu(quick_gpu):
    assert (drop_in.get_available_providers(), drop_in.get_device()) == ([CPU, CUDA], "GPU")
    session = drop_in.InferenceSession(LOOKUP, providers=drop_in.get_available_providers())
    assert isinstance(session.model.engine, ki.CPUEngine)
    session.set_providers([CUDA], [{"device_id": 0}])
    assert isinstance(session.model.engine, ki.CUDAEngine)
    assert session.get_provider_options() == {CUDA: {"device_id": "0"}, CPU: {}}
    assert listed(session.run(None, FEED)) == [Y, Z]
    assert signature(session) == signature(onnxruntime.InferenceSession(LOOKUP))
    with pytest.raises(STATES[drop_in].NotImplemented, match="user_compute_stream"):
        session.set_providers([(CUDA, {"user_compute_stream": 1})])


def test_an_asynchronous_run_calls_back_with_results_or_a_message():
    session, answers = drop_in.InferenceSession(LOOKUP), queue.Queue()
    session.run_async(["z"], FEED, lambda *answer: answers.put(answer), "first")
    results, *rest = answers.get(timeout=60)
    assert (listed(results), rest) == ([Z], ["first", ""])
    session.run_async(["absent"], FEED, lambda *answer: answers.put(answer), None)
    assert "absent" in answers.get(timeout=60)[2]


def test_a_pickled_session_keeps_its_settings_and_needs_no_file(tmp_path):
    model, feed = dense(np.random.default_rng(0))
    onnx.save(model, path := tmp_path / "dense.onnx")
    options = drop_in.SessionOptions()
    options.intra_op_num_threads = 1
    session = drop_in.InferenceSession(path, options)
    path.unlink()
    copy = pickle.loads(pickle.dumps(session))
    assert listed(copy.run(None, feed)) == listed(session.run(None, feed))
    assert (copy.model.engine.threads, signature(copy)) == (1, signature(session))


@on_both
def test_descriptions_can_be_keys(ort):
    session = ort.InferenceSession(LOOKUP)
    assert session.get_inputs()[0] in set(session.get_inputs())
    assert len({session.get_modelmeta()}) == 1


@on_both
def test_a_provider_may_have_none_for_its_options(ort):
    assert ort.InferenceSession(LOOKUP, None, [CPU], [None]).get_providers() == [CPU]


def test_numpy_takes_an_ort_value():
    value = drop_in.OrtValue.ortvalue_from_numpy(X)
    assert np.asarray(value) is value.numpy()
    assert np.array_equal(np.array(value), X) and not np.shares_memory(np.array(value), X)


def test_the_exception_classes_need_no_import_of_their_own():
    run_python("import kinference.compat.onnxruntime as ort; assert ort.capi.onnxruntime_pybind11_state.Fail")
