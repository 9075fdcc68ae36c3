"""Moving values between the host and the current GPU. A value that is already there is left as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kinference.cuda import staging
from kinference.cuda.capturing import is_capturing
from kinference.cuda.runtime import cupy
from kinference.execution.sequences import Prefix


def fits_gpu(dtype: np.dtype) -> bool:
    """False for strings and for the types of ml_dtypes."""
    return dtype.kind in "biufc" and dtype.type.__module__ == "numpy"


def to_device(value: Any, threads: int = 1) -> Any:
    """Maps, and tensors of a type that CuPy lacks, stay on the host."""
    if isinstance(value, list | Prefix):
        return [to_device(item, threads) for item in value]
    if not isinstance(value, np.ndarray) or not fits_gpu(value.dtype):
        return value
    if is_capturing():
        raise RuntimeError("a graph cannot repeat an upload")
    array = cupy().empty(value.shape, value.dtype)
    staging.upload(array, value, threads)
    return array


def to_host(value: Any, threads: int = 1) -> Any:
    if isinstance(value, cupy().ndarray):
        return staging.download(value, threads)
    return [to_host(item, threads) for item in value] if isinstance(value, list | Prefix) else value


def is_on_device(value: Any) -> bool:
    """Whether the value, or any item of it, is a CuPy array."""
    return any(map(is_on_device, value)) if isinstance(value, list | Prefix) else isinstance(value, cupy().ndarray)


class EitherSide:
    """The namespace of operators that only pass tensors on: what they join stays where it is.

    What they make, such as a loop's counter, is on the host.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def stack(self, arrays: Sequence[Any], axis: int = 0) -> Any:
        return _joined("stack", list(arrays), axis)

    def concatenate(self, arrays: Sequence[Any], axis: int = 0) -> Any:
        return _joined("concatenate", list(arrays), axis)

    def moveaxis(self, x: Any, source: int, destination: int) -> Any:
        return (cupy() if is_on_device(x) else np).moveaxis(x, source, destination)


def _joined(function: str, arrays: list[Any], axis: int) -> Any:
    if is_on_device(arrays):
        return getattr(cupy(), function)(to_device(arrays), axis)
    return getattr(np, function)(arrays, axis)
