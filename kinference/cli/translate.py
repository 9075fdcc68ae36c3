"""`kinference translate`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from kinference.cli.display import counted
from kinference.cli.lines import STANDARD_STREAM, check_output, open_output, read_lines
from kinference.cli.options import device_option, precision_option, threads_option
from kinference.cli.text_options import (
    batch_size_option,
    file_options,
    given,
    language_options,
    search_options,
    vocabulary_options,
)
from kinference.errors import InputError, UnsupportedError


@click.command()
@click.argument("folder", metavar="MODEL")
@file_options
@language_options
@click.option("--reference", type=click.Path(path_type=Path), help="Print BLEU against this translation.")
@batch_size_option
@search_options
@vocabulary_options
@precision_option
@device_option
@threads_option
def translate(
    folder: str,
    file: Path,
    output: Path,
    source: str | None,
    target: str | None,
    prefix: str | None,
    reference: Path | None,
    vocabulary: list[int] | None,
    shortlist: bool,
    precision: str,
    device: str,
    threads: int | None,
    **settings: Any,
) -> None:
    """Translate a UTF-8 file, or standard input, line by line.

    Lines are written as they are finished, so an interrupted run keeps them.
    """
    from tqdm import tqdm

    from kinference.text.translator import Translator

    check_output(output, [file] if reference is None else [file, reference])
    lines = read_lines(file)
    score = None if reference is None else _scorer(reference, len(lines))
    translator = Translator(folder, source, target, prefix, device, precision, threads, vocabulary, shortlist)

    texts = []
    with tqdm(total=len(lines), unit="line", disable=None, leave=False, smoothing=0) as bar:
        results = translator.translations(lines, progress=bar.update, **given(settings))
        first = list(islice(results, 1))  # an existing output is kept until there is something to replace it
        with open_output(output) as stream:
            for number, result in enumerate(chain(first, results), 1):
                with tqdm.external_write_mode() if stream.isatty() else nullcontext():
                    stream.write(f"{result.text}\n".encode())
                    stream.flush()
                if result.cut_off:
                    warning = f"kinference: warning: line {number} hit the length limit; see --max-new-tokens"
                    tqdm.write(warning, sys.stderr)
                texts.append(result.text)
    if score is not None:
        click.echo(score(texts, translator.target), err=output == STANDARD_STREAM)


def _scorer(reference: Path, count: int) -> Callable[[list[str], str | None], str]:
    try:
        from sacrebleu.metrics import BLEU
    except ImportError:
        raise UnsupportedError('--reference needs sacrebleu: pip install "kinference[bleu]"') from None
    expected = read_lines(reference)
    if len(expected) != count:
        raise InputError(f"{reference} has {counted(len(expected), 'line')}, but the input has {count}")
    if not expected:
        raise InputError("there are no lines to score")

    def score(texts: list[str], language: str | None) -> str:
        # Chinese has no spaces. The tokenizers for Japanese and Korean would need more packages.
        bleu = BLEU(tokenize="zh" if language == "zh" else "13a", force=True)
        return f"{bleu.corpus_score(texts, [expected])} {bleu.get_signature()}"

    return score
