"""A stand-in for the cuBLAS library: column-major products on addresses, with its checks of their arguments."""

import ctypes
import itertools
import threading

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kinference.cuda import cublas

SUCCESS, NOT_INITIALIZED, INVALID_VALUE = 0, 1, 7
FLOAT32, PEDANTIC, TF32 = 68, 69, 77


def _matrices(address, count, rows, columns, leading, step):
    first = np.ctypeslib.as_array((ctypes.c_float * 1).from_address(address))
    return as_strided(first, (count, rows, columns), (4 * step, 4, 4 * leading))


def _as_tf32(x):
    rounded = ((x.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)
    return np.where(np.isfinite(x), rounded, x)


class Library:
    def __init__(self, cupy):
        self._cupy, self._state, self._numbers = cupy, cupy.stand_in, itertools.count(1)
        self.handles = {}
        self.products = []  # the compute type and the batch count of each

    def __getattr__(self, name):
        def call(*arguments):
            for kind, argument in zip(cublas.PARAMETERS[name], arguments, strict=True):
                kind.from_param(argument)
            return getattr(Library, f"_{name}")(self, *arguments)

        return call

    def _cublasCreate_v2(self, place):
        self._state.refuse_in_capture("cublasCreate")
        handle = ctypes.c_void_p.from_address(place).value = next(self._numbers)
        self.handles[handle] = {"device": self._state.thread.device, "stream": 0, "workspace": None}
        return SUCCESS

    def _cublasSetStream_v2(self, handle, stream):
        self.handles[handle].update(stream=stream, workspace=None)
        return SUCCESS

    def _cublasSetWorkspace_v2(self, handle, address, size):
        self.handles[handle]["workspace"] = address
        return INVALID_VALUE if address % 256 else SUCCESS

    def _cublasGemmEx(self, *arguments):
        start, a, b, c = arguments[:7], arguments[7:10], arguments[10:13], arguments[13:17]
        return self._cublasGemmStridedBatchedEx(*start, *a, 0, *b, 0, *c, 0, 1, *arguments[17:])

    def _cublasGemmStridedBatchedEx(self, handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
        a, b, beta, c, (count, compute, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        own = self.handles[handle]
        if own["device"] != self._state.thread.device:
            return NOT_INITIALIZED
        assert own["stream"] == self._cupy.cuda.get_current_stream().ptr
        assert compute in (FLOAT32, PEDANTIC, TF32) and algorithm == -1
        workspace = own["workspace"]
        self._state.refuse_in_capture("cuBLAS allocating a workspace", workspace is None)
        views = []
        for (address, kind, leading, step), transposed, shape in zip(
            (a, b, c), (transpose_a, transpose_b, 0), ((m, k), (k, n), (m, n))
        ):
            rows, columns = shape[::-1] if transposed else shape
            if kind != 0 or leading < max(1, rows) or min(rows, columns, count) < 0:
                return INVALID_VALUE
            stored = _matrices(address, count, rows, columns, leading, step)
            views.append(stored.swapaxes(1, 2) if transposed else stored)
        alpha, beta = (ctypes.c_float.from_address(place).value for place in (alpha, beta))

        def work():
            if workspace:
                ctypes.memset(workspace, 0xFF, 256)  # spoils whatever else lives there
            left, right = (_as_tf32(x) if compute == TF32 else x for x in views[:2])
            views[2][...] = alpha * (left @ right) + (beta * views[2] if beta else 0)

        self.products.append((compute, count))
        self._state.submit(work)
        return SUCCESS


def install(monkeypatch, cupy):
    """Have kinference call a fresh library on the stand-in for CuPy."""
    library = Library(cupy)
    monkeypatch.setattr(cublas, "library", lambda: library)
    monkeypatch.setattr(cublas, "_held", threading.local())
    monkeypatch.setattr(cublas, "_idle", {})
    monkeypatch.setattr(cublas, "WORKSPACE_BYTES", 512)  # the pretended device fills what it allocates
    return library
