"""Options that the commands for text share."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from kinference.cli.lines import read_vocabulary
from kinference.cli.options import together

POSITIVE = click.IntRange(min=1)


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without the options that were left out, for which the model's own settings hold."""
    return {name: value for name, value in options.items() if value is not None}


file_options = together(
    click.argument("file", type=click.Path(path_type=Path), default="-"),
    click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, readable=False, writable=True, allow_dash=True, path_type=Path),
        default="-",
        help="Default: standard output.",
    ),
)

vocabulary_options = together(
    click.option(
        "--vocabulary",
        type=click.Path(path_type=Path),
        metavar="FILE",
        callback=lambda context, option, path: path and read_vocabulary(path),
        help="Search only these token ids, which white space separates.",
    ),
    click.option("--shortlist", is_flag=True, help="Score all tokens in int8, and only the best in full."),
)

language_options = together(
    click.option("--from", "source", metavar="LANGUAGE", help="The source language, such as en."),
    click.option("--to", "target", metavar="LANGUAGE", help="The target language, such as de."),
    click.option("--prefix", help="Text to put before each line, in place of the model's own."),
)

# These are settings of a search, under their own names.
search_options = together(
    click.option("--beams", "--num-beams", "num_beams", type=POSITIVE, help="Default: the model's."),
    click.option("--max-new-tokens", type=POSITIVE, help="The most tokens in a result."),
    click.option("--min-new-tokens", type=click.IntRange(min=0), help="The fewest tokens in a result."),
    click.option("--length-penalty", type=float, help="Above 0, beam search favours longer results."),
    click.option("--repetition-penalty", type=float, help="Above 1, tokens are less likely to come again."),
    click.option("--no-repeat-ngram-size", type=click.IntRange(min=0), help="No n-gram this long comes twice."),
)

batch_size_option = click.option("--batch-size", type=POSITIVE, help="Lines to work on at once. Default: 32.")
batch_tokens_option = click.option(
    "--batch-tokens", type=POSITIVE, help="Tokens to work on at once. Default: to suit the device."
)
