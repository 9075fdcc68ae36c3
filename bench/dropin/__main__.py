"""python -m bench.dropin: agreement and time of unmodified libraries, on onnxruntime and on the drop-in."""

import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from bench.dropin.libraries import CASES, Answer
from bench.dropin.sides import answer, open_job, turn
from bench.machine import describe_machine
from bench.options import names_option
from bench.worker import Worker, prepare_environment
from kinference import PRECISIONS, CPUEngine
from kinference.cli.accuracy import relative_error
from kinference.cli.display import duration, table
from kinference.cli.options import threads_option
from kinference.cli.timing import take_turns

_PACKAGES = ["onnxruntime", "fastembed", "rapidocr", "faster-whisper", "optimum-onnx", "transformers"]
_HEADER = ["library", "precision", "error", "same results", "onnxruntime", "kinference", "speed"]
_FLOAT32_ERROR = 1e-4


def measure(
    name: str, precisions: list[str], threads: int, rounds: int, file: Path
) -> tuple[list[list[str]], bool]:
    """A row for each precision, and whether float32 agrees."""
    given = CASES[name].given(file)
    with ExitStack() as stack:
        workers = {
            side: stack.enter_context(Worker(partial(open_job, name, threads, side)))
            for side in [None, *precisions]
        }
        answers: dict[str | None, Answer] = {side: each.call(answer, given) for side, each in workers.items()}
        timings = take_turns({side: partial(each.call, turn, given) for side, each in workers.items()}, rounds)
    expected, peer = answers[None], timings[None]
    rows, agrees = [], True
    for precision in precisions:
        found, timing = answers[precision], timings[precision]
        error = relative_error(found.numbers, expected.numbers)
        same = sum(own == theirs for own, theirs in zip(found.items, expected.items))
        if precision == "float32":
            agrees = bool(found.items) and found.items == expected.items and error <= _FLOAT32_ERROR
        share = f"{same} of {max(len(found.items), len(expected.items))} {CASES[name].items}"
        times = [duration(peer.median), duration(timing.median), f"{timing.speed_over(peer):.2f}x"]
        rows.append([name, precision, f"{error:.0e}", share, *times])
    return rows, agrees


@click.command(help=__doc__)
@names_option("--cases", list(CASES), list(CASES))
@names_option("--precisions", PRECISIONS, ["float32", "int16"])
@threads_option
@click.option("--rounds", type=click.IntRange(min=1), default=7, show_default=True)
@click.option(
    "--sentences",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    required=True,
    help="A file of English sentences, one a line.",
)
def main(cases: list[str], precisions: list[str], threads: int | None, rounds: int, sentences: Path) -> None:
    prepare_environment()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    threads = CPUEngine(threads=threads).thread_count()
    click.echo(", ".join(f"{key} {value}" for key, value in describe_machine(_PACKAGES).items()))
    rows, differing = [_HEADER], []
    for name in cases:
        click.echo(f"{name}, on {threads} threads", err=True)
        its_rows, agrees = measure(name, precisions, threads, rounds, sentences)
        rows += its_rows
        differing += [] if agrees else [name]
    click.echo(table(rows, right_from=4))
    if differing:
        sys.exit(f"float32 differs from onnxruntime in {', '.join(differing)}")


if __name__ == "__main__":
    main()
