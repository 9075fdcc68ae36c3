import numpy as np
import pytest
from onnx import helper, numpy_helper

from kinference.errors import InputError, ModelError
from kinference.loading import load_data

ARRAY = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("name", ["", "x"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.parametrize("element_type", range(1, 14))
def test_tensors_are_never_taken_for_containers(element_type, shape, name):
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    array = np.full(shape, "é" if element_type == 8 else 8, dtype)
    for tensor in (
        numpy_helper.from_array(array, name),
        helper.make_tensor(name, element_type, shape, array.ravel()),
    ):
        loaded = load_data(tensor.SerializeToString())
        np.testing.assert_array_equal(loaded, array, strict=True)
        assert loaded.flags.writeable


@pytest.mark.parametrize("name", [None, "x"])
@pytest.mark.parametrize(
    "value", [[], [ARRAY], [ARRAY, -ARRAY], [[ARRAY], []], [{1: ARRAY}], {-5: ARRAY, 2**40: ARRAY}, {"é": ARRAY}]
)
def test_sequences_and_maps(tmp_path, value, name):
    convert = numpy_helper.from_list if isinstance(value, list) else numpy_helper.from_dict
    (tmp_path / "input_0.pb").write_bytes(convert(value, name).SerializeToString())
    assert repr(load_data(tmp_path / "input_0.pb")) == repr(value)


@pytest.mark.parametrize("value", [None, ARRAY, [ARRAY, ARRAY]])
def test_optionals(value):
    data = numpy_helper.from_optional(value, "x").SerializeToString()
    assert repr(load_data(data, "optional")) == repr(value)
    assert repr(load_data(data)) == repr(None if value is None else [value])


def test_errors():
    data = numpy_helper.from_array(ARRAY).SerializeToString()
    for arguments, message in [((b"",), "empty"), ((data[:-1],), "damaged"), ((data, "map"), "not a map")]:
        with pytest.raises(ModelError, match=message):
            load_data(*arguments)
    with pytest.raises(InputError, match="kind"):
        load_data(data, "list")
