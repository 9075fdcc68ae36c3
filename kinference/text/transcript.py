"""The text of generated tokens: where stop strings cut it, and how much of it is settled."""

from __future__ import annotations

from collections.abc import Callable, Sequence

_BROKEN = "\ufffd"  # what the first bytes of a character decode to
_CONTEXT_TOKENS = 8


class Transcript:
    """Decodes tokens after the end of their prompt, since some tokenizers drop a text's first space.

    A stop string may begin in the prompt, but has to end after it.
    """

    def __init__(self, decode: Callable[..., str], prompt: list[int], stops: Sequence[str]) -> None:
        self._decode = decode
        self._stops = stops
        self._window = _CONTEXT_TOKENS + max((len(stop.encode(errors="replace")) for stop in stops), default=0)
        self._context = prompt[-self._window :]
        self._before: str | None = None

    def completes_stop(self, sequence: list[int], token: int) -> bool:
        recent = sequence[-self._window :]
        text = self._decode([*recent, token], skip_special=False)
        if not any(stop in text for stop in self._stops):
            return False
        return self._first_stop(text, len(self._decode(recent, skip_special=False).rstrip(_BROKEN))) is not None

    def final(self, tokens: list[int]) -> str:
        """The text of a finished sequence, without its stop string."""
        text, start = self._in_context(tokens)
        return text[start : self._first_stop(text, start)]

    def settled(self, tokens: list[int]) -> str:
        """The part of an unfinished sequence's text that no later token can change or cut."""
        text, start = self._in_context(tokens)
        text = text.rstrip(_BROKEN)
        end = self._first_stop(text, start)
        if end is None:
            sizes = (size for stop in self._stops for size in range(len(stop)) if text.endswith(stop[:size]))
            end = len(text) - max(sizes, default=0)
        return text[start:end]

    def _in_context(self, tokens: list[int]) -> tuple[str, int]:
        """The text with the end of the prompt, and where the new part starts."""
        if self._before is None:
            self._before = self._decode(self._context)
        text = self._decode(self._context + tokens)
        for before in (self._before, self._before.rstrip(_BROKEN)):
            if text.startswith(before):
                return text, len(before)
        return self._decode(tokens), 0

    def _first_stop(self, text: str, start: int) -> int | None:
        places = [text.find(stop, max(0, start - len(stop) + 1)) for stop in self._stops]
        return min((place for place in places if place >= 0), default=None)
