"""Token classification: a label for each word of each text."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from numbers import Integral
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from kinference.errors import InputError, ModelError
from kinference.loading.export_folder import ExportFolder
from kinference.options import checked_count
from kinference.text.encoder_model import EncoderModel, checked_progress, for_each_text
from kinference.text.opening import lasting_place
from kinference.text.words import Span, WordFinder

OUTSIDE = "O"
_TASK = "token-classification"

# From the probabilities of a word's tokens, [tokens, labels], to the word's.
STRATEGIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "first": lambda rows: rows[0],
    "average": lambda rows: rows.mean(0),
    "max": lambda rows: rows[rows.max(1).argmax()],
}


class Tag(NamedTuple):
    """`word` is `text[start:end]`, and `score` the label's probability."""

    word: str
    label: str
    score: float
    start: int
    end: int


class _Window(NamedTuple):
    text: int
    start: int  # among the text's tokens
    kept: range  # the tokens that take their labels from this window


class Tagger:
    """A text of more than `max_length` tokens runs in windows, which share at least `overlap` with the next.

    By default those are the model's limit and a quarter of it. Threads may share a Tagger.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        device: str = "cpu",
        precision: str = "float32",
        threads: int | None = None,
        max_length: int | None = None,
        overlap: int | None = None,
    ) -> None:
        files = ExportFolder(folder)
        self._arguments = lasting_place(folder), device, precision, threads, max_length, overlap
        limit = checked_count("max_length", max_length)
        self._model = model = EncoderModel(files, _TASK, device, precision, threads, limit)
        self.labels: list[str] = _labels(model, files.label)
        self.max_length: int | None = model.max_length
        self.mixes_rows: bool = model.encoder.mixes_rows
        self.fallback_reason: str | None = model.encoder.fallback_reason
        self._finder = WordFinder(model.tokenizer)
        self._room = room = (model.max_length or 2**62) - len(model.before) - len(model.after)
        if overlap is not None and (type(overlap) is bool or not isinstance(overlap, Integral) or overlap < 0):
            raise InputError(f"overlap must be a whole number of at least 0, not {overlap!r}")
        self._overlap = room // 4 if overlap is None else int(overlap)
        if self._overlap >= room:
            raise InputError(f"overlap must be less than the {room} tokens of text in a window, not {overlap}")

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the folder, and opens it again."""
        return type(self), self._arguments

    @property
    def threads(self) -> int:
        return self._model.engine.thread_count()

    def tag(
        self,
        texts: Iterable[str],
        strategy: str = "first",
        batch_tokens: int | None = None,
        progress: Callable[[], object] | None = None,
    ) -> list[list[Tag]]:
        """Every word of each text. `progress` is called whenever a text is finished.

        A word's label is that of its "first" token, of its tokens' "average", or of the surest one, for "max".
        """
        return [words for _, words in self._tagged(texts, strategy, batch_tokens, progress)]

    def entities(
        self,
        texts: Iterable[str],
        strategy: str = "first",
        batch_tokens: int | None = None,
        progress: Callable[[], object] | None = None,
    ) -> list[list[Tag]]:
        """`tag` with an entity's words joined, such as B-PER and I-PER to PER, and without those labelled O."""
        return [joined(text, words) for text, words in self._tagged(texts, strategy, batch_tokens, progress)]

    def _tagged(
        self, texts: Iterable[str], strategy: str, batch_tokens: int | None, progress: Callable[[], object] | None
    ) -> Iterator[tuple[str, list[Tag]]]:
        if not isinstance(strategy, str) or strategy not in STRATEGIES:
            raise InputError(f"unknown strategy {strategy!r}; the strategies are {', '.join(STRATEGIES)}")
        encode, finished = self._model.tokenizer.encode, checked_progress(progress)
        encoded = for_each_text(lambda text: (text, encode(text, special_tokens=False)), texts)
        results: list[list[Tag]] = [[] for _ in encoded]
        for place, logits in self._logits([tokens for _, tokens in encoded], batch_tokens):
            text, tokens = encoded[place]
            if spans := self._finder.find(text, tokens):
                results[place] = self._labelled(text, spans, logits, STRATEGIES[strategy])
            finished()
        return zip((text for text, _ in encoded), results)

    def _logits(self, texts: list[list[int]], batch_tokens: int | None) -> Iterator[tuple[int, np.ndarray]]:
        """Each text's place and its [tokens, labels], as soon as all its windows have run."""
        model, room = self._model, self._room
        yield from ((place, np.empty(0)) for place, tokens in enumerate(texts) if not tokens)
        windows = [window for place, tokens in enumerate(texts) for window in self._windows(place, len(tokens))]
        inputs = [[*model.before, *texts[text][start : start + room], *model.after] for text, start, _ in windows]
        lacking = [len(tokens) for tokens in texts]
        begun: dict[int, np.ndarray] = {}
        for index, rows in model.rows(inputs, batch_tokens):
            text, start, kept = windows[index]
            if text not in begun:
                begun[text] = np.empty((len(texts[text]), model.width), np.float32)
            begun[text][kept.start : kept.stop] = rows[len(model.before) + kept.start - start :][: len(kept)]
            lacking[text] -= len(kept)
            if not lacking[text]:
                yield text, begun.pop(text)

    def _windows(self, text: int, length: int) -> list[_Window]:
        """Full windows, evenly spaced. Each token is kept from the one where it is farthest from an edge."""
        if length <= self._room:
            return [_Window(text, 0, range(length))] if length else []
        beyond = length - self._room
        steps = -(-beyond // (self._room - self._overlap))
        starts = [beyond * step // steps for step in range(steps + 1)]
        borders = [0, *((start + self._room + later) // 2 for start, later in pairwise(starts)), length]
        return [_Window(text, start, range(*kept)) for start, kept in zip(starts, pairwise(borders))]

    def _labelled(
        self, text: str, spans: list[Span], logits: np.ndarray, combine: Callable[[np.ndarray], np.ndarray]
    ) -> list[Tag]:
        weights = np.exp(logits - logits.max(1, keepdims=True))
        probabilities = weights / weights.sum(1, keepdims=True)
        by_word = np.array([combine(probabilities[span.tokens]) for span in spans])
        return [
            Tag(text[start:end], self.labels[label], score, start, end)
            for (start, end, _), label, score in zip(spans, by_word.argmax(1).tolist(), by_word.max(1).tolist())
        ]


def _labels(model: EncoderModel, folder: str) -> list[str]:
    names = model.config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # transformers omits this default
    labels = [names.get(str(index)) for index in range(model.width)] if isinstance(names, dict) else [None]
    if not all(isinstance(label, str) for label in labels) or len(labels) != len(names):
        raise ModelError(
            f"{folder}: gives {model.width} values for a token, and id2label in config.json does not name that "
            f"many labels; export a model with `--task {_TASK}`"
        )
    return [str(label) for label in labels]


def joined(text: str, words: list[Tag]) -> list[Tag]:
    """Neighbours of one kind are one entity, unless B- begins another, E- or L- ends it, or S- or U- does both."""
    groups: list[tuple[str, list[Tag]]] = []
    open_kind = None
    for word in words:
        has_prefix = word.label[1:2] == "-" and word.label[0] in "BIELSU"
        role, kind = (word.label[0], word.label[2:]) if has_prefix else ("I", word.label)
        if kind != open_kind or role in "BSU":
            groups.append((kind, []))
        groups[-1][1].append(word)
        open_kind = kind if role in "BI" else None
    spans = [(kind, group, group[0].start, group[-1].end) for kind, group in groups if kind != OUTSIDE]
    return [
        Tag(text[start:end], kind, fmean(word.score for word in group), start, end)
        for kind, group, start, end in spans
    ]
