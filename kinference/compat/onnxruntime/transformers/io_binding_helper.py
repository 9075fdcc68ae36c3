"""From onnxruntime's type strings to the types of NumPy, torch and ONNX."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from kinference.compat.onnxruntime.session import InferenceSession
from kinference.compat.onnxruntime.signature import NodeArg, tensor_type
from kinference.graph.dtypes import dtype_of

_BFLOAT16 = 16
_ELEMENT_TYPES = {tensor_type(dtype_of(number)): number for number in range(1, _BFLOAT16)}
_ELEMENT_TYPES["tensor(bfloat16)"] = _BFLOAT16  # spelled out, since its dtype is slow to import


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in _ELEMENT_TYPES:
            raise ValueError(f"{ort_type} is not a tensor of a common element type")
        return _ELEMENT_TYPES[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        return dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        name = np.dtype(numpy_type).name
        if (found := getattr(importlib.import_module("torch"), name, None)) is None:
            raise ValueError(f"torch has no type for {name}")
        return found

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type[np.generic]:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type[np.generic]]:
        every = ort_session.get_inputs() + ort_session.get_outputs()
        return {each.name: TypeHelper.ort_type_to_numpy_type(each.type) for each in every}


def _type_of(arguments: list[NodeArg], name: str) -> str:
    for argument in arguments:
        if argument.name == name:
            return argument.type
    raise ValueError(f"{name!r} is not among {[argument.name for argument in arguments]}")
