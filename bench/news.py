"""A file of sentences, one a line, as token ids."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from bench.models import architecture, companion
from kinference.cli.tokenizing import tokenize


@cache
def _tokenized(model: str, file: Path) -> list[list[int]]:
    lines = [line for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    if architecture(model).causal:
        lines = [f" {line}" for line in lines]  # as they would stand in running text
    return tokenize(companion(model, "tokenizer.json"), lines)


def sentences(model: str, file: Path, count: int) -> list[list[int]]:
    """Sentences from all over the file."""
    every = _tokenized(model, file)
    return every[:: max(len(every) // count, 1)][:count]


def passages(model: str, file: Path, lengths: Sequence[int]) -> list[list[int]]:
    """Runs of sentences from all over the file, cut to these lengths."""
    every = _tokenized(model, file)
    marks = 0 if architecture(model).causal else 1  # BERT's [CLS] and [SEP] go around the whole passage
    found = []
    for number, length in enumerate(lengths):
        line = number * len(every) // len(lengths)
        tokens = every[line][:marks]
        while len(tokens) < length:
            sentence = every[line % len(every)]
            tokens += sentence[marks : len(sentence) - marks]
            line += 1
        found.append(tokens[: length - marks] + every[0][len(every[0]) - marks :])
    return found
