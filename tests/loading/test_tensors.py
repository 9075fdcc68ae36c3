import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from kinference.errors import ModelError, UnsupportedError
from kinference.loading import dtype_of, read_model
from kinference.loading.references import KEY
from kinference.loading.wire import tag_of, varint

NUMERIC_TYPES = [name for name, number in TensorProto.DataType.items() if 0 < number <= 28 and number != 8]


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5), (301, 223)])
@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("type_name", NUMERIC_TYPES)
def test_every_type_decodes_as_in_onnx(make, type_name, raw, shape):
    number = TensorProto.DataType.Value(type_name)
    array = np.random.default_rng(number).integers(-2, 5, shape).astype(helper.tensor_dtype_to_np_dtype(number))
    tensor = numpy_helper.from_array(array, "t") if raw else helper.make_tensor("t", number, shape, array.ravel())
    expected = numpy_helper.to_array(tensor)
    file = read_model(make.holding(tensor))
    plain = raw or bool(tensor.float_data or tensor.double_data)
    assert len(file.tensors) == (plain and array.size > 60000)
    for stored in file.tensors:
        assert stored.read_rows(3, 10).tobytes() == expected[3:10].tobytes()
    actual = file.graph().outputs[0].array()
    assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, shape, expected.tobytes())


def test_strings_and_unknown_types(make):
    tensor = helper.make_tensor("t", TensorProto.STRING, [1, 2], ["é", "b" * 20000])
    assert read_model(make.holding(tensor)).graph().outputs[0].array().tolist() == [["é", "b" * 20000]]
    with pytest.raises(UnsupportedError, match="99"):
        dtype_of(99)


@pytest.mark.parametrize("size", [16, 1 << 15])
@pytest.mark.parametrize("dims", [[2**40], [-2, -2], [2**62, 2**62, 0], [1] * 70, [3]])
def test_dimensions_must_match_the_data(make, dims, size):
    with pytest.raises(ModelError, match=r"tensor 't' .*shape"):
        read_model(make.holding(TensorProto(name="t", data_type=1, dims=dims, raw_data=bytes(size)))).graph()


def test_a_file_cannot_refer_to_a_stored_tensor(model):
    forged = model.graph.initializer.add(name="forged", data_type=1, data_location=TensorProto.EXTERNAL)
    forged.external_data.add(key=KEY, value="0")
    with pytest.raises(ModelError, match="reserved"):
        read_model(model)


@pytest.mark.parametrize("positional_reads", [True, False])
def test_threads_read_rows_of_a_constant_node(make, weight, tmp_path, monkeypatch, positional_reads):
    if not positional_reads:
        monkeypatch.delattr(os, "preadv", raising=False)
    node = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(weight))
    (tmp_path / "model.onnx").write_bytes(make.model([node], [], ["c"]).SerializeToString())
    with read_model(tmp_path) as file, ThreadPoolExecutor(4) as pool:
        stored = file.graph().outputs[0].constant.stored
        rows = list(pool.map(lambda row: stored.read_rows(row, row + 1), range(len(weight))))
    assert np.array_equal(np.concatenate(rows), weight)
    with pytest.raises(ModelError, match="closed"):
        stored.read()


@pytest.mark.skipif(os.name == "nt", reason="needs sparse files")
def test_a_file_over_2_gb(make, tmp_path):
    size = 3 << 30
    head = TensorProto(name="t", data_type=TensorProto.UINT8, dims=[size // 4, 4]).SerializeToString()
    head += varint(tag_of(9)) + varint(size)
    for field in (5, 7):  # initializer, graph
        head = varint(tag_of(field)) + varint(len(head) + size) + head
    with open(tmp_path / "model.onnx", "wb") as file:
        file.write(make.model(outputs=["t"]).SerializeToString() + head)
        file.seek(size - 4, os.SEEK_CUR)
        file.write(bytes([1, 2, 3, 4]))
    with read_model(tmp_path) as model:
        stored = model.graph().outputs[0].constant.stored
        assert stored.read_rows(size // 4 - 1, size // 4).tolist() == [[1, 2, 3, 4]]
