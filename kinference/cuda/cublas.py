"""Products on the cuBLAS that CuPy has loaded, through ctypes: CuPy's wrappers refuse to run during a capture."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import weakref
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kinference.cuda.capturing import workspace_of_capture
from kinference.cuda.runtime import cupy
from kinference.errors import UnsupportedError

# From cublas_api.h.
_FLOAT32, _ANY_ALGORITHM, _ALLOC_FAILED = 0, -1, 3
_COMPUTE_FLOAT32, _COMPUTE_PEDANTIC, _COMPUTE_TF32 = 68, 69, 77
WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for Hopper
_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)

_START = [c_void_p, *[c_int] * 5, c_void_p]  # handle, two transpositions, m, n, k, alpha
_MATRIX = [c_void_p, c_int, c_int]  # address, type, leading dimension
_BATCH = [*_MATRIX, c_longlong]
PARAMETERS: dict[str, list[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx": [*_START, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int],
    "cublasGemmStridedBatchedEx": [*_START, *_BATCH, *_BATCH, c_void_p, *_BATCH, c_int, c_int, c_int],
}


class Matrices(NamedTuple):
    """Row-major matrices, or column-major ones if `transposed`. Distances count elements."""

    array: Any
    transposed: bool
    pitch: int  # from one row to the next, or one column
    step: int  # from one matrix to the next


@cache
def library() -> Any:
    cuda = cupy().cuda
    major = cuda.runtime.runtimeGetVersion() // 1000
    try:
        _ = cuda.cublas  # CuPy finds and loads the library, after which its bare name is enough
        found = ctypes.CDLL(f"cublas64_{major}.dll" if sys.platform == "win32" else f"libcublas.so.{major}")
    except (ImportError, OSError) as error:
        raise UnsupportedError(f"the cuda device needs cuBLAS {major} ({error})") from error
    for name, parameters in PARAMETERS.items():
        getattr(found, name).argtypes = parameters
    return found


def _call(name: str, *arguments: Any) -> None:
    status = getattr(library(), name)(*arguments)
    if status == _ALLOC_FAILED:
        raise MemoryError(f"{name} ran out of GPU memory")
    if status:
        raise RuntimeError(f"{name} failed with the cuBLAS status {status}")


class _Lease:
    """A thread's hold on a handle. Graphs outlive threads, so a handle is passed on and never destroyed."""

    def __init__(self, idle: list[int | None]) -> None:
        try:
            self.handle = idle.pop()
        except IndexError:
            created = c_void_p()
            _call("cublasCreate_v2", ctypes.addressof(created))
            self.handle = created.value
        weakref.finalize(self, idle.append, self.handle)


_idle: dict[int, list[int | None]] = {}  # by device
_held = threading.local()


def handle() -> int | None:
    """This thread's handle for the current device. Making one allocates, so ask before a capture begins."""
    device, leases = cupy().cuda.runtime.getDevice(), _held.__dict__
    if device not in leases:
        leases[device] = _Lease(_idle.setdefault(device, []))
    return leases[device].handle


def new_workspace() -> Any:
    return cupy().empty(WORKSPACE_BYTES, np.uint8)


def _true_float32() -> int:
    """This variable can turn plain products to TF32. Pedantic ones ignore it, but are slower."""
    return _COMPUTE_FLOAT32 if os.environ.get("NVIDIA_TF32_OVERRIDE", "0") == "0" else _COMPUTE_PEDANTIC


def multiply(
    out: Any, a: Matrices, b: Matrices, count: int, rows: int, columns: int, depth: int, *, tf32: bool
) -> None:
    """Fill a contiguous `out` with `count` products, on the current stream."""
    if max(count, rows, columns, depth, a.pitch, b.pitch) >= 1 << 31:
        raise ValueError("cuBLAS takes no size or stride of 2^31 or more")
    xp, own = cupy(), handle()
    # A workspace that is kept with the handle would be shared by streams. Setting the stream resets it.
    workspace = workspace_of_capture()
    if workspace is None:
        workspace = new_workspace()
    _call("cublasSetStream_v2", own, xp.cuda.get_current_stream().ptr)
    _call("cublasSetWorkspace_v2", own, workspace.data.ptr, workspace.size)

    def operand(x: Matrices) -> tuple[int, ...]:
        return x.array.data.ptr, _FLOAT32, x.pitch, *([x.step] if count > 1 else [])

    # cuBLAS is column-major, so it computes the transpose: b' a'.
    _call(
        "cublasGemmStridedBatchedEx" if count > 1 else "cublasGemmEx",
        *(own, int(b.transposed), int(a.transposed), columns, rows, depth),
        *(ctypes.addressof(_ONE), *operand(b), *operand(a)),
        *(ctypes.addressof(_ZERO), *operand(Matrices(out, False, columns, rows * columns))),
        *([count] if count > 1 else []),
        *(_COMPUTE_TF32 if tf32 else _true_float32(), _ANY_ALGORITHM),
    )
