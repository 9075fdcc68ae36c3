"""Operators on text. A tensor of strings is a NumPy array of Python's `str` on every device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kinference.errors import UnsupportedError
from kinference.execution.registry import TensorType, operator
from kinference.graph import Facts, Value
from kinference.ops.arrays import BOOL, INT64, Array, Namespace, choose
from kinference.ops.prepared import Kernels, Run, prepared
from kinference.ops.regular_expressions import compile_re2
from kinference.ops.shapes import broadcast_shape, predicate_shape

STRING = np.dtype(object)
_CASE_CHANGES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
_LANGUAGES_WITH_OWN_CASES = ("tr", "az", "lt")


def texts_of(x: Array) -> list[str]:
    if x.dtype != STRING:
        raise ValueError(f"the input must hold strings, and holds {x.dtype}")
    return x.ravel().tolist()


@operator("StringConcat", shape=broadcast_shape, host=(0, 1))
def string_concat(xp: Namespace, a: Array, b: Array) -> Array:
    if a.dtype != STRING or b.dtype != STRING:
        raise ValueError(f"the inputs must hold strings, and hold {a.dtype} and {b.dtype}")
    return np.add(a, b, out=np.empty(np.broadcast_shapes(a.shape, b.shape), STRING))


def _split_shape(facts: Facts, x: Value, **attributes: Any) -> list[TensorType]:
    return [(STRING, None if x.shape is None else [*x.shape, None]), (INT64, x.shape)]


@operator("StringSplit", shape=_split_shape, host=(0,))
def string_split(xp: Namespace, x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows = [
        text.split(delimiter, maxsplit) if delimiter else text.strip().split(None, maxsplit)
        for text in texts_of(x)
    ]
    counts = [len(row) for row in rows]
    most = max(counts, default=0)
    parts = np.array([row + [""] * (most - len(row)) for row in rows], STRING)
    return parts.reshape(*x.shape, most), xp.array(counts, INT64).reshape(x.shape)


def _normalizer_shape(facts: Facts, x: Value, **attributes: Any) -> TensorType:
    return STRING, None if x.shape is None else [*x.shape[:-1], None]


@prepared("StringNormalizer", domain="", shape=_normalizer_shape, host=(0,))
def string_normalizer(
    kernels: Kernels,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "en_US",
    stopwords: Sequence[str] = (),
) -> Run:
    """Cases follow Unicode's default rules, whatever the machine's locale."""
    if locale.lower().replace("-", "_").replace(".", "_").partition("_")[0] in _LANGUAGES_WITH_OWN_CASES:
        raise UnsupportedError(f"StringNormalizer with the case rules of the locale {locale!r} is not supported")
    change = choose(_CASE_CHANGES, case_change_action, "case_change_action")
    key = str if is_case_sensitive else str.lower
    dropped = set(map(key, stopwords))

    def run(x: np.ndarray) -> np.ndarray:
        if x.ndim != 1 and x.shape[:-1] != (1,):
            raise ValueError("the input must be a vector or a single row")
        kept = [text for text in texts_of(x) if key(text) not in dropped] if dropped else texts_of(x)
        out = np.fromiter(map(change, kept or [""]), STRING, len(kept) or 1)
        return out if x.ndim == 1 else out[None]

    return run


@operator("RegexFullMatch", shape=predicate_shape, host=(0,))
def regex_full_match(xp: Namespace, x: Array, *, pattern: str = "") -> Array:
    matches = compile_re2(pattern).fullmatch
    return xp.array([matches(text.encode()) is not None for text in texts_of(x)], BOOL).reshape(x.shape)
