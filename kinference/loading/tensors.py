"""TensorProto and SparseTensorProto -> arrays and stored tensors."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kinference.errors import ModelError
from kinference.graph import StoredTensor
from kinference.graph.dtypes import dtype_of
from kinference.loading.schema import Message
from kinference.loading.sources import ByteSource

LARGE = 16 * 1024  # a tensor of this many bytes is left in its file
MAX_DENSIFIED_BYTES = 1 << 30  # a few bytes of sparse tensor can ask for any amount of memory
EXTERNAL = 1  # TensorProto.DataLocation
STRING = 8  # TensorProto.DataType

_MAX_RANK = 64  # NumPy's
_PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}
# Where the elements are when not in raw_data. Every other type has its bit patterns in int32_data.
_TYPED_FIELDS = {
    1: ("float_data", np.float32),
    7: ("int64_data", np.int64),
    11: ("double_data", np.float64),
    12: ("uint64_data", np.uint64),
    13: ("uint64_data", np.uint64),
    14: ("float_data", np.float32),
    15: ("double_data", np.float64),
}


class Layout(NamedTuple):
    """What a tensor declares, before anything is allocated for it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    elements: int
    bits: int  # of one element in the file

    @staticmethod
    def of(tensor: Message) -> Layout:
        element_type = tensor.data_type
        if element_type <= 0:
            raise ModelError(f"{describe(tensor)} has no element type")
        dtype = dtype_of(element_type)
        shape = _checked_shape(tensor.dims[:], tensor)
        return Layout(shape, dtype, math.prod(shape), _PACKED_BITS.get(element_type, 8 * dtype.itemsize))

    @property
    def nbytes(self) -> int:
        return (self.elements * self.bits + 7) // 8

    def require(self, tensor: Message, present: int, needed: int, unit: str = "bytes") -> None:
        if present != needed:
            raise ModelError(f"{describe(tensor)} of shape {self.shape} needs {needed} {unit} but has {present}")

    def from_bytes(self, data: np.ndarray) -> np.ndarray:
        """The elements in an array of bytes, with the padding of a last packed byte."""
        return (_unpack(data, self.bits) if self.bits < 8 else data).view(self.dtype)


def describe(tensor: Message) -> str:
    return f"tensor {tensor.name!r}" if tensor.name else "a tensor"


def typed_field(element_type: int) -> tuple[str, type]:
    return _TYPED_FIELDS.get(element_type, ("int32_data", np.int32))


def decode_text(data: bytes) -> str:
    """Strings should be UTF-8, but some hold binary data, which this keeps recoverable."""
    return data.decode("utf-8", "surrogateescape")


def to_array(tensor: Message) -> np.ndarray:
    """The data that a tensor holds itself, read-only."""
    layout = Layout.of(tensor)
    if tensor.data_location == EXTERNAL:
        raise ModelError(f"{describe(tensor)} is marked as external, but no file is known for it")
    if tensor.data_type == STRING:
        layout.require(tensor, len(tensor.string_data), layout.elements, "strings")
        elements = np.array([decode_text(string) for string in tensor.string_data], object)
    elif raw := tensor.raw_data:
        layout.require(tensor, len(raw), layout.nbytes)
        elements = layout.from_bytes(np.frombuffer(raw, np.uint8))
    else:
        elements = _typed_elements(tensor, layout)
    array = elements[: layout.elements].reshape(layout.shape)
    array.setflags(write=False)
    return array


def in_source(layout: Layout, source: ByteSource, offset: int) -> StoredTensor:
    """The tensor whose little-endian bytes start at `offset`."""
    row_shape = layout.shape[1:]
    row_size = math.prod(row_shape)

    def read_elements(first: int, stop: int) -> np.ndarray:
        skipped = first % 8 if layout.bits < 8 else 0  # every eighth packed element starts a byte
        count = skipped + stop - first
        data = source.read(offset + (first - skipped) * layout.bits // 8, (count * layout.bits + 7) // 8)
        return layout.from_bytes(data)[skipped:count]

    def read_rows(start: int, stop: int) -> np.ndarray:
        rows = range(layout.shape[0])[start:stop]
        first = rows.start * row_size
        return read_elements(first, first + len(rows) * row_size).reshape(len(rows), *row_shape)

    return StoredTensor(layout.shape, layout.dtype, read_rows, in_file=True, read_elements=read_elements)


def densify(sparse: Message, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The read-only dense form of a sparse tensor, given its decoded values and indices."""
    shape = _checked_shape(sparse.dims[:], sparse.values)
    size, name = math.prod(shape), describe(sparse.values)
    if size * values.itemsize > MAX_DENSIFIED_BYTES:
        raise ModelError(f"{name} is sparse, and of shape {shape} it exceeds the limit of 1 GiB when dense")
    index_shapes = ((values.size,), (values.size, len(shape)))
    if values.ndim != 1 or indices.dtype.kind != "i" or indices.shape not in index_shapes:
        raise ModelError(f"{name} is sparse, and its indices do not match its values")
    indices = indices.astype(np.int64)
    if ((indices < 0) | (indices >= np.array(size if indices.ndim == 1 else shape))).any():
        raise ModelError(f"{name} is sparse, and has an index outside its shape {shape}")
    if indices.ndim == 2:
        indices = indices @ np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    dense = np.full(size, "", object) if values.dtype == object else np.zeros(size, values.dtype)
    dense[indices] = values
    dense.setflags(write=False)
    return dense.reshape(shape)


def _checked_shape(dims: list[int], tensor: Message) -> tuple[int, ...]:
    # NumPy refuses even an empty array whose other axes overflow.
    if dims and (len(dims) > _MAX_RANK or min(dims) < 0 or math.prod(filter(None, dims)) >= 1 << 58):
        raise ModelError(f"{describe(tensor)} has the impossible shape {tuple(dims[: _MAX_RANK + 1])}")
    return tuple(dims)


def _typed_elements(tensor: Message, layout: Layout) -> np.ndarray:
    field, field_type = typed_field(tensor.data_type)
    numbers: np.ndarray = np.array(getattr(tensor, field), field_type)
    if layout.dtype == np.bool_:
        numbers = numbers != 0
    elif numbers.itemsize > layout.dtype.itemsize:
        numbers = numbers.astype(f"u{layout.dtype.itemsize}")
    if layout.bits == 6:  # packed in raw_data, but one element to a number here
        layout = layout._replace(bits=8)
        numbers &= 0x3F
    layout.require(tensor, numbers.nbytes, layout.nbytes)
    return layout.from_bytes(numbers.view(np.uint8))


def _unpack(data: np.ndarray, bits: int) -> np.ndarray:
    """One byte for each element of `bits` bits, packed from the lowest bit up."""
    if 8 % bits == 0:
        return (data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1).ravel()
    stream = np.unpackbits(data, count=data.size * 8 // bits * bits, bitorder="little")
    return np.packbits(stream.reshape(-1, bits), axis=1, bitorder="little").ravel()
