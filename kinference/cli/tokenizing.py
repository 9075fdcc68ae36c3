"""Turn text into token ids with a tokenizer.json."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kinference.errors import InputError, UnsupportedError


def tokenize(file: Path, texts: Sequence[str]) -> list[list[int]]:
    """The ids of each whole text: padding and truncation stored in the file are ignored."""
    tokenizer = _open_tokenizer(file)
    sequences = []
    for text in texts:
        try:
            text.encode()
            ids = list(tokenizer.encode(text).ids)
        except UnicodeEncodeError:
            raise InputError(f"the text {text[:40]!r} is not valid UTF-8") from None
        except Exception as error:  # the library raises plain Exception
            raise InputError(f"cannot tokenize {text[:40]!r}: {error}") from None
        if not ids:
            raise InputError(f"the text {text[:40]!r} has no tokens")
        sequences.append(ids)
    return sequences


def _open_tokenizer(file: Path) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise UnsupportedError('text needs the tokenizers package: pip install "kinference[text]"') from None
    try:
        tokenizer: Any = Tokenizer.from_file(str(file))
        if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
            tokenizer.padding = tokenizer.truncation = None
            return tokenizer.compile()
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
    except Exception as error:
        raise InputError(f"cannot read the tokenizer {file}: {error}") from None
