"""ONNX's own test cases."""

import pytest
from ops.calls import assert_same
from ops.models import predict
from ops.onnx_cases import as_value, cases


def check(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            check(*pair, case)
    else:
        # The same tolerances as ONNX's own runner, which allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        assert_same(actual, expected, rtol, case.atol)


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.name)
def test_case(case):
    for inputs, outputs in case.data_sets:
        feed = {info.name: as_value(x) for info, x in zip(case.model.graph.input, inputs)}
        check(predict(case.model, feed), [as_value(y) for y in outputs], case)
