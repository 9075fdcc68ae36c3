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
    return checked_count("threads", threads)


def checked_count(name: str, count: int | None) -> int | None:
    if count is None:
        return None
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
        raise InputError(f"{name} must be a positive integer or None, not {count!r}")
    return int(count)
