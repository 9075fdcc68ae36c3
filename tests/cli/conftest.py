from pathlib import Path
from typing import NamedTuple

import pytest
from onnx import TensorProto, helper

from kinference.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def rows(self):
        assert self.status == 0, self.err
        return [line.split() for line in self.out.splitlines()]

    def complaint(self):
        """The one line that a failed command prints."""
        assert self.status != 0
        (line,) = self.err.splitlines()
        assert line.startswith("kinference: error: ")
        return line


@pytest.fixture
def command(capsys):
    def run(*arguments):
        return Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run


@pytest.fixture
def exports():
    return Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def subtract_model(tmp_path, monkeypatch):
    """`file = a - b` and `x/sum:0 = a + b`, in a working directory of its own."""
    monkeypatch.chdir(tmp_path)
    a, b, difference, total = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 2])
        for name in ("a", "b", "file", "x/sum:0")
    )
    nodes = [helper.make_node("Sub", ["a", "b"], ["file"]), helper.make_node("Add", ["a", "b"], ["x/sum:0"])]
    graph = helper.make_graph(nodes, "subtract", [a, b], [difference, total])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    Path("model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"
