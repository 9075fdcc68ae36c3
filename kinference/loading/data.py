"""Serialized tensors, sequences, maps and optionals, as in ONNX's test data.

The bytes do not say which message they are, and protobuf would parse most of them as any of the four. So each
reader here refuses fields that do not belong to its kind, and the first that accepts the bytes decides.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from kinference.errors import InputError, ModelError
from kinference.loading.diagnosis import diagnosing
from kinference.loading.schema import parse
from kinference.loading.sources import Bytes, FileSource, MemorySource
from kinference.loading.tensors import STRING, decode_text, densify, to_array
from kinference.loading.wire import VARINT, FieldReader, read_varint, tag_of

_NAME, _TYPE = tag_of(1), tag_of(2, VARINT)
_KEY, _PACKED_KEYS, _STRING_KEY, _VALUES = tag_of(3, VARINT), tag_of(3), tag_of(4), tag_of(5)
_CONTAINER_TAGS = {_NAME, _TYPE, _KEY, *map(tag_of, range(3, 8))}
_TENSOR_NAME = tag_of(8)
_UINT64 = 13


def load_data(path_or_bytes: str | os.PathLike[str] | Bytes, kind: str | None = None) -> Any:
    """Read a TensorProto as an array, a SequenceProto as a list, a MapProto as a dict, or an OptionalProto.

    An optional with a value has the same bytes as a sequence of one, and an empty one that states its type
    the same as an empty sequence. Both are taken as sequences, unless `kind` is "optional". The other kinds
    are "tensor", "sequence" and "map".
    """
    if kind is not None and kind not in _READERS:
        raise InputError(f"kind must be one of {', '.join(_READERS)}, not {kind!r}")
    if not isinstance(path_or_bytes, str | os.PathLike | Bytes):
        raise InputError(f"data is a path or bytes, not {type(path_or_bytes).__name__}")
    source = (
        MemorySource(path_or_bytes, "the data given as bytes")
        if isinstance(path_or_bytes, Bytes)
        else FileSource(Path(path_or_bytes))
    )
    with closing(source), diagnosing(source):
        data = source.read(0, source.size).tobytes()
        try:
            return _READERS[kind](data) if kind else _any_kind(data)
        except RecursionError:
            raise ModelError("is nested too deeply") from None


def tensor_name(path: Path) -> str:
    """The name stored in a serialized tensor, or "" if it has none."""
    with closing(FileSource(path)) as source, diagnosing(source):
        for tag, _, content, end in FieldReader(source).fields(0, source.size):
            if tag == _TENSOR_NAME:
                return decode_text(source.read(content, end - content).tobytes())
    return ""


def _any_kind(data: bytes) -> Any:
    tags = (tag for tag, *_ in FieldReader(MemorySource(data, "")).fields(0, len(data)))
    if data and all(tag in _CONTAINER_TAGS for tag in tags):
        fields = _fields(data)
        # A tensor may have packed dimensions where the others have their name.
        if all(decode_text(name).isprintable() for name in fields.get(_NAME, ())):
            for reader in (_sequence, _map) if _declared_type(fields) else (_optional,):
                with suppress(ModelError):
                    return reader(data)
    return _tensor(data)


def _tensor(data: bytes) -> np.ndarray:
    return to_array(parse("TensorProto", data)).copy()


def _sparse_tensor(data: bytes) -> np.ndarray:
    sparse = parse("SparseTensorProto", data)
    return densify(sparse, to_array(sparse.values), to_array(sparse.indices)).copy()


def _sequence(data: bytes) -> list[Any]:
    fields = _fields(data)
    element_type = _declared_type(fields)
    element_tag = tag_of(element_type + 2)
    if element_type > len(_ELEMENT_READERS) or fields.keys() - {_NAME, _TYPE, element_tag if element_type else 0}:
        raise ModelError("is not a sequence or an optional")
    return [_ELEMENT_READERS[element_type](element) for element in fields.get(element_tag, ())]


def _optional(data: bytes) -> Any:
    elements = _sequence(data)
    if len(elements) > 1:
        raise ModelError("is a sequence, not an optional")
    return elements[0] if elements else None


def _map(data: bytes) -> dict[Any, Any]:
    fields = _fields(data)
    key_type = _declared_type(fields)
    key_tags = {_STRING_KEY} if key_type == STRING else {_KEY, _PACKED_KEYS}
    if _VALUES not in fields or fields.keys() - {_NAME, _TYPE, _VALUES, *key_tags}:
        raise ModelError("is not a map")
    keys: list[Any] = [decode_text(key) for key in fields.get(_STRING_KEY, ())]
    numbers, position = b"".join(fields.get(_KEY, []) + fields.get(_PACKED_KEYS, [])), 0
    while position < len(numbers):
        key, position = read_varint(numbers, position)
        keys.append(key - (1 << 64) if key >> 63 and key_type != _UINT64 else key)
    values = _sequence(b"".join(fields[_VALUES]))
    if len(keys) != len(values):
        raise ModelError(f"is a map with {len(keys)} keys but {len(values)} values")
    return dict(zip(keys, values))


def _fields(data: bytes) -> dict[int, list[bytes]]:
    """The contents of a message's fields, by tag."""
    fields: dict[int, list[bytes]] = {}
    for tag, _, content, end in FieldReader(MemorySource(data, "")).fields(0, len(data)):
        fields.setdefault(tag, []).append(data[content:end])
    return fields


def _declared_type(fields: dict[int, list[bytes]]) -> int:
    return read_varint(fields[_TYPE][-1], 0)[0] if _TYPE in fields else 0


_READERS: dict[str, Callable[[bytes], Any]] = {
    "tensor": _tensor,
    "sequence": _sequence,
    "map": _map,
    "optional": _optional,
}
# By SequenceProto.DataType, which OptionalProto shares. The elements are in the field numbered two higher.
_ELEMENT_READERS: dict[int, Callable[[bytes], Any]] = {
    1: _tensor,
    2: _sparse_tensor,
    3: _sequence,
    4: _map,
    5: _optional,
}
