"""The portable definitions, where a tolerance would hide a fault."""

import numpy as np
import pytest
from ops.calls import MICROSOFT, Call, assert_same, f32, i32, run
from ops.quantized_examples import EXACT, integers, normal, scales

import kinference as ki


@pytest.mark.parametrize("call", EXACT, ids=repr)
def test_every_bit_agrees_with_onnxruntime(call):
    for actual, expected in zip(call.run(), call.run_onnxruntime(), strict=True):
        assert_same(actual, expected)


def test_zero_points_for_rows_and_columns():
    a, b, rows, columns = (integers(np.int8, *shape) for shape in [(3, 3), (3, 3), (3,), (3,)])
    expected = (a.astype(np.int32) - rows[:, None]) @ (b.astype(np.int32) - columns)
    assert_same(run("MatMulInteger", a, b, rows, columns), expected)


def test_a_sum_beyond_int32_wraps():
    a = np.full((1, 40000), 255, np.uint8)
    assert_same(run("MatMulInteger", a, a.T), i32([40000 * 255 * 255 - 2**32]))


def test_an_empty_tensor_has_the_scale_of_zeros():
    y, scale, zero = Call("DynamicQuantizeLinear", normal(0, 3), outputs=3).run()
    assert (y.shape, scale, zero) == ((0, 3), 1, 0)


def n_bits(*rest, dtype=np.float32, **attributes):
    inputs = normal(2, 32).astype(dtype), integers(np.uint8, 3, 2, 8), scales(6).astype(dtype), *rest
    return Call("MatMulNBits", *inputs, domain=MICROSOFT, **{"K": 32, "N": 3, "block_size": 16} | attributes)


def test_packed_weights_in_float16_round_once():
    call = n_bits(dtype=np.float16)
    a, b, factors = call.inputs
    wide = Call("MatMulNBits", f32(*a), b, f32(*factors), domain=MICROSOFT, **call.node.attributes)
    assert_same(call.run()[0], wide.run_onnxruntime()[0].astype(np.float16), rtol=2**-10)


ATTENTION = integers(np.uint8, 1, 2, 4), integers(np.int8, 4, 12), normal(12), scales(), scales()
REFUSED = [
    (n_bits(None, np.zeros(32, np.int32)), "g_idx"),
    (n_bits(weight_prepacked=1), "prepacked"),
    (n_bits(bits=3), "3 bits"),
    (n_bits(K=48), "B must be"),
    (n_bits(integers(np.uint8, 6)), "zero point for each"),
    (Call("QAttention", *ATTENTION, domain=MICROSOFT, num_heads=2, do_rotary=1), "do_rotary"),
    (Call("QuantizeLinear", normal(2, 3), scales(2)), "must have"),
    (Call("QuantizeLinear", normal(2), scales(), np.int8(0), output_dtype=2), "output_dtype"),
    (Call("DequantizeLinear", integers(np.int8, 2, 8), scales(2, 3), block_size=4), "must have"),
    (Call("DequantizeLinear", integers(np.int8, 2), scales(), np.uint8(0)), "differ"),
    (Call("MatMulInteger", normal(2, 2), normal(2, 2)), "8 bits"),
]


@pytest.mark.parametrize(("call", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_is_wrong_or_not_implemented_is_refused(call, message):
    with pytest.raises(ki.KInferenceError, match=message):
        call.run()
