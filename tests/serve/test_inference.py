"""The Open Inference Protocol, through Triton's own client."""

import json

import ml_dtypes
import numpy as np
import pytest
from tritonclient.http import InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import kinference as ki

VALUES = {
    "BOOL": np.array([[True, False]]),
    "UINT8": np.zeros((0, 3), np.uint8),
    "INT64": np.array(-(2**62) - 1),
    "UINT64": np.array([2**64 - 1], np.uint64),
    "FLOAT16": np.array([0.5, 3], np.float16),
    "FLOAT": np.array([[0.1, np.inf], [np.nan, -1e-30]], np.float32),
    "DOUBLE": np.array([0.1]),
    "BFLOAT16": np.array([1.5, -2], ml_dtypes.bfloat16),
    "STRING": np.array([["", "größe"]], object),
}
IDS = {"name": "ids", "datatype": "INT64", "shape": [2], "data": [2, 0]}
LOOKUP = "/v2/models/lookup/infer"


@pytest.fixture(scope="module")
def triton(server):
    with server.triton() as opened:
        yield opened


def inputs(feed, binary=True):
    return [
        InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary or "BF" in name)
        for name, x in feed.items()
    ]


def test_health_and_metadata(triton):
    assert triton.is_server_live() and triton.is_server_ready()
    assert triton.is_model_ready("org/llama") and triton.is_model_ready("org/llama", "1")
    assert not triton.is_model_ready("other") and not triton.is_model_ready("lookup", "2")
    assert triton.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = triton.get_model_metadata("lookup", "1")
    assert metadata["inputs"] == [{"name": "ids", "datatype": "INT64", "shape": [-1]}]
    assert metadata["outputs"] == [{"name": "rows", "datatype": "FP32", "shape": [-1, 2]}]
    assert triton.get_model_metadata("org/llama")["outputs"][0]["name"] == "logits"


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False])
def test_every_type_comes_back_exactly(triton, binary_in, binary_out):
    outputs = [InferRequestedOutput(f"{name} out", binary_out or "BF" in name) for name in reversed(VALUES)]
    result = triton.infer("echo", inputs(VALUES, binary_in), outputs=outputs, request_id="42")
    assert result.get_response()["id"] == "42"
    for name, wanted in VALUES.items():
        found = result.as_numpy(f"{name} out")
        if name == "STRING" and binary_out:
            found = np.vectorize(bytes.decode, [object])(found)
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_text_model_also_takes_tensors(triton, models, compression):
    ids = np.random.default_rng(0).integers(5, 60, (40, 20), np.int32)
    feed = {
        "input_ids": ids,
        "attention_mask": np.ones(ids.shape, int),
        "token_type_ids": np.zeros(ids.shape, int),
    }
    result = triton.infer("bert", inputs(feed), request_compression_algorithm=compression)
    for name, wanted in ki.load(models["bert"]).predict(feed).items():
        np.testing.assert_array_equal(result.as_numpy(name), wanted)


def test_maps_and_sequences_travel_as_json(triton):
    result = triton.infer("classes", inputs({"features": np.array([json.dumps({4: 0.25, 5: 0.75})], object)}))
    assert [json.loads(each) for each in result.as_numpy("scores")] == [{"7": 0.25, "8": 0.75}]


def test_plain_json_may_be_nested(server):
    answer = server.call(LOOKUP, {"inputs": [IDS | {"data": [[2], [0]]}]})
    assert answer.json["outputs"] == [{"name": "rows", "datatype": "FP32", "shape": [2, 2], "data": [4, 5, 0, 1]}]
    assert "Inference-Header-Content-Length" not in answer.headers


def test_what_is_not_implemented_is_refused(triton):
    feed = inputs({"ids": np.array([1])})
    with pytest.raises(InferenceServerException, match=r"400.*parameters.sequence_id: is not supported"):
        triton.infer("lookup", feed, sequence_id=3)
    with pytest.raises(InferenceServerException, match=r"outputs\[0\].parameters.classification"):
        triton.infer("lookup", feed, outputs=[InferRequestedOutput("rows", class_count=1)])
    with pytest.raises(InferenceServerException, match="'t5' is several files"):
        triton.infer("t5", feed)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ({"data": [1]}, "inputs[0].data: has 1 elements"),
        ({"data": [1, 0.5]}, "inputs[0].data: must hold only INT64"),
        ({"data": [[1], [1, 2]]}, "inputs[0].data: must hold only INT64"),
        ({"data": [1, 2**63]}, "inputs[0].data: holds a number that does not fit"),
        ({"data": None}, "inputs[0].data: is missing"),
        ({"data": [1, 3]}, "inputs: "),
        ({"shape": [-1]}, "inputs[0].shape: "),
        ({"shape": [2**62, 2**62, 0], "data": []}, "inputs[0].data: "),
        ({"shape": [1, 2]}, "inputs: input 'ids' must have rank 1"),
        ({"datatype": "LONG"}, "inputs[0].datatype: "),
        ({"datatype": "FP32"}, "inputs: input 'ids' must be int64"),
        ({"name": "id"}, "inputs: the model has no input 'id'"),
        ({"parameters": {"binary_data_size": 16}}, "inputs[0].parameters.binary_data_size: "),
    ],
)
def test_a_mistake_is_refused_by_name(server, mistake, complaint):
    assert server.call(LOOKUP, {"inputs": [IDS | mistake]}).complaint().startswith(complaint)


@pytest.mark.parametrize(
    ("datatype", "size", "data", "complaint"),
    [
        ("INT64", 8, bytes(8), "takes 16 bytes"),
        ("INT64", 16, bytes(17), "body: has 1 bytes"),
        ("BYTES", 8, b"\0\0\0\0\5\0\0\0", "must cover strings"),
        ("BYTES", 9, b"\0\0\0\0\1\0\0\0\xff", "must cover strings"),
    ],
)
def test_binary_data_has_to_fit(server, datatype, size, data, complaint):
    given = IDS | {"datatype": datatype, "data": None, "parameters": {"binary_data_size": size}}
    header = json.dumps({"inputs": [given]}).encode()
    assert complaint in server.call(LOOKUP, header + data, Inference_Header_Content_Length=len(header)).complaint()
    assert server.call(LOOKUP, header, Inference_Header_Content_Length=9999).complaint().startswith("Inference-")
