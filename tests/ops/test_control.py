"""If and Loop."""

import _thread
import threading

import numpy as np
import onnx.parser
import pytest
from ops.calls import assert_same, f32, i64
from ops.models import predict

HEADER = '<ir_version: 9, opset_import: ["": 17]>'


def counting_loop(trips, condition):
    """Doubles x while the counter is below 2, and scans the counter and the scaled x."""
    return onnx.parser.parse_model(f"""{HEADER}
        counting (int64 trips, bool go, float[2] x, float[2] scale)
                => (float[2] y, int64[n] counts, double[n, 2] rows) {{
            y, counts, rows = Loop ({trips}, {condition}, x) <body = step (int64 i, bool c, float[2] v)
                    => (bool more, float[2] doubled, int64 count, double[2] row) {{
                two = Constant <value = int64 {{2}}> ()
                more = Less (i, two)
                doubled = Add (v, v)
                count = Identity (i)
                scaled = Mul (v, scale)
                row = Cast <to = 11> (scaled)
            }}>
        }}""")


def feed(trips, go):
    return {"trips": np.array(trips), "go": np.array(go), "x": f32(1, 2), "scale": f32(1, 10)}


@pytest.mark.parametrize(
    ("inputs", "trips", "go", "count"),
    [
        (("trips", "go"), 9, True, 3),
        (("trips", "go"), 2, True, 2),
        (("trips", "go"), 0, True, 0),
        (("trips", "go"), 9, False, 0),
        (('""', "go"), 0, True, 3),
        (("trips", '""'), 5, True, 5),
    ],
)
def test_loop(inputs, trips, go, count):
    y, counts, rows = predict(counting_loop(*inputs), feed(trips, go))
    assert_same(y, f32(1, 2) * 2**count)
    assert_same(counts, i64(*range(count)))
    assert_same(rows, np.outer(2.0 ** np.arange(count), [1, 20]))


def test_endless_loop_yields_to_interrupt():
    model = counting_loop('""', '""')
    timer = threading.Timer(0.2, _thread.interrupt_main)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            predict(model, feed(0, True))
    finally:
        timer.cancel()


@pytest.mark.parametrize(("condition", "index", "expected"), [(True, 1, 2), (False, 9, -1)])
def test_if_runs_only_the_chosen_branch(condition, index, expected):
    model = onnx.parser.parse_model(f"""{HEADER}
        choice (bool c, float[2] x, int64 i) => (float y) {{
            y = If (c) <
                then_branch = pick () => (float picked) {{ picked = Gather (x, i) }},
                else_branch = fixed () => (float fallback) {{ fallback = Constant <value = float {{-1}}> () }}>
        }}""")
    [y] = predict(model, {"c": np.array(condition), "x": f32(1, 2), "i": np.array(index)})
    assert_same(y, np.array(expected, np.float32))
