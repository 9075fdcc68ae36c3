"""Translation: a result for each line, in order."""

from __future__ import annotations

import os
import re
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from kinference.errors import InputError, ModelError
from kinference.text.batch import DEFAULT_BATCH_SIZE, Batch
from kinference.text.generator import Generator
from kinference.text.languages import choose_task
from kinference.text.request import Request, Result
from kinference.text.settings import Settings, model_defaults

_BATCHES_IN_WINDOW = 2
_DEFAULT_MAX_LENGTH = 512
_LENGTH_SETTINGS = ("max_length", "max_new_tokens")
_NO_LIMIT = 10**9  # tokenizer_config.json says 1e30 for none

# The full stops of Chinese and Japanese need no space after them.
_SENTENCE_END = re.compile(
    r"[.!?\u2026\u061f\u0964]+[\"')\]\u2019\u201c\u201d\xab\xbb]*\s+|[\u3002\uff01\uff1f]+\u300d?\s*"
)


class Translation(NamedTuple):
    """A line is translated in `parts` pieces: none if it is blank, and one a sentence if it is too long."""

    text: str
    tokens: list[int]
    cut_off: bool  # whether it hit the length limit
    parts: int


class Translator:
    """The prefix, beams and length come from the model's config for the pair `source` to `target`.

    Either language can be left out if only one pair then fits. The other arguments are those of `Generator`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        source: str | None = None,
        target: str | None = None,
        prefix: str | None = None,
        device: str = "cpu",
        precision: str = "float32",
        threads: int | None = None,
        vocabulary: Sequence[int] | None = None,
        shortlist: bool = False,
    ) -> None:
        generator = Generator(folder, device, precision, threads, vocabulary, shortlist)
        if not generator.model.is_encoder_decoder:
            raise ModelError(f"{folder}: translation needs an encoder-decoder model, and this one has no encoder")
        self._use(generator, source, target, prefix)

    @classmethod
    def sharing(
        cls, generator: Generator, source: str | None, target: str | None, prefix: str | None = None
    ) -> Translator:
        """A translator on an encoder-decoder that is already open, so that several pairs share its weights."""
        translator = cls.__new__(cls)
        translator._use(generator, source, target, prefix)
        return translator

    def _use(self, generator: Generator, source: str | None, target: str | None, prefix: str | None) -> None:
        self.generator = generator
        self.model = model = generator.model
        task = choose_task(model.config, model.tokenizer_config, source, target, prefix)
        self.source, self.target, self.prefix, self.settings = task
        limits = (model.max_positions, model.tokenizer_config.get("model_max_length"))
        self.max_source_tokens = next((n for n in limits if isinstance(n, int) and 0 < n < _NO_LIMIT), None)
        defaults = model_defaults(model.config, model.generation_config) | self.settings
        if not any(defaults.get(name) for name in _LENGTH_SETTINGS):
            self.settings["max_length"] = _DEFAULT_MAX_LENGTH

    def translate(self, lines: Iterable[str], batch_size: int = DEFAULT_BATCH_SIZE, **settings: Any) -> list[str]:
        """A string for each line. Warns of the lines that hit the length limit."""
        results = list(self.translations(lines, batch_size, **settings))
        if numbers := [str(number) for number, result in enumerate(results, 1) if result.cut_off]:
            lines_hit = f"line {numbers[0]}" if len(numbers) == 1 else f"lines {', '.join(numbers)}"
            warnings.warn(f"{lines_hit} hit the length limit; see max_new_tokens", stacklevel=2)
        return [result.text for result in results]

    def translations(
        self,
        lines: Iterable[str],
        batch_size: int = DEFAULT_BATCH_SIZE,
        progress: Callable[[], object] | None = None,
        **settings: Any,
    ) -> Iterator[Translation]:
        """Each line's result, as soon as it and those before it are finished.

        All lines are checked before this returns. `progress` is called whenever any line is finished.
        """
        batch, resolved = self.generator.batch(batch_size), self.resolved(**settings)
        return self._in_order(self._sources(lines), batch, batch_size, resolved, progress or (lambda: None))

    def resolved(self, **given: Any) -> Settings:
        """The pair's settings, overridden by these and checked."""
        replaced = _LENGTH_SETTINGS if any(given.get(name) is not None for name in _LENGTH_SETTINGS) else ()
        kept = {name: value for name, value in self.settings.items() if name not in replaced}
        return self.generator.settings(**(kept | given))

    def _sources(self, lines: Iterable[str]) -> list[list[list[int]]]:
        if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
            raise InputError(f"lines must be a list of strings, not {type(lines).__name__}")
        sources = []
        for number, line in enumerate(lines, 1):
            try:
                sources.append(self.parts(line))
            except InputError as error:
                raise InputError(f"line {number}: {error}") from None
        return sources

    def parts(self, line: str) -> list[list[int]]:
        """The tokens of each piece that a line is translated in."""
        if not isinstance(line, str):
            raise InputError(f"expected a string, not {type(line).__name__}")
        if not (line := line.strip()):
            return []
        whole, limit = self.model.encode(self.prefix + line), self.max_source_tokens
        if limit is None or len(whole) <= limit:
            return [whole]
        parts = [self.model.encode(self.prefix + sentence) for sentence in sentences(line)]
        if (longest := max(map(len, parts))) > limit:
            raise InputError(f"a sentence has {longest} tokens, and the model takes {limit}; split it")
        return parts

    def _in_order(
        self,
        sources: list[list[list[int]]],
        batch: Batch,
        batch_size: int,
        settings: Settings,
        progress: Callable[[], object],
    ) -> Iterator[Translation]:
        """A window of lines joins before the last one has left, so small windows still keep the batch full."""
        upcoming = iter(sources)
        started: deque[list[Request]] = deque()  # the requests of each line that is not yet yielded
        unfinished: dict[Request, set[Request]] = {}  # the rest of each request's line, itself included
        with batch:
            while True:
                if len(batch) <= batch_size:
                    window = islice(upcoming, _BATCHES_IN_WINDOW * batch_size)
                    lines = [[Request(self.model, part, settings) for part in parts] for parts in window]
                    started += lines
                    for line in lines:
                        rest = set(line)
                        unfinished |= dict.fromkeys(line, rest)
                        if not line:
                            progress()
                    for request in sorted(chain(*lines), key=lambda request: -len(request.tokens)):
                        batch.add(request)
                if not started:
                    return
                for request in batch.step():
                    rest = unfinished.pop(request)
                    rest.remove(request)
                    if not rest:
                        progress()
                while started and not any(request in unfinished for request in started[0]):
                    yield joined([request.result() for request in started.popleft()])


def sentences(line: str) -> list[str]:
    """Split after closing punctuation, unless a small letter follows, as it does after most abbreviations."""
    ends = [end.end() for end in _SENTENCE_END.finditer(line) if not line[end.end() : end.end() + 1].islower()]
    pieces = (line[start:end].strip() for start, end in zip([0, *ends], [*ends, len(line)]))
    return [piece for piece in pieces if piece]


def joined(results: list[Result]) -> Translation:
    text = " ".join(piece for result in results for piece in result.text.strip().splitlines())
    tokens = [token for result in results for token in result.tokens]
    return Translation(text, tokens, any(result.finish_reason == "length" for result in results), len(results))
