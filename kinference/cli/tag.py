"""`kinference tag`."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import click

from kinference.cli.by_line import write_results
from kinference.cli.lines import check_output, read_lines
from kinference.cli.options import device_option, precision_option, threads_option
from kinference.cli.text_options import POSITIVE, batch_tokens_option, file_options
from kinference.text.tagger import STRATEGIES, Tagger


@click.command()
@click.argument("folder", metavar="MODEL")
@file_options
@click.option("--entities", is_flag=True, help="Join the words of an entity, and leave out those labelled O.")
@click.option(
    "--strategy",
    type=click.Choice(list(STRATEGIES)),
    default="first",
    show_default=True,
    help="How a word's tokens decide its label.",
)
@click.option("--max-length", type=POSITIVE, help="Tokens in a window of a long line. Default: the model's limit.")
@click.option("--overlap", type=click.IntRange(min=0), help="Tokens that two windows share. Default: a quarter.")
@batch_tokens_option
@precision_option
@device_option
@threads_option
def tag(
    folder: str,
    file: Path,
    output: Path,
    entities: bool,
    strategy: str,
    max_length: int | None,
    overlap: int | None,
    batch_tokens: int | None,
    precision: str,
    device: str,
    threads: int | None,
) -> None:
    """Label the words of each line of a UTF-8 file, or of standard input.

    Each line gives a line of JSON: a list with the word, label, score, start and end of each.
    """
    check_output(output, [file])
    lines = read_lines(file)
    tagger = Tagger(folder, device, precision, threads, max_length, overlap)
    label = tagger.entities if entities else tagger.tag

    def work(part: list[str], before: int, progress: Callable[[], object]) -> bytes:
        results = label(part, strategy, batch_tokens, progress)
        records = ([each._asdict() | {"score": round(each.score, 6)} for each in tags] for tags in results)
        return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records).encode()

    write_results(lines, work, output)
