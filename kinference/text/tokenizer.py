"""Text to token ids and back, with a tokenizer.json."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kinference.errors import InputError, UnsupportedError


def check_encodable(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"the text {text[:40]!r} is not valid UTF-8") from None


class Tokenizer:
    """Padding and truncation stored in the file are ignored."""

    def __init__(self, file: Path) -> None:
        try:
            import tokenizers
        except ImportError:
            raise UnsupportedError('text needs the tokenizers package: pip install "kinference[text]"') from None
        try:
            tokenizer: Any = tokenizers.Tokenizer.from_file(str(file))
            if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
                tokenizer.padding = tokenizer.truncation = None
                tokenizer = tokenizer.compile()
            else:
                tokenizer.no_padding()
                tokenizer.no_truncation()
        except Exception as error:  # the library raises plain Exception
            raise InputError(f"cannot read the tokenizer {file}: {error}") from None
        self._tokenizer = tokenizer

    def encode(self, text: str, special_tokens: bool = True) -> list[int]:
        check_encodable(text)
        try:
            return list(self._tokenizer.encode(text, add_special_tokens=special_tokens).ids)
        except Exception as error:
            raise InputError(f"cannot tokenize {text[:40]!r}: {error}") from None

    def frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before and after a text's own."""
        whole, own = self.encode("a"), self.encode("a", special_tokens=False)
        starts = [start for start in range(len(whole)) if whole[start : start + len(own)] == own]
        return (whole[: starts[0]], whole[starts[0] + len(own) :]) if own and starts else (whole[:1], whole[1:])

    def decode(self, tokens: Sequence[int], skip_special: bool = True) -> str:
        try:
            return self._tokenizer.decode([int(token) for token in tokens], skip_special_tokens=skip_special)
        except Exception as error:
            raise InputError(f"cannot turn these tokens into text: {error}") from None
