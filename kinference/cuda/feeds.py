"""Feeds that are already on a GPU, and results for either side. The host's rules judge them all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kinference import feed
from kinference.cuda.runtime import cupy
from kinference.cuda.transfers import fits_gpu, to_device, to_host
from kinference.errors import InputError
from kinference.execution.sequences import Prefix
from kinference.graph.signature import ValueInfo

_DLPACK_GPUS = (2, 13)  # kDLCUDA and kDLCUDAManaged


def convert(info: ValueInfo, given: Any) -> Any:
    """An input as the graph takes it, on the side where it was given."""
    if info.kind == "tensor" and _is_on_a_gpu(given):
        return _tensor(info, given)
    if info.kind == "sequence" and isinstance(given, list | tuple) and any(map(_is_on_a_gpu, given)):
        item_info = replace(info, kind="tensor", shape=None, optional=False)
        return [
            feed.convert(info, [item])[0] if isinstance(item, Mapping) else convert(item_info, item)
            for item in given
        ]
    return feed.convert(info, given)


def disagreements(infos: Sequence[ValueInfo], inputs: Sequence[Any]) -> list[str]:
    return feed.disagreements(infos, [_outline(x) if isinstance(x, cupy().ndarray) else x for x in inputs])


def for_host(result: Any, threads: int) -> Any:
    """A copy that the caller owns. One that is on the host already may belong to a graph."""
    if isinstance(result, list | Prefix):
        return [for_host(item, threads) for item in result]
    return result.copy() if isinstance(result, np.ndarray | dict) else to_host(result, threads)


def for_device(result: Any) -> Any:
    """A copy that the caller owns. Strings and maps stay on the host."""
    if isinstance(result, list | Prefix):
        return [for_device(item) for item in result]
    if isinstance(result, np.ndarray) and fits_gpu(result.dtype):
        return to_device(result)
    return result.copy() if isinstance(result, np.ndarray | dict | cupy().ndarray) else result


def _is_on_a_gpu(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return False
    if isinstance(given, cupy().ndarray):
        return True
    if hasattr(given, "__dlpack_device__"):
        return given.__dlpack_device__()[0] in _DLPACK_GPUS
    return hasattr(given, "__cuda_array_interface__")


def _imported(info: ValueInfo, given: Any) -> Any:
    """A CuPy view. Both protocols order the producer's work before that of the current stream."""
    xp = cupy()
    if isinstance(given, xp.ndarray):
        _check_gpu(info, given.device.id)
        return given
    try:
        if not hasattr(given, "__dlpack_device__"):
            return xp.asarray(given)
        _check_gpu(info, given.__dlpack_device__()[1])
        return xp.from_dlpack(given)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"input {info.name!r} is not a tensor that CuPy can read: {error}") from error


def _check_gpu(info: ValueInfo, number: int) -> None:
    if number != (own := cupy().cuda.Device().id):
        raise InputError(f"input {info.name!r} is on cuda:{number}, and the model on cuda:{own}")


def _tensor(info: ValueInfo, given: Any) -> Any:
    array = _imported(info, given)
    wanted = array.dtype if info.dtype is None else info.dtype
    if not (fits_gpu(wanted) and fits_gpu(array.dtype)):
        return feed.convert(info, array.get())
    if array.dtype != wanted:
        narrows = (
            array.size
            and array.dtype.kind in "iu"
            and wanted.kind in "biu"
            and not np.can_cast(array.dtype, wanted)
        )
        extremes = [array.min().item(), array.max().item()] if narrows else [0][: array.size]
        feed.convert(replace(info, shape=None), np.array(extremes, array.dtype))
        array = array.astype(wanted)
    feed.convert(info, _outline(array))
    return array


def _outline(array: Any) -> np.ndarray:
    """A host array of the same type and shape that takes no memory."""
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)
