"""`python -m bench.text`: translation, completion, embedding and tagging, beside other engines."""

from collections.abc import Callable
from pathlib import Path

import click

import kinference as ki
from bench.engines import OURS
from bench.machine import describe_machine
from bench.options import names_option, results_option
from bench.text import completion, encoding, translation
from bench.text.contest import Settings
from bench.text.engines import CTRANSLATE2, ENGINES
from bench.text.memory import memory
from bench.text.shapes import shapes
from bench.text.sheet import Sheet
from bench.text.stages import stages
from bench.worker import prepare_environment
from kinference.cli.display import table
from kinference.cpu.machine import default_threads

PARTS: dict[str, Callable[[Settings, Sheet], None]] = {
    part.__name__: part
    for part in (
        translation.single, translation.batches, translation.vocabulary, translation.beams, stages,
        completion.smollm2, completion.gpt2, completion.distilgpt2, completion.latency, completion.typing,
        memory, shapes, encoding.embedding, encoding.tagging,
    )
}  # fmt: skip
_FILE, _COUNT = click.Path(exists=True, dir_okay=False, path_type=Path), click.IntRange(min=1)


def sizes(text: str) -> list[int]:
    return [_COUNT(part) for part in text.split(",")]


@click.command(epilog="\b\n" + table([name, part.__doc__ or ""] for name, part in PARTS.items()))
@click.argument("parts", type=click.Choice(list(PARTS)), metavar="PART...", nargs=-1, required=True)
@click.option("--sentences", type=_FILE, required=True, help="English news sentences, one a line.")
@click.option("--references", type=_FILE, help="Their German translations.")
@click.option("--every", type=_COUNT, default=10, show_default=True, help="Translate or tag every Nth sentence.")
@names_option("--engines", ENGINES, [OURS, CTRANSLATE2], "optimum runs only when named.")
@names_option("--precisions", ki.PRECISIONS, ["float32"])
@click.option("--threads", type=_COUNT, help="Default: as `kinference info` shows.")
@click.option("--rounds", type=_COUNT, help="Prompts to continue, or passes to embed. Default: each part's own.")
@click.option("--beams", type=sizes, metavar="N[,N...]", default="1,2,3,4,5,10,15", show_default=True)
@click.option("--batch-sizes", type=sizes, metavar="N[,N...]", default="1,32", show_default=True)
@click.option(
    "--peers",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A virtual environment with fastembed and sentence-transformers, for embedding and tagging.",
)
@click.option("--label", help="Added to the result files' names, to keep a run beside another of the same part.")
@results_option
def main(
    parts: tuple[str, ...],
    sentences: Path,
    references: Path | None,
    every: int,
    engines: list[str],
    precisions: list[str],
    threads: int | None,
    rounds: int | None,
    beams: list[int],
    batch_sizes: list[int],
    peers: Path | None,
    label: str | None,
    folder: Path,
) -> None:
    """Measure the named parts. Engines take turns, each in its own process on the same number of threads.

    Time is the total in translation, and the median for a prompt in generation. Ratio and agreement are against
    the fastest float32 peer, or without one the first row. Ratios are of total times.
    """
    prepare_environment()
    folder.mkdir(parents=True, exist_ok=True)
    threads = threads or default_threads().value
    settings = Settings(
        sentences, references, every, engines, precisions, threads, rounds, beams, batch_sizes, peers
    )
    machine = describe_machine([OURS, CTRANSLATE2, "sacrebleu"])
    click.echo(table([*machine.items(), ("threads", str(threads))]))
    for part in parts:
        about = {"part": part, "machine": machine, "threads": threads, "sentences": sentences.name, "every": every}
        sheet = Sheet(folder / "-".join(filter(None, ["text", part, label])), about)
        PARTS[part](settings, sheet)
        click.echo(f"\n{part}: {PARTS[part].__doc__}\n{sheet.text()}\n")


if __name__ == "__main__":
    main()
