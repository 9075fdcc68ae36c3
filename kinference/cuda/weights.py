"""One model's constants on its GPU. Once a weight is there, that is its only copy."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from kinference.cuda.runtime import cupy, on_gpu, synchronize
from kinference.errors import UnsupportedError
from kinference.graph import QuantizedWeight, Value, Weight

_FINGERPRINT_LENGTH = 64


class DeviceWeights:
    def __init__(self, device_number: int) -> None:
        self._device_number = device_number
        self._uploaded: dict[Hashable, Any] = {}
        self._matrices: dict[Hashable, Any] = {}  # by a fingerprint that transposing does not change

    def upload(self, constants: Sequence[Value], by_columns: bool = False) -> Any:
        """The constants side by side along their last axis. `by_columns` asks for contiguous columns.

        The layout is that of the first request, or of a matrix that it is tied to.
        """
        first = constants[0].constant
        if len(constants) == 1 and type(first) is Weight and first.transposed:
            return self.upload([Value.of(first.transpose())]).T
        key = tuple(map(_identity, constants))
        if key not in self._uploaded:
            try:
                with cupy().cuda.Device(self._device_number):
                    self._uploaded[key] = self._first_upload(constants, by_columns)
            except MemoryError as error:
                raise UnsupportedError(
                    f"cuda:{self._device_number} is out of memory for the model's weights: {error}"
                ) from error
        return self._uploaded[key]

    def _first_upload(self, constants: Sequence[Value], by_columns: bool) -> Any:
        parts = [_read(value) for value in constants]
        whole = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        array = self._tied(whole)
        if array is None:
            # `set` copies from where the data lies, whereas `asarray` would leave a pinned copy in CuPy's pool.
            array = cupy().empty(whole.shape, whole.dtype)
            array.set(np.asarray(whole, order="C"))
            if by_columns:
                array = cupy().ascontiguousarray(array.T).T
            synchronize()  # any stream may read it
            if whole.ndim == 2:
                self._matrices[_fingerprint(whole)] = array
        start = 0
        for value in constants:
            weight = value.constant
            width = value.shape[-1] if value.shape else 0
            if type(weight) is Weight and not weight.stored.kept:
                own = array[..., start : start + width]
                read_back = partial(self._read_back, own.T if weight.transposed else own, weight.stored.dtype)
                weight.stored.move_to(read_back)
            start += width  # type: ignore[assignment]
        return array

    def _tied(self, matrix: np.ndarray) -> Any:
        """An uploaded matrix with the same bits. Exporters store an embedding again, transposed, as the head."""
        known = self._matrices.get(_fingerprint(matrix)) if matrix.ndim == 2 and matrix.dtype.kind == "f" else None
        if known is None:
            return None
        bits = f"u{matrix.itemsize}"
        theirs, ours = known.get().view(bits), matrix.view(bits)
        if np.array_equal(theirs, ours):
            return known
        return known.T if np.array_equal(theirs.T, ours) else None

    def _read_back(self, array: Any, dtype: np.dtype, start: int, stop: int) -> np.ndarray:
        with on_gpu(self._device_number):
            return array[start:stop].get().astype(dtype, copy=False)


def _identity(value: Value) -> Hashable:
    """The same in every plan of the model."""
    if isinstance(value.constant, Weight):
        return value.constant
    array = value.array()
    return array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()


def _read(value: Value) -> np.ndarray:
    """Unlike `Value.array`, this does not keep a weight on the host."""
    weight = value.constant
    if not isinstance(weight, Weight) or isinstance(weight, QuantizedWeight):
        return value.array()
    array = weight.stored.read().astype(weight.dtype, copy=False)
    return array.T if weight.transposed else array


def _fingerprint(matrix: np.ndarray) -> Hashable:
    return tuple(sorted(matrix.shape)), matrix.dtype, matrix.diagonal()[:_FINGERPRINT_LENGTH].tobytes()
