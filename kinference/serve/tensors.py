"""Values as the Open Inference Protocol spells them, in JSON or as bytes.

The protocol has only tensors. A sequence travels as BYTES with a JSON document for each item, and a map as one.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic_core import to_json

from kinference.graph.dtypes import dtype_of
from kinference.graph.signature import ValueInfo
from kinference.serve.fields import parsed
from kinference.serve.refusal import Refusal

BYTES = "BYTES"
DATATYPES = {  # with ONNX's numbers for them
    **{"BOOL": 9, "UINT8": 2, "UINT16": 4, "UINT32": 12, "UINT64": 13, "INT8": 3, "INT16": 5, "INT32": 6},
    **{"INT64": 7, "FP16": 10, "FP32": 1, "FP64": 11, "BF16": 16, BYTES: 8},
}
_BY_NAME = {"bfloat16": "BF16"} | {dtype_of(n).name: name for name, n in DATATYPES.items() if name != "BF16"}
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "O": {str}}
_LENGTH = struct.Struct("<I")
_ELEMENTS_A_PIECE = 8192  # under a millisecond, for which the GIL is held


@lru_cache(maxsize=64)  # NumPy works out a type's name anew each time.
def datatype_of(dtype: np.dtype | None) -> str:
    """Types of a few bits, which the protocol lacks, are widened."""
    if dtype is None:
        return "FP32"
    if dtype.kind == "c":
        raise Refusal("the protocol has no complex numbers", "model")
    return _BY_NAME.get(dtype.name) or ("INT8" if "int" in dtype.name else "FP32")


def metadata(info: ValueInfo) -> dict[str, Any]:
    if info.kind != "tensor":
        return {"name": info.name, "datatype": BYTES, "shape": [1 if info.kind == "map" else -1]}
    shape = [-1] if info.shape is None else [size if type(size) is int else -1 for size in info.shape]
    return {"name": info.name, "datatype": datatype_of(info.dtype), "shape": shape}


def from_list(data: list[Any], datatype: str, shape: list[int], field: str) -> np.ndarray:
    """`data` is flat or nested."""
    dtype = dtype_of(DATATYPES[datatype])
    while (types := set(map(type, data))) == {list} and len(set(map(len, data))) == 1:
        data = [item for row in data for item in row]
    if not types <= _JSON_TYPES.get(dtype.kind, {int, float}):
        raise Refusal(f"must hold only {datatype} values, flat or in rows of one length", field)
    try:
        with np.errstate(over="ignore"):
            flat = np.array(data, np.float64 if datatype == "BF16" else dtype).astype(dtype, copy=False)
    except OverflowError:
        raise Refusal(f"holds a number that does not fit {datatype}", field) from None
    return _shaped(flat, shape, field)


def from_bytes(data: memoryview, datatype: str, shape: list[int], field: str) -> np.ndarray:
    if datatype == BYTES:
        return _shaped(np.array(_strings(data, field), object), shape, field)
    dtype = dtype_of(DATATYPES[datatype])
    if len(data) != (wanted := math.prod(shape) * dtype.itemsize):
        raise Refusal(f"is {len(data)}, but {datatype} of shape {shape} takes {wanted} bytes", field)
    flat = np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
    return _shaped(flat if flat.flags.aligned else flat.copy(), shape, field)


def _strings(data: memoryview, field: str) -> list[str]:
    strings, at = [], 0
    try:
        while at < len(data):
            start = at + _LENGTH.size
            at = start + _LENGTH.unpack_from(data, at)[0]
            strings.append(str(data[start:at], "utf-8"))
    except (struct.error, UnicodeError):
        at = -1
    if at != len(data):
        raise Refusal("must cover strings in UTF-8, each after its length in four bytes", field)
    return strings


def _shaped(flat: np.ndarray, shape: list[int], field: str) -> np.ndarray:
    try:
        return flat.reshape(shape)
    except ValueError:
        raise Refusal(f"has {flat.size} elements, which do not make the shape {shape}", field) from None


def as_input(info: ValueInfo | None, array: np.ndarray, field: str) -> Any:
    if info is None or info.kind == "tensor":
        return array
    if not array.dtype.hasobject or (info.kind == "map" and array.size != 1):
        raise Refusal(f"is a {info.kind}, so it must be BYTES with a JSON document for each item or map", field)
    items = [parsed(text, field) for text in array.flat]
    if info.keys is not None and not info.keys.hasobject:
        try:
            items = [{int(key): value for key, value in item.items()} for item in items]
        except (AttributeError, ValueError):
            raise Refusal("must hold objects whose keys are integers", field) from None
    return items[0] if info.kind == "map" else items


def as_output(value: Any) -> tuple[str, np.ndarray]:
    if not isinstance(value, np.ndarray):
        items = value if isinstance(value, list) else [value]
        value = np.array([to_json(_plain(item)).decode() for item in items], object)
    datatype = datatype_of(value.dtype)
    return datatype, value.astype(dtype_of(DATATYPES[datatype]), copy=False)


def _plain(item: Any) -> Any:
    if isinstance(item, dict):
        return {_plain(key): _plain(value) for key, value in item.items()}
    return item.tolist() if isinstance(item, np.ndarray | np.generic) else item


def to_list(array: np.ndarray) -> Iterator[bytes]:
    """Its flat JSON, without the brackets, in pieces."""
    flat = array.ravel()
    for start in range(0, flat.size, _ELEMENTS_A_PIECE):
        yield b"," * bool(start) + to_json(flat[start : start + _ELEMENTS_A_PIECE].tolist())[1:-1]


def to_bytes(array: np.ndarray) -> bytes | memoryview:
    if array.dtype.hasobject:
        encoded = (text.encode() for text in array.flat)
        return b"".join(_LENGTH.pack(len(each)) + each for each in encoded)
    return array.ravel().view(np.uint8).data
