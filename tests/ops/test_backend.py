"""ONNX's own backend tests that need no download, through `kinference.compat.backend`."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from ops.calls import assert_same, f32, i64
from ops.onnx_cases import EXCLUDED, FAILING, UNSETTLED, as_value, node_cases, reason_in

import kinference as ki
from kinference.compat import backend

MODEL_KINDS = [
    kind for kind in ("simple", "pytorch-converted", "pytorch-operator") if Path(DATA_DIR, kind).is_dir()
]


def parameters():
    for case in [*node_cases(), *(case for kind in MODEL_KINDS for case in load_model_tests(kind=kind))]:
        for device in () if reason_in(EXCLUDED, case.name) else ("cpu", "numpy", "cuda"):
            name = f"{case.name}-{device}"
            reason = reason_in(FAILING, name)
            marks = [pytest.mark.xfail(reason=reason, strict=True, raises=AssertionError)] if reason else []
            if reason := reason_in(UNSETTLED, name):
                marks = [pytest.mark.xfail(reason=reason, strict=False, raises=AssertionError)]
            yield pytest.param(case, device, id=name, marks=marks)


def contents(case):
    if case.model_dir is None:
        return case.model, case.data_sets

    def read(folder, prefix):
        paths = sorted(folder.glob(f"{prefix}_*.pb"), key=lambda path: int(re.findall(r"\d+", path.name)[0]))
        return [ki.load_data(path) for path in paths]

    folders = list(Path(case.model_dir).glob("test_data_set*"))
    return onnx.load(Path(case.model_dir, "model.onnx")), [(read(x, "input"), read(x, "output")) for x in folders]


def check(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert type(actual) is list and len(actual) == len(expected)
        for pair in zip(actual, expected):
            check(*pair, case)
    else:
        # The same tolerances as ONNX's own runner, which allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        assert_same(actual, expected, rtol, case.atol)


@pytest.mark.parametrize(("case", "device"), list(parameters()))
def test_case(request, case, device):
    if device == "cuda":
        request.getfixturevalue("quick_gpu")
    model, data_sets = contents(case)
    if case.kind.startswith("pytorch") and model.opset_import[0].version < 7:
        pytest.skip("is older than opset 7")
    prepared = backend.prepare(model, device)
    assert data_sets
    for inputs, outputs in data_sets:
        check(list(prepared.run([as_value(x) for x in inputs])), [as_value(y) for y in outputs], case)


def test_run_node():
    square = helper.make_node("Mul", ["x", "x"], ["y"])
    for inputs in ([f32(3), f32(3)], [f32(3)], f32(3), {"x": f32(3)}):
        assert_same(backend.run_node(square, inputs)["y"], f32(9))
    clip = helper.make_node("Clip", ["x"], ["y"], max=1.0)
    assert_same(backend.run_node(clip, [f32(0, 2)], opset_version=7)[0], f32(0, 1))
    at = helper.make_node("SequenceAt", ["s", "i"], ["y"])
    assert_same(backend.run_node(at, [[i64(1), i64(2, 3)], np.int64(-1)]).y, i64(2, 3))
    with pytest.raises(ki.InputError, match="3 inputs are given"):
        backend.run_node(square, [f32(3)] * 3)


def test_devices_and_compatibility():
    assert all(map(backend.supports_device, ["CPU", "CPU:0", "numpy"])) and not backend.supports_device("TPU")
    text = '<ir_version: 9, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = %s (x) }'
    known, unknown = (onnx.parser.parse_model(text % op) for op in ("Neg", "Nonsense"))
    assert backend.is_compatible(known) and not backend.is_compatible(unknown)
    assert not backend.is_compatible(known, "TPU")
    assert_same(backend.run_model(known, [f32(1)], threads=1)[0], f32(-1))
