"""Whole models, as onnxruntime's tools quantize them.

One flipped rounding spreads through such a model, so each is judged by its distance from the float model.
"""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from optimize.checking import steps
from quantized.engines import each_engine, optimized

import kinference as ki

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime import quantization

FIXTURES = Path(__file__).parents[1] / "fixtures"


def feeds(path, count, seed):
    rng, names = np.random.default_rng(seed), [info.name for info in onnx.load(path).graph.input]
    for _ in range(count):
        mask = (np.arange(12) < np.array([[12], [9]])).astype(np.int64)
        feed = {"input_ids": rng.integers(0, 100, (2, 12)), "attention_mask": mask, "token_type_ids": 0 * mask}
        yield {name: feed[name] for name in names}


def dynamic(**options):
    return lambda source, target: quantization.quantize_dynamic(source, target, **options)


def static(layout):
    def quantize(source, target):
        calibration = feeds(source, 8, seed=1)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self):
                return next(calibration, None)

        model = onnx.load(source)
        constants = {tensor.name for tensor in model.graph.initializer}
        products = [
            node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in constants
        ]
        quantization.quantize_static(
            model, target, Reader(), layout, op_types_to_quantize=["MatMul"], nodes_to_quantize=products,
            per_channel=True, activation_type=quantization.QuantType.QUInt8,
        )  # fmt: skip

    return quantize


def packed(source, target):
    """Each weight in 4 bits, in blocks of 16 with the default zero point."""
    model = onnx.load(source)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "MatMul" and (tensor := constants.get(node.input[1])):
            depth, width = tensor.dims
            blocks = numpy_helper.to_array(tensor).T.reshape(width, -1, 16)
            scales = abs(blocks).max(axis=2) / 7
            fields = np.rint(blocks / scales[..., None] + 8).astype(np.uint8)
            tensor.CopyFrom(numpy_helper.from_array(fields[..., ::2] | fields[..., 1::2] << 4, tensor.name))
            model.graph.initializer.append(numpy_helper.from_array(scales, f"{tensor.name}.scales"))
            inputs, sizes = [*node.input, f"{tensor.name}.scales"], {"K": depth, "N": width, "block_size": 16}
            node.CopyFrom(helper.make_node("MatMulNBits", inputs, node.output, domain="com.microsoft", **sizes))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, target)


# The float model, how it is quantized, and an operator that the result must have.
RECIPES = {
    "dynamic": ("bert", dynamic(), "MatMulInteger"),
    "by column": ("minilm", dynamic(per_channel=True), "MatMulInteger"),
    "contrib": ("bert-contrib", dynamic(extra_options={"DefaultTensorType": 1}), "QAttention"),
    "packed": ("bert", packed, "MatMulNBits"),
    "qdq": ("bert", static(quantization.QuantFormat.QDQ), "QuantizeLinear"),
    "qoperator": ("bert", static(quantization.QuantFormat.QOperator), "QLinearMatMul"),
}


@pytest.fixture(scope="module", params=RECIPES)
def pair(request, tmp_path_factory):
    """The paths of a float model and of its quantized form."""
    name, quantize, op = RECIPES[request.param]
    folder = tmp_path_factory.mktemp("quantized")
    source, target = folder / "float.onnx", folder / "quantized.onnx"
    source.write_bytes((FIXTURES / name / "model.onnx").read_bytes())  # the tools write beside their input
    quantize(source, target)
    assert op in {node.op_type for node in onnx.load(target).graph.node}
    return source, target


def test_the_float_fusions_apply(pair):
    plain, quantized = (Counter(steps(optimized(path))) for path in pair)
    if quantized["QuantizeLinear"]:
        # Every product is quantized again before its bias, so only the steps around the products stay the same.
        kept = ("Attention", "Norm")
        assert not {"MatMul", "QLinearMatMul"} & quantized.keys()
    else:
        kept = ("Attention", "Norm", "Linear", "Split", "MatMul")
    assert {step: count for step, count in quantized.items() if step.startswith(kept)} == {
        step: count for step, count in plain.items() if step.startswith(kept)
    }


@each_engine
def test_as_near_to_the_float_model_as_onnxruntime(pair, load):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession(pair[1], options)
    reference, model = ki.load(pair[0], device="numpy"), load(pair[1])
    ours = theirs = 0.0
    for feed in feeds(pair[0], 16, seed=2):
        name, expected = next(iter(reference.predict(feed).items()))
        ours += np.square(model.predict(feed)[name] - expected).sum()
        theirs += np.square(peer.run([name], feed)[0] - expected).sum()
    assert 0 < np.sqrt(ours) <= 1.1 * np.sqrt(theirs)
