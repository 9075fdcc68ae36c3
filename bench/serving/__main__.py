"""`python -m bench.serving`: the service's added latency, its throughput, and overload."""

from pathlib import Path
from typing import Any

import click

from bench.engines import OURS
from bench.machine import describe_machine
from bench.options import results_option
from bench.serving.client import Settings
from bench.serving.latency import latency
from bench.serving.soak import soak
from bench.serving.throughput import throughput
from bench.text.engines import CTRANSLATE2
from bench.text.sheet import Sheet
from bench.worker import prepare_environment
from kinference.cli.display import table
from kinference.cpu.machine import default_threads

PARTS = {part.__name__: part for part in (latency, throughput, soak)}
_FILE, _COUNT = click.Path(exists=True, dir_okay=False, path_type=Path), click.IntRange(min=1)


@click.command(epilog="\b\n" + table([name, part.__doc__ or ""] for name, part in PARTS.items()))
@click.argument("parts", type=click.Choice(list(PARTS)), metavar="[PART...]", nargs=-1)
@click.option("--sentences", "file", type=_FILE, required=True, help="English news sentences, one a line.")
@click.option("--count", type=_COUNT, default=200, show_default=True, help="Sentences in latency and throughput.")
@click.option("--rounds", type=_COUNT, default=2, show_default=True, help="Passes over them.")
@click.option("--clients", type=click.IntRange(min=2), default=16, show_default=True, help="In throughput.")
@click.option("--seconds", type=click.FloatRange(min=4), default=600, show_default=True, help="Of the soak.")
@click.option("--threads", type=_COUNT, help="Default: as `kinference info` shows.")
@results_option
def main(parts: tuple[str, ...], threads: int | None, folder: Path, **options: Any) -> None:
    """Run the named parts, or all. Each server has its own process, and shares the cores with the clients.

    `ms added` is the median of a round trip less the library's call. `ms outside` is that of a round trip less
    the time that the server reports for tokenizing and the model. Throughput is that of the best pass.
    """
    prepare_environment()
    folder.mkdir(parents=True, exist_ok=True)
    settings = Settings(threads=threads or default_threads().value, **options)
    machine = describe_machine([OURS, CTRANSLATE2, "fastapi", "uvicorn"])
    click.echo(table([*machine.items(), ("threads", str(settings.threads))]))
    for part in parts or PARTS:
        about = {"part": part, "machine": machine, "threads": settings.threads, "sentences": settings.file.name}
        sheet = Sheet(folder / f"serving-{part}", about)
        PARTS[part](settings, sheet)
        click.echo(f"\n{part}: {PARTS[part].__doc__}\n{sheet.text()}\n")


if __name__ == "__main__":
    main()
