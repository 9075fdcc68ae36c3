"""Reading a request's fields, so that each mistake is refused by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from kinference.serve.refusal import TOO_LONG, Refusal

_MOST_SHOWN = 60


class Kind(NamedTuple):
    wanted: str
    fits: Callable[[Any], bool]


@lru_cache(maxsize=64)
def whole(least: int, most: int) -> Kind:
    return Kind(f"a whole number from {least} to {most}", lambda x: type(x) is int and least <= x <= most)


@lru_cache(maxsize=64)
def number(least: float, most: float) -> Kind:
    return Kind(f"a number from {least} to {most}", lambda x: type(x) in (int, float) and least <= x <= most)


@lru_cache(maxsize=64)
def one_of(*choices: str) -> Kind:
    return Kind(" or ".join(f'"{choice}"' for choice in choices), lambda x: x in choices)


def is_list_of(kind: type, value: Any) -> bool:
    return type(value) is list and set(map(type, value)) <= {kind}


FLAG = Kind("true or false", lambda x: type(x) is bool)
STRING = Kind("a string", lambda x: type(x) is str)
LIST = Kind("a list", lambda x: type(x) is list)
OBJECT = Kind("an object", lambda x: type(x) is dict)
STRINGS = Kind("a string or a list of strings", lambda x: type(x) is str or is_list_of(str, x))
TEXTS = Kind(
    "a string, a list of token ids, or a list of either, and not an empty list",
    lambda x: (
        x != []
        and (STRINGS.fits(x) or is_list_of(int, x) or (type(x) is list and all(is_list_of(int, y) for y in x)))
    ),
)


def shown(value: Any) -> str:
    text = to_json(value[:_MOST_SHOWN] if isinstance(value, str | list) else value).decode()
    return text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}..."


def parsed(document: bytes | str, field: str = "body") -> Any:
    try:
        return from_json(document)
    except ValueError as error:
        raise Refusal(f"is not valid JSON: {error}", field) from None


class Fields:
    """A JSON object, whose place in the request is `path`. A field that is null counts as left out."""

    def __init__(self, values: Any, path: str = "") -> None:
        if type(values) is not dict:
            raise Refusal(f"must be an object, not {shown(values)}", path or "body")
        self._unread = {name: value for name, value in values.items() if value is not None}
        self._path = path

    def path(self, name: str) -> str:
        return f"{self._path}.{name}" if self._path else name

    def get(self, name: str, kind: Kind, default: Any = None) -> Any:
        value = self._unread.pop(name, None)
        if value is None:
            return default
        if not kind.fits(value):
            raise Refusal(f"must be {kind.wanted}, not {shown(value)}", self.path(name))
        return value

    def require(self, name: str, kind: Kind) -> Any:
        if name not in self._unread:
            raise Refusal(f"is missing; it must be {kind.wanted}", self.path(name))
        return self.get(name, kind)

    def within(self, name: str) -> Fields:
        return Fields(self.get(name, OBJECT, {}), self.path(name))

    def texts(self, name: str, most: int) -> dict[str, Any]:
        """One or several texts, each a string or token ids, by their places in the request."""
        value = self.require(name, TEXTS)
        if type(value) is str or type(value[0]) is int:
            return {name: value}
        check_count(len(value), most, name)
        return {f"{name}[{index}]": text for index, text in enumerate(value)}

    def ignore(self, *names: str) -> None:
        """For fields that cannot change an answer."""
        for name in names:
            self._unread.pop(name, None)

    def finish(self, neutral: Mapping[str, tuple[Any, ...]] | None = None) -> None:
        """Refuse what has not been read, unless it has a `neutral` value: one that asks for nothing."""
        for name, value in self._unread.items():
            allowed = (neutral or {}).get(name, ())
            if not any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in allowed):
                unless = f", except as {shown(allowed[0])}" if allowed else ""
                field = self.path(name[:_MOST_SHOWN])
                raise Refusal(f"is not supported{unless}", field, code="unsupported_parameter")


def check_count(texts: int, most: int, field: str) -> None:
    if texts > most:
        raise Refusal(f"asks for {texts} texts, and the limit for a request is {most}", field)


def check_length(tokens: int, most: int, field: str, advice: str = "") -> None:
    if tokens > most:
        message = f"has {tokens} tokens, and the limit is {most}{advice}"
        raise Refusal(message, field, code=TOO_LONG)
