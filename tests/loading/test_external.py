import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from kinference.errors import ModelError
from kinference.loading import read_model


def external(weight, **entries):
    tensor = TensorProto(name="w", data_type=1, dims=weight.shape, data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.tobytes() if isinstance(content, np.ndarray) else content.SerializeToString())
    return path


def output_of(*source):
    with read_model(*source) as file:
        return file.graph().outputs[0].array()


@pytest.mark.parametrize("one_file", [True, False])
def test_large_and_small_tensors_anywhere(make, weight, tmp_path, one_file):
    arrays = {f"w{index}": weight + index for index in range(110)} | {"small": weight[0]}
    constant = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(-weight, "c"))
    branch = helper.make_node("If", [], ["y"], then_branch=make.graph([constant], [], ["c"]))
    onnx.save(
        make.model([branch], [], list(arrays), arrays),
        tmp_path / "model.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=one_file,
        size_threshold=0,
        convert_attribute=True,
    )
    with read_model(tmp_path) as file:
        assert sum(tensor.in_file for tensor in file.tensors) == (111 if one_file else 100)
        pickled = pickle.dumps(file)
    graph = pickle.loads(pickled).graph()
    assert all(np.array_equal(value.array(), arrays[value.name]) for value in graph.outputs)
    assert np.array_equal(graph.nodes[0].attributes["then_branch"].outputs[0].array(), -weight)


def test_a_model_in_memory_needs_the_folder(make, weight, tmp_path):
    write(tmp_path / "data", weight)
    model = make.holding(external(weight[1:], location="data", offset=256))
    with pytest.raises(ModelError, match="external_data_folder"):
        read_model(model)
    assert np.array_equal(output_of(model, tmp_path), weight[1:])


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../data"}, "relative path"),
        ({"location": "sub/../data"}, "relative path"),
        ({"location": "..\\data"}, "relative path"),
        ({"location": "/data"}, "relative path"),
        ({"location": "C:data"}, "relative path"),
        ({"location": ""}, "relative path"),
        ({"location": "absent"}, "no such file"),
        ({"location": "sub"}, "is a folder"),
        ({"location": "sub/pointer"}, "git lfs pull"),
        ({"location": "data", "offset": 4}, "truncated"),
        ({"location": "data", "offset": -4}, "not a number"),
        ({"location": "data", "length": 2**50}, "needs 24576 bytes"),
        ({}, "no file is known"),
    ],
)
def test_bad_entries(make, weight, tmp_path, entries, message):
    write(tmp_path / "data", weight)
    write(tmp_path / "sub" / "pointer", np.array(b"version https://git-lfs.github.com/spec/v1\n"))
    with pytest.raises(ModelError, match=f"model.onnx.*'w'.*{message}"):
        output_of(write(tmp_path / "model.onnx", make.holding(external(weight, **entries))))


def test_tensors_in_functions_are_checked(make, weight, tmp_path):
    node = helper.make_node("Constant", [], ["c"], value=external(weight, location="../data"))
    model = make.model()
    model.functions.append(helper.make_function("mine", "F", [], ["c"], [node], model.opset_import))
    with pytest.raises(ModelError, match="relative path"):
        read_model(model, tmp_path)


@pytest.mark.parametrize(
    ("target", "allowed"),
    [
        ("hub/models--a--b/blobs/data", True),
        ("hub/blobs/12/data", True),
        ("hub/models--a--other/blobs/data", False),
        ("private/data", False),
    ],
)
def test_links_in_the_hub_cache(make, weight, tmp_path, target, allowed):
    repository = tmp_path / "hub" / "models--a--b"
    folder = repository / "snapshots" / "revision" / "onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to(
        write(repository / "blobs/model", make.holding(external(weight, location="d")))
    )
    (repository / "blobs/link").symlink_to(write(tmp_path / target, weight))
    (folder / "d").symlink_to("../../../blobs/link")
    if not allowed:
        with pytest.raises(ModelError, match="links outside"):
            read_model(folder)
    assert np.array_equal(output_of(folder, None if allowed else (tmp_path / target).parent), weight)
