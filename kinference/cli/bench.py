"""`kinference bench`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import kinference as ki
from kinference.cli.display import duration, table, value_type
from kinference.cli.feeds import DEFAULT_TOKENS, complete_feed, is_past
from kinference.cli.matmul import compare_matmul
from kinference.cli.options import feed_options, load_options, matmul_size, named_size, thread_counts
from kinference.cli.reading import read_feed
from kinference.cli.timing import take_turns, timed_turn

ROUNDS = 5


@click.command()
@click.argument("subjects", metavar="MODEL | --matmul NxKxM...", nargs=-1)
@click.option("--matmul", count=True, help="Time N by K times K by M matrix products beside NumPy.")
@feed_options
@click.option("--batch", type=click.IntRange(min=1), default=1, help="Batch size of generated inputs. Default: 1.")
@click.option(
    "--tokens",
    type=click.IntRange(min=1),
    default=DEFAULT_TOKENS,
    help=f"Length of generated inputs. Default: {DEFAULT_TOKENS}.",
)
@click.option("--dim", "dims", type=named_size, metavar="NAME=SIZE", multiple=True, help="Size of a named axis.")
@load_options
@click.option("--threads", type=thread_counts, metavar="N[,N...]", help="Thread counts to try, such as 1,2.")
@click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=1.0, help="Time to spend on each figure. Default: 1."
)
def bench(
    subjects: tuple[str, ...],
    matmul: int,
    files: tuple[str, ...],
    texts: tuple[str, ...],
    tokenizer: Path | None,
    outputs: tuple[str, ...],
    batch: int,
    tokens: int,
    dims: tuple[tuple[str, int], ...],
    threads: list[int] | None,
    seconds: float,
    **load_arguments: Any,
) -> None:
    """Time a model, or matrix products beside NumPy.

    Inputs that are not given are generated. The spread is the interquartile range as a share of the median.
    """
    if matmul:
        if not subjects or files or texts or outputs or dims or load_arguments["device"] != "cpu":
            raise click.UsageError("--matmul takes sizes such as 128x768x3072, and no model options")
        sizes = [matmul_size(subject) for subject in subjects]
        compare_matmul(sizes, threads, load_arguments["precision"], ROUNDS, seconds / ROUNDS)
        return
    if len(subjects) != 1:
        raise click.UsageError("bench takes one MODEL, or --matmul and sizes")

    for option in ("batch", "tokens"):
        if texts and click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{option} sizes generated inputs, and --text sets its own size")

    (source,) = subjects
    counts: Sequence[int | None] = threads or (None,)
    models = [ki.load(source, threads=count, **load_arguments) for count in counts]
    inputs = models[0].inputs
    given = read_feed(source, inputs, files, texts, tokenizer)
    feed = complete_feed(inputs, given, generate=True, dims=dict(dims), batch=batch, tokens=tokens)
    calls = [partial(model.predict, feed, outputs=list(outputs) or None) for model in models]
    timings = take_turns({i: partial(timed_turn, call, seconds / ROUNDS) for i, call in enumerate(calls)}, ROUNDS)

    pasts = [info.name for info in inputs if is_past(info)]
    shown = [[name, value_type(value)] for name, value in feed.items() if name not in pasts[1:]]
    click.echo(table(shown + [[f"and {len(pasts) - 1} more pasts", ""]] * (len(pasts) > 1)))
    rows = [
        [str(model.threads), duration(t.median), f"{t.spread:.1%}", duration(min(t.samples)), str(len(t.samples))]
        for model, t in zip(models, timings.values())
    ]
    click.echo("\n" + table([["threads", "median", "spread", "fastest", "runs"], *rows], right_from=0))
