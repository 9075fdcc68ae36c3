"""Finding CuPy and a GPU."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from kinference.errors import UnsupportedError

_STREAM_OF_EACH_THREAD = 2  # cudaStreamPerThread


def cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise UnsupportedError(
            f'the cuda device needs CuPy: pip install "kinference[cuda12]", or [cuda13] for CUDA 13 ({error})'
        ) from error
    return cupy


def check_gpu(number: int) -> None:
    try:
        count = cupy().cuda.runtime.getDeviceCount()
    except RuntimeError as error:  # CuPy's errors from the driver and the runtime
        raise UnsupportedError(
            f"the cuda device needs an NVIDIA GPU and a driver that fits CuPy ({error})"
        ) from error
    if number >= count:
        found = ", ".join(f"cuda:{each}" for each in range(count)) or "none"
        raise UnsupportedError(f"there is no GPU cuda:{number}; this process sees {found}")


class Capabilities(NamedTuple):
    processors: int
    has_tf32: bool


def capabilities() -> Capabilities:
    """Of the current GPU."""
    runtime = cupy().cuda.runtime
    return _capabilities(runtime, runtime.getDevice())


@lru_cache(maxsize=64)
def _capabilities(runtime: Any, number: int) -> Capabilities:
    properties = runtime.getDeviceProperties(number)
    return Capabilities(properties["multiProcessorCount"], properties["major"] >= 8)


def check_process(loader: int) -> None:
    """CUDA's state does not survive a fork."""
    if os.getpid() != loader:
        raise UnsupportedError('a forked child cannot use a model on a GPU; start processes with "spawn"')


@contextmanager
def on_stream(stream: Any) -> Iterator[None]:
    """A `with` of CuPy ends on the stream of the enclosing one, and forgets a stream chosen by `Stream.use`.

    Downloading a strided array has such a `with` inside, so the work needs one round it.
    """
    callers = cupy().cuda.get_current_stream()
    try:
        with stream:
            yield
    finally:
        callers.use()


@contextmanager
def on_gpu(number: int) -> Iterator[None]:
    """Work on that GPU, and stay on its current stream."""
    cuda = cupy().cuda
    with cuda.Device(number), on_stream(cuda.get_current_stream()):
        yield


def synchronize() -> None:
    """Wait for the current stream."""
    cupy().cuda.get_current_stream().synchronize()


def stream_key() -> tuple[int, int]:
    """Tells streams apart. What one has made needs no waiting as long as only that one reads it."""
    pointer = cupy().cuda.get_current_stream().ptr
    return pointer, threading.get_ident() if pointer == _STREAM_OF_EACH_THREAD else 0
