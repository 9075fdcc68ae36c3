"""IOBinding, OrtValue and TypeHelper."""

import numpy as np
import pytest
from compat.both import FEED, INDICES, LOOKUP, STATES, X, Y, Z, drop_in, listed, on_both
from onnx import TensorProto

from kinference.compat.onnxruntime.transformers.io_binding_helper import TypeHelper


def bound(ort):
    session = ort.InferenceSession(LOOKUP)
    binding = ort.IOBinding(session)
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    return session, binding


@on_both
def test_outputs_come_in_the_order_of_binding(ort):
    session, binding = bound(ort)
    binding.bind_output("z")
    binding.bind_output("y", "cpu")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert listed(binding.copy_outputs_to_cpu()) == listed(v.numpy() for v in binding.get_outputs()) == [Z, Y]
    binding.clear_binding_outputs()
    assert binding.get_outputs() == []


@on_both
@pytest.mark.parametrize("element_type", [np.float32, TensorProto.FLOAT])
def test_buffers_are_read_and_written_where_they_lie(ort, element_type):
    session, binding = bound(ort)
    x, y, z = np.zeros_like(X), np.zeros((2, 2), np.float32), np.zeros((2, 2), np.float32)
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(z))
    x[:] = X
    session.run_with_iobinding(binding)
    assert listed([y, z]) == [Y, Z]
    copies = binding.copy_outputs_to_cpu()
    x[:] = 0
    session.run_with_iobinding(binding)
    assert not y.any() and listed(copies) == [Y, Z]


@on_both
def test_an_empty_input_can_be_bound(ort):
    session, binding = bound(ort)
    binding.bind_input("i", "cpu", 0, np.int64, (0,), INDICES.ctypes.data)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [0, 2]


@on_both
@pytest.mark.parametrize("buffer", [np.zeros((1, 2), np.float32), np.zeros((2, 2), np.int8)])
def test_a_buffer_that_does_not_fit_is_left_alone(ort, buffer):
    session, binding = bound(ort)
    binding.bind_output("z", "cpu", 0, buffer.dtype.type, buffer.shape, buffer.ctypes.data)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert not buffer.any()


@on_both
def test_missing_and_unknown_bindings_are_errors(ort):
    session, binding = bound(ort)
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError, match="absent"):
        binding.bind_cpu_input("absent", X)
    binding.bind_output("z")
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("cuda", 0, np.float32, (3, 2), X.ctypes.data), "NotImplemented"),
        (("cpu", 0, np.float32, (3, 2), 0), "InvalidArgument"),
        (("cpu", 0, np.float32, (-1, 2), X.ctypes.data), "InvalidArgument"),
        (("cpu", 0, object, (1,), X.ctypes.data), "InvalidArgument"),
    ],
)
def test_a_buffer_that_cannot_be_read_is_refused(arguments, error):
    with pytest.raises(getattr(STATES[drop_in], error)):
        bound(drop_in)[1].bind_input("x", *arguments)


@on_both
def test_values(ort):
    value = ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
    value.update_inplace(X)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    assert (value.device_name(), value.is_tensor(), value.tensor_size_in_bytes()) == ("cpu", True, 24)
    indices = ort.OrtValue.ortvalue_from_numpy(INDICES)
    assert indices.data_ptr() == INDICES.ctypes.data
    (z,) = ort.InferenceSession(LOOKUP).run_with_ort_values(["z"], {"x": value, "i": indices})
    assert z.numpy().tolist() == Z
    with pytest.raises(RuntimeError):
        value.update_inplace(X[:1])


def test_type_helper_reads_a_sessions_type_strings():
    session = drop_in.InferenceSession(LOOKUP)
    types = {"x": np.float32, "i": np.int64, "y": np.float32, "z": np.float32}
    assert TypeHelper.get_io_numpy_type_map(session) == types
    assert TypeHelper.ort_type_to_onnx_type(TypeHelper.get_input_type(session, "i")) == TensorProto.INT64
    assert TypeHelper.ort_type_to_numpy_type("tensor(bool)") is np.bool_
    with pytest.raises(ValueError, match="seq"):
        TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")
