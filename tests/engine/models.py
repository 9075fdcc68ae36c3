"""The models that these tests run, their feeds, and the comparison of their results."""

from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
EXPORTS = sorted(path.parent.name for path in FIXTURES.glob("*/model.onnx"))
VOCABULARY = 160


def parse(text, opset=17, **constants):
    """A model from ONNX's text format, with these initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "custom": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    return model


def dense(rng, width=256):
    """A layer that is wide enough to be shared among threads, and a feed for it."""
    w = rng.standard_normal((width, width), np.float32) / 16
    text = f"dense (float[n, {width}] x) => (float[n, {width}] y) {{ p = MatMul (x, w)\n y = Tanh (p) }}"
    return parse(text, w=w), {"x": rng.standard_normal((96, width), np.float32)}


def text_feed(model, rng, mask, past=0):
    """A feed for any of the exports. `mask` covers the past and the new tokens."""
    mask = np.asarray(mask, np.int64)
    batch, tokens = len(mask), mask.shape[1] - past
    known = {
        "input_ids": rng.integers(VOCABULARY, size=(batch, tokens)),
        "attention_mask": mask,
        "token_type_ids": rng.integers(2, size=(batch, tokens)),
        "position_ids": np.maximum(mask.cumsum(axis=1) - 1, 0)[:, past:],
        "use_cache_branch": np.array([past > 0]),
    }
    return {
        info.name: known[info.name]
        if info.name in known
        else rng.standard_normal((batch, info.shape[1], past, info.shape[3]), np.float32)
        for info in model.inputs
    }


def relative_error(actual, expected):
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name, value in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (value.dtype, value.shape), name
        assert relative_error(actual[name], value) <= 1e-5, name


def assert_equal(actual, expected):
    assert list(actual) == list(expected)
    for name, value in expected.items():
        np.testing.assert_array_equal(actual[name], value, name, strict=True)
