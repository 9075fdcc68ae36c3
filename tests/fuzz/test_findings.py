"""One example of each kind of fault that a fuzzer has found."""

import numpy as np
import pytest
from optimize.building import Builder

import kinference as ki


def load(g, outputs, device="cpu"):
    return ki.load(g.model(outputs), device)


@pytest.mark.parametrize("device", ["cpu", "numpy"])
@pytest.mark.parametrize(
    "op, attributes, cause",
    [
        ("Softmax", {"axis": "last"}, "an integer for the attribute 'axis'"),
        ("LeakyRelu", {"alpha": [0.5]}, "a number for the attribute 'alpha'"),
        ("MaxPool", {"kernel_shape": 2}, "a list of integers for the attribute 'kernel_shape'"),
        ("MaxPool", {"kernel_shape": [2.0]}, "a list of integers for the attribute 'kernel_shape'"),
        ("If", {"then_branch": 1, "else_branch": 2}, "a graph for the attribute"),
    ],
)
def test_an_attribute_of_the_wrong_kind_is_refused(device, op, attributes, cause):
    g = Builder()
    with pytest.raises(ki.ModelError, match=cause):
        load(g, g.node(op, g.fed(np.ones((1, 1, 4), np.float32)), **attributes), device)


def test_a_transposed_convolution_with_bad_attributes_and_an_input_of_unknown_rank():
    g = Builder()
    y = g.input(1, 2, 3, ranked=False).ConvTranspose(g.weight(2, 2, 1), kernel_shape=[1, 1])
    with pytest.raises(ki.ExecutionError, match="kernel_shape is"):
        load(g, y).predict(g.feed())


@pytest.mark.filterwarnings("error")
def test_an_infinite_scale_loads_without_a_warning():
    g = Builder()
    w = g.node("DequantizeLinear", np.zeros((4, 4), np.int8), np.float32(np.inf))
    (y,) = load(g, g.input(4, 4) + w).predict(g.feed()).values()
    assert np.isnan(y).all()
