"""ONNX's element types as NumPy dtypes."""

from __future__ import annotations

import numpy as np

from kinference.errors import UnsupportedError

_NUMPY_TYPES: dict[int, np.dtype] = {
    1: np.dtype(np.float32),
    2: np.dtype(np.uint8),
    3: np.dtype(np.int8),
    4: np.dtype(np.uint16),
    5: np.dtype(np.int16),
    6: np.dtype(np.int32),
    7: np.dtype(np.int64),
    8: np.dtype(object),  # holds Python str
    9: np.dtype(np.bool_),
    10: np.dtype(np.float16),
    11: np.dtype(np.float64),
    12: np.dtype(np.uint32),
    13: np.dtype(np.uint64),
    14: np.dtype(np.complex64),
    15: np.dtype(np.complex128),
}

_ML_DTYPES_NAMES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}


def element_type_of(dtype: np.dtype) -> int | None:
    """The inverse of `dtype_of`, for NumPy's own types."""
    return next((number for number, known in _NUMPY_TYPES.items() if known == dtype), None)


def dtype_of(element_type: int) -> np.dtype:
    """The dtype for a number of ONNX's `TensorProto.DataType`."""
    if element_type in _NUMPY_TYPES:
        return _NUMPY_TYPES[element_type]
    if element_type not in _ML_DTYPES_NAMES:
        raise UnsupportedError(f"element type {element_type} is not supported")

    import ml_dtypes  # slow to import, and few models need it

    name = _ML_DTYPES_NAMES[element_type]
    if not hasattr(ml_dtypes, name):
        raise UnsupportedError(f"element type {name} needs a newer ml_dtypes: pip install -U ml_dtypes")
    return np.dtype(getattr(ml_dtypes, name))
