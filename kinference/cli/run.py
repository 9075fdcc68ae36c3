"""`kinference run`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import click

import kinference as ki
from kinference.cli.display import counted, duration, preview, table, value_type
from kinference.cli.feeds import Feed, complete_feed
from kinference.cli.options import feed_options, load_options, precision_option, threads_option
from kinference.cli.reading import read_feed
from kinference.cli.writing import write_npz
from kinference.loading.layouts import listing


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("more_files", metavar="[[NAME=]FILE]...", nargs=-1)
@feed_options
@click.option(
    "-o", "--save", type=click.Path(dir_okay=False, path_type=Path), help="Write the outputs to this .npz."
)
@precision_option
@load_options
@threads_option
def run(
    source: str,
    more_files: tuple[str, ...],
    files: tuple[str, ...],
    texts: tuple[str, ...],
    tokenizer: Path | None,
    outputs: tuple[str, ...],
    save: Path | None,
    **load_arguments: Any,
) -> None:
    """Run a model once and show its outputs.

    Files after MODEL are inputs, like those of --input.
    """
    if save is not None and save.suffix.lower() != ".npz":
        raise click.UsageError(f"outputs are saved in the .npz format, so {save} must end in .npz")
    for name in outputs:
        if name.lower().endswith(".npz"):
            raise click.UsageError(f"--output chooses an output by name; to write a file, use --save {name}")
    start = time.perf_counter()
    model = ki.load(source, **load_arguments)
    load_seconds = time.perf_counter() - start

    feed = given_feed(source, model, files + more_files, texts, tokenizer)
    start = time.perf_counter()
    results = model.predict(feed, outputs=list(outputs) or None)
    run_seconds = time.perf_counter() - start

    if save is not None:
        write_npz(save, results)
    click.echo(table([name, value_type(value), preview(value)] for name, value in results.items()))
    click.echo(
        f"loaded in {duration(load_seconds)}, ran in {duration(run_seconds)} on {counted(model.threads, 'thread')}"
    )


def given_feed(
    source: str, model: ki.Model, files: tuple[str, ...], texts: tuple[str, ...], tokenizer: Path | None
) -> Feed:
    feed = read_feed(source, model.inputs, files, texts, tokenizer)
    if texts:
        return complete_feed(model.inputs, feed)
    if not feed and (required := [info.name for info in model.inputs if not info.optional]):
        raise click.UsageError(f"give the inputs with --input or --text; the model takes {listing(required)}")
    return feed
