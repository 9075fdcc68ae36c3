"""Sentences with their references: sampling, slicing and scoring."""

from collections.abc import Sequence
from pathlib import Path

import click

from bench.text.contest import Settings
from bench.text.engines import TRANSLATOR, Translate, tokenizer

# A slice has enough batches to keep busy an engine that gives each thread its own.
_LINES_A_SLICE, _BATCHES_A_THREAD = 10, 2


class Corpus:
    """Every Nth sentence, longest first: slices then hold the batches that sorting the whole would give."""

    def __init__(self, settings: Settings) -> None:
        if settings.references is None:
            raise click.UsageError("this part needs --references")
        sources, references = lines_of(settings.sentences), lines_of(settings.references)
        if len(sources) != len(references):
            raise click.UsageError(f"{len(sources)} sentences have {len(references)} references")
        self._pieces, self._threads = tokenizer(TRANSLATOR), settings.threads
        pairs = [pair for pair in zip(sources, references) if pair[0].strip()]
        scored = sorted(pairs[:: settings.every], key=lambda pair: -len(self._pieces.encode(pair[0])))
        self.lines, self.references = map(list, zip(*scored))
        self._others = [line for number, pair in enumerate(pairs) if number % settings.every for line in pair]

    def slices(self, beams: int, batch_size: int) -> list[Translate]:
        size = max(_LINES_A_SLICE, _BATCHES_A_THREAD * self._threads * batch_size)
        return [Translate(self.lines[i : i + size], beams, batch_size) for i in range(0, len(self.lines), size)]

    def bleu(self, translations: Sequence[str]) -> float:
        """sacrebleu's standard score, on words."""
        from sacrebleu.metrics.bleu import BLEU

        return BLEU().corpus_score(translations, [self.references]).score

    def token_bleu(self, translations: Sequence[str]) -> float:
        """On the model's own tokens."""
        from sacrebleu.metrics.bleu import BLEU

        found, wanted = (
            [" ".join(map(str, self._pieces.encode(line, special_tokens=False))) for line in side]
            for side in (translations, self.references)
        )
        return BLEU(tokenize="none").corpus_score(found, [wanted]).score

    def other_tokens(self) -> list[int]:
        """Those of the sentences that are not scored, in both languages, with the end token."""
        if not self._others:
            raise click.UsageError("the fixed subset is built from the sentences that --every leaves out")
        return sorted({token for line in self._others for token in self._pieces.encode(line)})


def lines_of(file: Path) -> list[str]:
    return file.read_text("utf-8-sig").removesuffix("\n").split("\n")
