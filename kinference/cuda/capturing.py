"""What code needs to know while its kernels are recorded as a CUDA graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_HELD: ContextVar[list[Any] | None] = ContextVar("held", default=None)


def is_capturing() -> bool:
    """Whether kernels are recorded instead of run. Nothing may then be transferred, or kept for other calls."""
    return _HELD.get() is not None


def hold(arrays: Result) -> Result:
    """Keep arrays from a cache alive as long as the graph that is being captured, if there is one."""
    if (held := _HELD.get()) is not None:
        held.append(arrays)
    return arrays


@contextmanager
def capturing(held: list[Any]) -> Iterator[None]:
    """`hold` adds to this list."""
    token = _HELD.set(held)
    try:
        yield
    finally:
        _HELD.reset(token)
