"""What code needs to know while its kernels are recorded as a CUDA graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")


class _Capture(NamedTuple):
    held: list[Any]
    workspace: Any


_CAPTURE: ContextVar[_Capture | None] = ContextVar("capture", default=None)


def is_capturing() -> bool:
    """Whether kernels are recorded instead of run. Nothing may then be transferred, or kept for other calls."""
    return _CAPTURE.get() is not None


def hold(arrays: Result) -> Result:
    """Keep arrays from a cache alive as long as the graph that is being captured, if there is one."""
    if capture := _CAPTURE.get():
        capture.held.append(arrays)
    return arrays


def workspace_of_capture() -> Any:
    """cuBLAS's scratch memory for the graph that is being captured, or None if there is none."""
    capture = _CAPTURE.get()
    return capture and hold(capture.workspace)


@contextmanager
def capturing(held: list[Any], workspace: Any) -> Iterator[None]:
    """`hold` adds to the list."""
    token = _CAPTURE.set(_Capture(held, workspace))
    try:
        yield
    finally:
        _CAPTURE.reset(token)
