"""OrtValue, in the CPU's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kinference.compat.onnxruntime.errors import InvalidArgument, refusal
from kinference.compat.onnxruntime.signature import tensor_type
from kinference.graph.dtypes import dtype_of, element_type_of


class OrtValue:
    """Shares the memory of the array that it is made from."""

    def __init__(self, content: Any) -> None:
        self._content = content

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        check_on_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        check_on_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> np.ndarray:
        if not self.is_tensor():
            raise InvalidArgument("this OrtValue holds no tensor")
        return self._content

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        array, given = self.numpy(), unwrapped(data)
        if given.dtype != array.dtype or given.size != array.size:
            raise RuntimeError(f"an OrtValue of {described(array)} cannot take {described(given)}")
        array[...] = given.reshape(array.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return tensor_type(self.numpy().dtype)

    def element_type(self) -> int | None:
        return element_type_of(self.numpy().dtype)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and all(isinstance(item, np.ndarray) for item in self._content)

    def is_sparse_tensor(self) -> bool:
        return False


def unwrapped(value: Any) -> Any:
    return value._content if isinstance(value, OrtValue) else value


def described(array: np.ndarray) -> str:
    return f"{array.dtype}{list(array.shape)}"


def check_on_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise refusal(f"values and bindings on the device {device_type!r}", "pass NumPy arrays to run")


def array_at(address: int, element_type: Any, shape: Sequence[int] | None) -> np.ndarray:
    """A view of the caller's memory, which the caller has to keep alive."""
    if element_type is None or shape is None:
        raise ValueError("a buffer needs its element_type and its shape")
    dtype, sizes = _dtype(element_type), [int(size) for size in shape]
    if dtype.hasobject or not dtype.itemsize or min(sizes, default=0) < 0:
        raise InvalidArgument(f"a buffer cannot hold {dtype}{sizes}")
    if not (count := math.prod(sizes)):
        return np.empty(sizes, dtype)
    if address <= 0:
        raise InvalidArgument(f"a buffer of {dtype}{sizes} cannot lie at the address {address}")
    return np.ndarray(sizes, dtype, memoryview((ctypes.c_char * (count * dtype.itemsize)).from_address(address)))


def _dtype(element_type: Any) -> np.dtype:
    """From a NumPy type, or from ONNX's number for one."""
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)
