"""Products with a model's own integers, which are exact whatever the signs and zero points."""

import itertools
import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import kinference as ki

SIZES = [(1, 1, 1), (3, 7, 17), (9, 130, 49), (70, 1027, 100)]
BYTES = (np.uint8, np.int8)


def load(nodes, x, output_type, **constants):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        nodes,
        "product",
        [helper.make_tensor_value_info("x", kind, ["rows", x.shape[1]])],
        [helper.make_tensor_value_info("y", output_type, None)],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return ki.load(helper.make_model(graph, opset_imports=opsets))


def any_bytes(rng, shape, dtype):
    """Half of them are extremes."""
    limits = np.iinfo(dtype)
    return rng.integers(limits.min - 128, limits.max + 128, shape).clip(limits.min, limits.max).astype(dtype)


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_integer_products_are_exact(rng, rows, depth, columns):
    for a_type, b_type, symmetric in itertools.product(BYTES, BYTES, (False, True)):
        x, w = any_bytes(rng, (rows, depth), a_type), any_bytes(rng, (depth, columns), b_type)
        x_zero, w_zero = any_bytes(rng, (), a_type), any_bytes(rng, columns, b_type) * b_type(not symmetric)
        node = helper.make_node("MatMulInteger", ["x", "w", "x_zero", "w_zero"], ["y"])
        model = load([node], x, TensorProto.INT32, w=w, x_zero=x_zero, w_zero=w_zero)
        assert "exact" in model.plan()[0].kernel
        exact = (x.astype(np.float64) - x_zero) @ (w.astype(np.float64) - w_zero)
        for each in (model, pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(each.predict({"x": x})["y"], exact)


@pytest.mark.parametrize("dtype", BYTES)
def test_quantize_and_dequantize_pairs_multiply_as_integers(rng, dtype):
    x = rng.standard_normal((21, 300), np.float32) * 4
    x[0, :4] = [0.125, 0.375, -0.125, 1e30]  # ties go to the even integer
    w, scales, zero = any_bytes(rng, (70, 300), dtype), rng.random(70, np.float32), dtype(3)
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "step", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "step", "zero"], ["rounded"]),
        helper.make_node("DequantizeLinear", ["w", "scales"], ["weights"], axis=0),
        helper.make_node("Gemm", ["rounded", "weights"], ["y"], transB=1),
    ]
    model = load(nodes, x, TensorProto.FLOAT, w=w, scales=scales, step=np.float32(0.25), zero=zero)
    assert [step.op for step in model.plan()] == ["QuantizeLinear", "Linear"]
    integers = (np.rint(x * 4.0) + 3).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(np.float64) - 3
    exact = (integers @ w.T).astype(np.float32) * (scales * np.float32(0.25))
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.predict({"x": x})["y"], exact)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("depth", "block"), [(16, 16), (300, 32), (700, 256)])
def test_packed_weights_are_read_exactly(rng, bits, depth, block):
    columns, blocks = 53, -(-depth // block)
    integers = rng.integers(0, 1 << bits, (columns, blocks, block), np.uint8)
    packed = integers if bits == 8 else integers[..., ::2] | integers[..., 1::2] << 4
    scales = rng.standard_normal((columns, blocks, 1), np.float32)
    node = helper.make_node(
        "MatMulNBits",
        ["x", "w", "scales"],
        ["y"],
        domain="com.microsoft",
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
    )
    x = np.eye(depth, dtype=np.float32)
    model = load([node], x, TensorProto.FLOAT, w=packed, scales=scales.ravel())
    assert f"{bits}-bit weights" in model.plan()[0].kernel
    weights = ((integers - np.float32(1 << bits - 1)) * scales).reshape(columns, -1)[:, :depth].T
    for each, rows in (
        (model, slice(None)),
        (model, slice(-1, None)),
        (pickle.loads(pickle.dumps(model)), slice(None)),
    ):
        np.testing.assert_array_equal(each.predict({"x": x[rows]})["y"], weights[rows])
