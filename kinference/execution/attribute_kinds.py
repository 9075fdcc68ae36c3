"""What an attribute must hold, as the annotation in its operator's definition says."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kinference.graph import Graph


class Kind(NamedTuple):
    words: str
    admits: Callable[[Any], bool]


def _one(words: str, *types: type) -> Kind:
    return Kind(words, lambda value: isinstance(value, types))


def _list(words: str, element: Kind) -> Kind:
    def admits(value: Any) -> bool:
        listed = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
        return listed and all(map(element.admits, value[:1]))  # a file's lists are of one type

    return Kind(words, admits)


_INTEGER = _one("an integer", int, np.integer)
_NUMBER = _one("a number", float, int, np.floating, np.integer)
_STRING = _one("a string", str)
_INTEGERS = _list("a list of integers", _INTEGER)

# By the annotation's text. An attribute with any other annotation is left to its operator.
_KINDS = {
    "int": _INTEGER,
    "float": _NUMBER,
    "str": _STRING,
    "Ints": _INTEGERS,
    "Sequence[int]": _INTEGERS,
    "Sequence[float]": _list("a list of numbers", _NUMBER),
    "Sequence[str]": _list("a list of strings", _STRING),
    "np.ndarray": _one("a tensor", np.ndarray),
    "Closure": _one("a graph", Graph),
}


def kind_of(annotation: object) -> Kind | None:
    return _KINDS.get(annotation.removesuffix(" | None")) if isinstance(annotation, str) else None
