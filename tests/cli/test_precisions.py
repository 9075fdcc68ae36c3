import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import kinference as ki
from kinference.cli.accuracy import relative_error
from kinference.cli.memory import peak_memory


@pytest.fixture
def product_model(tmp_path, monkeypatch):
    """A product large enough for integers, with its input in x.npy."""
    monkeypatch.chdir(tmp_path)
    normal = np.random.default_rng(0).standard_normal
    np.save("x.npy", normal((8, 256), np.float32))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 256]) for name in "xy")
    weight = numpy_helper.from_array(normal((256, 256), np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "product", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"


def product(model, precision):
    return ki.load(model, precision=precision).predict({"x": np.load("x.npy")})["y"]


def test_bench_compares_all_precisions_on_the_given_input(command, product_model):
    rows = command("bench", product_model, "-i", "x.npy", "--precision", "all", "--seconds", 0).rows()[-3:]
    assert [row[0] for row in rows] == list(ki.PRECISIONS)
    for row in rows:
        error = relative_error(product(product_model, row[0]), product(product_model, "float32"))
        unit = row.index("MB")
        assert float(row[unit - 1]) > 0
        assert row[unit + 1] == f"{error:.1e}"
    assert "1.00x" in rows[0]


def test_bench_says_when_errors_come_from_generated_inputs(command, product_model):
    assert "inputs are generated" in command("bench", product_model, "--precision", "all", "--seconds", 0).out


def test_peak_memory_is_not_this_process_s(product_model):
    ballast = np.ones(300_000_000, np.uint8)
    assert 0 < peak_memory(product_model, {"x": np.load("x.npy")}, None) < ballast.nbytes
    assert peak_memory("missing.onnx", {}, None) is None


def test_bench_matmul_compares_all_precisions(command):
    _, *rows = command("bench", "--matmul", "64x256x256", "--precision", "all", "--seconds", 0).rows()
    assert [row[2:4] for row in rows] == [*(["kinference", name] for name in ki.PRECISIONS), ["numpy", "float32"]]
    assert all(float(row[-2]) < bound for row, bound in zip(rows, [1e-6, 5e-4, 4e-2, 1e-6]))


@pytest.mark.parametrize("precision", ki.PRECISIONS)
def test_every_command_that_loads_takes_a_precision(command, product_model, precision):
    assert command("run", product_model, "x.npy", "-o", "y.npz", "--precision", precision).rows()
    np.testing.assert_array_equal(np.load("y.npz")["y"], product(product_model, precision))
    assert command("inspect", product_model, "--precision", precision).rows()
    assert command("bench", product_model, "--precision", precision, "--seconds", 0).rows()


@pytest.mark.parametrize("name", ["run", "inspect"])
def test_only_bench_takes_all(command, product_model, name):
    assert "--precision" in command(name, product_model, "--precision", "all").complaint()
