"""The settings that models and kernels share."""

from __future__ import annotations

from numbers import Integral

from kinference.errors import InputError

PRECISIONS = ("float32", "int16", "int8")


def checked_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}; the precisions are {', '.join(PRECISIONS)}")
    return precision


def checked_threads(threads: int | None) -> int | None:
    if threads is None:
        return None
    if isinstance(threads, bool) or not isinstance(threads, Integral) or threads < 1:
        raise InputError(f"threads must be a positive integer or None, not {threads!r}")
    return int(threads)
