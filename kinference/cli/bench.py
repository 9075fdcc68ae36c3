"""`kinference bench`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import kinference as ki
from kinference.cli.accuracy import Deviation, deviation
from kinference.cli.display import duration, table, value_type
from kinference.cli.feeds import DEFAULT_TOKENS, Feed, complete_feed, is_past
from kinference.cli.matmul import compare_matmul
from kinference.cli.memory import peak_memory
from kinference.cli.options import (
    feed_options,
    load_options,
    matmul_size,
    named_precisions,
    named_size,
    precisions_option,
    thread_counts,
)
from kinference.cli.reading import read_feed
from kinference.cli.timing import Timing, take_turns, timed_runs

ROUNDS = 9

Setting = tuple[int | None, str]  # threads and precision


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
@precisions_option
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
    precision: str,
    **load_arguments: Any,
) -> None:
    """Time a model, or matrix products beside NumPy.

    Inputs that are not given are generated. The spread is the interquartile range as a share of the median.
    --precision all adds each precision's peak memory, and its speed and error against float32.
    """
    if matmul:
        if not subjects or files or texts or outputs or dims or load_arguments["device"] != "cpu":
            raise click.UsageError("--matmul takes sizes such as 128x768x3072, and no model options")
        sizes = [matmul_size(subject) for subject in subjects]
        compare_matmul(sizes, threads, named_precisions(precision), ROUNDS, seconds / ROUNDS)
        return
    if len(subjects) != 1:
        raise click.UsageError("bench takes one MODEL, or --matmul and sizes")

    for option in ("batch", "tokens"):
        if texts and click.get_current_context().get_parameter_source(option) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{option} sizes generated inputs, and --text sets its own size")

    (source,) = subjects
    counts: Sequence[int | None] = threads or (None,)
    models = {
        (count, name): ki.load(source, threads=count, precision=name, **load_arguments)
        for count in counts
        for name in named_precisions(precision)
    }
    first = next(iter(models.values()))
    given = read_feed(source, first.inputs, files, texts, tokenizer)
    feed = complete_feed(first.inputs, given, generate=True, dims=dict(dims), batch=batch, tokens=tokens)
    wanted = list(outputs) or None
    calls = {setting: partial(model.predict, feed, outputs=wanted) for setting, model in models.items()}
    expected = first.predict(feed, outputs=wanted)
    deviations = {setting: deviation(call(), expected) for setting, call in calls.items()}  # also the cold calls
    timings = take_turns({key: partial(timed_runs, call, seconds / ROUNDS) for key, call in calls.items()}, ROUNDS)

    _show_feed(first, feed)
    columns = {"threads": [str(model.threads) for model in models.values()], **_time_columns(timings)}
    if precision != "all":
        click.echo("\n" + _columns_table(columns, right_from=0))
        return
    peaks = [peak_memory(source, feed, wanted, threads=n, precision=name, **load_arguments) for n, name in models]
    _show_comparison(columns, timings, peaks, deviations)
    if not given:
        click.echo("\nThe inputs are generated. Errors depend on the data: give your own with --input or --text.")


def _show_feed(model: ki.Model, feed: Feed) -> None:
    pasts = [info.name for info in model.inputs if is_past(info)]
    shown = [[name, value_type(value)] for name, value in feed.items() if name not in pasts[1:]]
    click.echo(table(shown + [[f"and {len(pasts) - 1} more pasts", ""]] * (len(pasts) > 1)))


def _time_columns(timings: Mapping[Setting, Timing]) -> dict[str, list[str]]:
    return {
        "median": [duration(timing.median) for timing in timings.values()],
        "spread": [f"{timing.spread:.1%}" for timing in timings.values()],
        "fastest": [duration(min(timing.samples)) for timing in timings.values()],
        "runs": [str(len(timing.samples)) for timing in timings.values()],
    }


def _show_comparison(
    times: Mapping[str, list[str]],
    timings: Mapping[Setting, Timing],
    peaks: Sequence[int | None],
    deviations: Mapping[Setting, Deviation],
) -> None:
    columns = {
        "precision": [precision for _, precision in timings],
        **times,
        "speed": [f"{timing.speed_over(timings[n, 'float32']):.2f}x" for (n, _), timing in timings.items()],
        "memory": ["?" if peak is None else f"{peak / 1e6:.0f} MB" for peak in peaks],
        "error": ["-" if found.error is None else f"{found.error:.1e}" for found in deviations.values()],
        "worst output": [found.worst for found in deviations.values()],
    }
    click.echo("\n" + _columns_table(columns, right_from=1))
    for precision, found in {precision: found for (_, precision), found in deviations.items()}.items():
        for name, share in found.changed.items():
            click.echo(f"{precision} changes {100 * share:.3g}% of {name}")


def _columns_table(columns: Mapping[str, list[str]], right_from: int) -> str:
    return table([list(columns), *zip(*columns.values())], right_from)
