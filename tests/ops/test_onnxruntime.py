"""Old opsets and com.microsoft operators against onnxruntime."""

import pytest
from ops.calls import assert_same
from ops.examples import EXAMPLES


@pytest.mark.parametrize("call", EXAMPLES, ids=repr)
def test_agrees_with_onnxruntime(call):
    for actual, expected in zip(call.run(), call.run_onnxruntime(), strict=True):
        assert_same(actual, expected, rtol=1e-5, atol=1e-6)
