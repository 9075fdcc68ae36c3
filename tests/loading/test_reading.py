import json
import os
import pickle
import random
import struct
import subprocess
import sys

import numpy as np
import pytest
from onnx import helper, numpy_helper

from kinference.errors import InputError, KInferenceError, ModelError
from kinference.loading import companion_file, load_data, read_model
from kinference.loading.model_file import restore


@pytest.fixture
def path(model, tmp_path):
    path = tmp_path / "onnx" / "model.onnx"
    path.parent.mkdir()
    path.write_bytes(model.SerializeToString())
    return path


def weight_of(file):
    return file.graph().nodes[0].inputs[1].array()


def test_every_kind_of_source(model, path, weight):
    data = path.read_bytes()
    for source in (path, str(path), path.parent, path.parent.parent, data, memoryview(data), model):
        with read_model(source) as file:
            assert np.array_equal(weight_of(file), weight)
    assert model.SerializeToString() == data
    with pytest.raises(InputError, match="GraphProto"):
        read_model(model.graph)


def test_a_released_model_does_not_need_its_source(path, weight):
    data = bytearray(path.read_bytes())
    files = [read_model(path), read_model(data)]
    for file in files:
        file.release_files()
    path.write_bytes(b"")
    data.clear()
    assert all(np.array_equal(weight_of(file), weight) for file in files)


def test_a_file_cut_during_loading(path):
    file = read_model(path)
    os.truncate(path, 1000)
    with pytest.raises(ModelError, match=r"model\.onnx.*truncated"):
        file.release_files()


def test_pickles_carry_the_weights(path, weight):
    with read_model(path) as file:
        function, (number, skeleton, arrays) = file.__reduce__()
        pickled = pickle.dumps(file)
    path.unlink()
    assert (function, number, len(arrays)) == (restore, 1, 1) and len(skeleton) < 1000
    assert np.array_equal(weight_of(pickle.loads(pickled)), weight)
    with pytest.raises(ModelError, match="format 2"):
        restore(2, "anything")


def test_onnx_is_not_imported_but_still_can_be(path):
    script = """if True:
        import sys
        from kinference.loading import read_model
        read_model(sys.argv[1]).graph()
        assert not {"onnx", "ml_dtypes", "huggingface_hub"} & set(sys.modules)
        import onnx
        assert len(read_model(onnx.load(sys.argv[1])).graph().nodes) == 2
    """
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_companions(path):
    root = path.parent.parent
    for file in (root / "config.json", root / "tokenizer.json", path.parent / "config.json"):
        file.touch()
    for source in (path, path.parent, str(root)):
        assert companion_file(source, "config.json") == path.parent / "config.json"
        assert companion_file(source, "tokenizer.json") == root / "tokenizer.json"
        assert companion_file(source, "absent.json") is None
    assert companion_file(b"bytes", "config.json") is None


def test_missing_files(path):
    with pytest.raises(ModelError, match=r"absent\.onnx': no such file"):
        read_model(path.with_name("absent.onnx"))
    path.rename(path.with_name("encoder.onnx"))
    with pytest.raises(ModelError, match=r"folder without model\.onnx.*'onnx/encoder\.onnx'"):
        read_model(path.parent.parent)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML"),
        (b"PK\x03\x04" + bytes(40), "zip"),
        (struct.pack("<Q", 8) + json.dumps({"w": 1}).encode(), "safetensors"),
        (pickle.dumps({"w": 1}), "pickle"),
        (b"some words\n", "not ONNX"),
        (numpy_helper.from_array(np.ones(3)).SerializeToString(), "no graph"),
    ],
)
def test_files_that_are_not_models(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ModelError, match=rf"\A'.*model\.onnx': .*{cause}.*\Z"):
        read_model(path)


def test_every_cut_is_reported(model):
    data = model.SerializeToString()
    for size in [*range(1, 200), *range(len(data) - 400, len(data))]:
        with pytest.raises(ModelError, match="truncated"):
            read_model(data[:size])


def mutations(data, positions, count):
    generator = random.Random(0)
    for _ in range(count):
        mutated = bytearray(data)
        for position in generator.sample(positions, generator.randint(1, 3)):
            width = generator.choice([1] * 8 + [0, 2])
            mutated[position : position + width] = [generator.randrange(generator.choice([32, 256]))]
        yield mutated


def test_damage_raises_only_our_errors(make, model, tmp_path):
    (tmp_path / "data").write_bytes(bytes(64))
    external = model.graph.initializer.add(name="e", data_type=1, dims=[2, 2], data_location=1)
    for key, value in {"location": "data", "offset": "8", "length": "16"}.items():
        external.external_data.add(key=key, value=value)
    values = helper.make_tensor("s", 10, [2], [1, 2])
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, helper.make_tensor("", 7, [2], [0, 3]), [4])
    )
    body = make.graph([helper.make_node("Constant", [], ["c"], value_strings=["a"])], ["i"], ["c", "h"])
    model.graph.node.append(helper.make_node("Loop", ["x"], ["z"], body=body, t=values, axes=[1], mode="m"))
    model.graph.initializer[1].CopyFrom(helper.make_tensor("b", 22, [3], [1, 2, 3]))
    data = model.SerializeToString()
    start = data.index(model.graph.initializer[0].raw_data)
    structure = [*range(start), *range(start + 96 * 64 * 4, len(data))]
    loaded = 0
    for mutated in mutations(data, structure, 3000):
        try:
            with read_model(mutated, tmp_path) as file:
                file.graph()
                file.release_files()
            loaded += 1
        except KInferenceError as error:
            assert "\n" not in str(error)
    assert 30 < loaded < 2000


def test_damaged_data_raises_only_our_errors():
    data = numpy_helper.from_list([{1: np.ones(2, np.float32)}, {2: np.ones(1, np.float32)}]).SerializeToString()
    for mutated in mutations(data, range(len(data)), 2000):
        try:
            load_data(mutated)
        except KInferenceError as error:
            assert "\n" not in str(error)
