"""Each option is honoured, or cannot change a result, or is refused."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest
from compat.both import FEED, LOOKUP, STATES, X, Y, Z, drop_in, listed, on_both
from engine.models import dense

import kinference as ki

Refused = STATES[drop_in].NotImplemented


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_have_onnxruntimes_members(name):
    real = getattr(onnxruntime, name).__members__
    assert {key: int(value) for key, value in real.items()} == dict(getattr(drop_in, name).__members__)


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_settings_have_onnxruntimes_defaults(name):
    own, real = getattr(drop_in, name)(), getattr(onnxruntime, name)()
    for field in dataclasses.fields(own):
        if field.init:
            value = getattr(own, field.name)
            assert value == (int if isinstance(value, int) else str)(getattr(real, field.name)), field.name


@on_both
def test_a_misspelt_setting_is_an_error(ort):
    with pytest.raises(AttributeError):
        ort.SessionOptions().intra_op_threads = 1


@on_both
def test_tuning_leaves_the_results_alone(ort):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode, options.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 2
    options.enable_mem_pattern, options.log_severity_level = False, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session = ort.InferenceSession(LOOKUP, sess_options=options, disabled_optimizers=["NchwcTransformer"])
    assert listed(session.run(None, FEED, run_options)) == [Y, Z]
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    with pytest.raises(RuntimeError, match="absent"):
        options.get_session_config_entry("absent")


@pytest.mark.parametrize(("setting", "threads"), [(1, 1), (3, 3), (0, None), (-1, None)])
def test_intra_op_threads_reach_the_engine(setting, threads):
    options = drop_in.SessionOptions()
    options.intra_op_num_threads = setting
    assert drop_in.InferenceSession(LOOKUP, options).model.engine.threads == threads


def test_a_session_takes_its_own_precision():
    model, feed = dense(np.random.default_rng(0))
    options = drop_in.SessionOptions()
    options.add_session_config_entry("kinference.precision", "int8")
    (actual,) = drop_in.InferenceSession(model.SerializeToString(), options).run(None, feed)
    np.testing.assert_array_equal(actual, ki.load(model, precision="int8").predict(feed)["y"])
    with pytest.raises(ki.InputError, match="int4"):
        options.add_session_config_entry("kinference.precision", "int4")


@on_both
def test_a_free_dimension_can_be_fixed(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 3)
    session = ort.InferenceSession(LOOKUP, options)
    assert session.get_inputs()[0].shape == [3, 2]
    assert listed(session.run(None, FEED)) == [Y, Z]
    with pytest.raises(STATES[ort].InvalidArgument):
        session.run(None, {**FEED, "x": np.tile(X, (2, 1))})


@on_both
def test_a_model_in_bytes_finds_its_external_data_in_the_named_folder(ort, tmp_path):
    model, feed = dense(np.random.default_rng(0))
    expected = ki.load(model).predict(feed)["y"]
    onnx.save(model, tmp_path / "dense.onnx", save_as_external_data=True, location="weights")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    (actual,) = ort.InferenceSession((tmp_path / "dense.onnx").read_bytes(), options).run(None, feed)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@on_both
def test_the_terminate_flag_keeps_a_run_from_starting(ort):
    run_options = ort.RunOptions()
    run_options.terminate = True
    with pytest.raises(STATES[ort].Fail, match="terminate"):
        ort.InferenceSession(LOOKUP).run(None, FEED, run_options)


@pytest.mark.parametrize(("name", "value"), [("enable_profiling", True), ("optimized_model_filepath", "a.onnx")])
def test_a_setting_that_would_write_a_file_is_refused(name, value):
    options = drop_in.SessionOptions()
    setattr(options, name, value)
    with pytest.raises(Refused, match=name):
        drop_in.InferenceSession(LOOKUP, options)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda options: options.add_session_config_entry("session.set_denormal_as_zero", "1"), "denormal"),
        (lambda options: options.add_session_config_entry("session.load_model_format", "ORT"), "ORT"),
        (lambda options: options.add_session_config_entry("unheard.of", "0"), "unheard"),
        (lambda options: options.add_initializer("w", None), "add_initializer"),
        (lambda options: options.add_external_initializers(["w"], [None]), "external"),
        (lambda options: options.register_custom_ops_library("ops.so"), "kinference.operator"),
        (lambda _: drop_in.RunOptions().add_run_config_entry("unheard.of", "1"), "unheard"),
        (lambda _: drop_in.RunOptions().add_active_adapter(None), "LoRA"),
        (lambda _: drop_in.InferenceSession(LOOKUP, read_config_from_model=True), "read_config"),
        (lambda _: drop_in.set_seed(0), "set_seed"),
    ],
)
def test_what_could_change_results_is_refused(call, named):
    with pytest.raises(Refused, match=named):
        call(drop_in.SessionOptions())


def test_a_keyword_that_onnxruntime_ignores_is_reported():
    with pytest.warns(UserWarning, match="precision="):
        drop_in.InferenceSession(LOOKUP, precision="int8")


def test_the_real_packages_options_are_refused():
    with pytest.raises(TypeError, match=r"onnxruntime\.capi"):
        drop_in.InferenceSession(LOOKUP, onnxruntime.SessionOptions())
