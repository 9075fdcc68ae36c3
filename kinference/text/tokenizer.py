"""Text to token ids and back, with a tokenizer.json."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kinference.errors import InputError, UnsupportedError


def check_encodable(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"the text {text[:40]!r} is not valid UTF-8") from None


class Marks(NamedTuple):
    """What a token's name holds beside its text."""

    continuation: str  # before a piece within a word
    word_end: str
    byte_level: bool  # whether it has a character for each byte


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
        self._file, self._tokenizer = file, tokenizer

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

    def name_of(self, token: int) -> str:
        return self._tokenizer.id_to_token(token) or ""

    def marks(self) -> Marks:
        settings = json.loads(self._file.read_bytes())
        model, steps = settings["model"], json.dumps([settings.get("normalizer"), settings.get("pre_tokenizer")])
        prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
        return Marks(prefix or "", suffix or "", '"ByteLevel"' in steps)

    def decode(self, tokens: Sequence[int], skip_special: bool = True) -> str:
        try:
            return self._tokenizer.decode([int(token) for token in tokens], skip_special_tokens=skip_special)
        except Exception as error:
            raise InputError(f"cannot turn these tokens into text: {error}") from None
