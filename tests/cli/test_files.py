import json
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from kinference.cli.reading import read_files
from kinference.cli.writing import write_npz
from kinference.errors import InputError
from kinference.graph.signature import ValueInfo

A, B = np.array([[5, 7]], np.float32), np.array([[1, 2]], np.float32)


@pytest.fixture(autouse=True)
def input_files(subtract_model):
    np.save("a.npy", A)
    np.save("k=v.npy", A)
    np.savez("both.npz", b=B, a=A)
    Path("b.pb").write_bytes(numpy_helper.from_array(B).SerializeToString())
    Path("named.pb").write_bytes(numpy_helper.from_array(B, "b").SerializeToString())
    np.savez("unnamed.npz", A, B)
    Path("b.json").write_text("[[1, 2]]")
    both = json.dumps({"a": A.tolist(), "b": B.tolist()}, indent=1)
    Path("bom.json").write_text(both, "utf-8-sig", newline="\r\n")
    Path("wide.JSON").write_text(both, "utf-16")


@pytest.mark.parametrize(
    "files",
    [
        "both.npz",
        "unnamed.npz",
        "bom.json",
        "wide.JSON",
        "a.npy b.pb",
        "named.pb a.npy",
        "b=b.json a=a.npy",
        "b.pb a=both.npz",
        "k=v.npy b.pb",
    ],
)
def test_every_format_feeds_the_right_input(command, files):
    outcome = command("run", "model.onnx", *(f"--input={file}" for file in files.split()), "-o", "out.npz")
    assert outcome.rows()[0] == ["file", "float32[1,", "2]", "4,", "5"]
    with np.load("out.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"file": [[4, 5]], "x/sum:0": [[6, 9]]}


def test_files_may_follow_the_model(command):
    for files in (["a.npy", "b.pb"], ["-i", "a.npy", "b.pb"]):
        assert command("run", "model.onnx", *files).rows()[0][-2:] == ["4,", "5"]


def test_numbers_do_not_become_strings():
    Path("words.json").write_text('["a", 1.50]')
    with pytest.raises(InputError, match="only strings"):
        read_files([ValueInfo("words", np.dtype(object), None)], ["words.json"])


def test_outputs_can_be_selected(command):
    rows = command("run", "model.onnx", "-i", "both.npz", "--output", "x/sum:0").rows()
    assert [row[0] for row in rows] == ["x/sum:0", "loaded"]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("bad.json", b"[[1, 2]", "not a valid .json"),
        ("bad.json", b"[[1, 2], [3]]", "differ in length"),
        ("bad.json", b'[[1, "2"]]', "only numbers"),
        ("bad.json", b"[[1, null]]", "only numbers"),
        ("bad.json", b'{"c": 1}', "no input 'c'"),
        ("bad.json", b'{"a": [[1, 2]]}', "given twice"),
        ("bad.json", b'{"b": [[1, 2]], "b": [[3, 4]]}', "appears twice"),
        ("bad.npy", b"", "not a valid .npy"),
        ("bad.npz", b"PK\3\4", "not a valid .npz"),
        ("bad.pb", b"\xff\xff\xff", ""),
        ("bad.csv", b"1,2", "must be .npy"),
    ],
)
def test_a_malformed_file_is_named(command, name, content, complaint):
    Path(name).write_bytes(content)
    line = command("run", "model.onnx", "-i", "a=a.npy", "-i", name).complaint()
    assert name in line and complaint in line


def test_json_may_spell_integers_with_a_point():
    inputs = [ValueInfo("ids", np.dtype("int64"), None)]
    Path("ids.json").write_text("[2.0, 3]")
    np.testing.assert_array_equal(read_files(inputs, ["ids.json"])["ids"], np.array([2, 3], np.int64), strict=True)
    for text in ("[2.5]", "[NaN]", "[Infinity]"):
        Path("ids.json").write_text(text)
        with pytest.raises(InputError, match="whole numbers"):
            read_files(inputs, ["ids.json"])


def test_pickles_are_refused(command):
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", a=np.array([{}]))
    for file in ("objects.npy", "objects.npz"):
        assert "pickled objects" in command("run", "model.onnx", "-i", file).complaint()


def test_missing_files_and_folders_are_named(command):
    assert "absent.npy" in command("run", "model.onnx", "-i", "a=absent.npy").complaint()
    assert "absent/out.npz" in command("run", "model.onnx", "-i", "both.npz", "-o", "absent/out.npz").complaint()


def test_strings_sequences_and_maps_are_saved_without_pickling():
    write_npz(Path("out.npz"), {"s": np.array(["é"], object), "q": [A, {3: 0.5}], "nothing": None})
    with np.load("out.npz") as saved:
        values = {name: saved[name].tolist() for name in saved}
    assert values == {"s": ["é"], "q/0": [[5, 7]], "q/1/keys": [3], "q/1/values": [0.5]}


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    class Interrupting:
        def __array__(self, *arguments, **options):
            raise KeyboardInterrupt

    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(KeyboardInterrupt):
        write_npz(Path("both.npz"), {"first": A, "second": Interrupting()})
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
