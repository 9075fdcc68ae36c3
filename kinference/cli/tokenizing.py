"""Turn text into token ids with a tokenizer.json."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kinference.errors import InputError
from kinference.text.tokenizer import Tokenizer


def tokenize(file: Path, texts: Sequence[str]) -> list[list[int]]:
    """The ids of each whole text, of which there must be some."""
    tokenizer = Tokenizer(file)
    sequences = [tokenizer.encode(text) for text in texts]
    if [] in sequences:
        raise InputError(f"the text {texts[sequences.index([])][:40]!r} has no tokens")
    return sequences
