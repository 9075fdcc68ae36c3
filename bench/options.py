"""Options that the benchmark commands share."""

from collections.abc import Sequence
from pathlib import Path

import click

from kinference.cli.options import Decorator

results_option = click.option(
    "--results",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).parent / "results",
    help="Where the result files go. Default: bench/results.",
)


def names_option(flag: str, choices: Sequence[str], default: Sequence[str], help: str = "") -> Decorator:
    """Some of the choices, with commas between them."""

    def names(text: str) -> list[str]:
        chosen = list(dict.fromkeys(text.split(",")))
        if not set(chosen) <= set(choices):
            raise click.BadParameter(f"choose among {','.join(choices)}")
        return chosen

    return click.option(
        flag, type=names, metavar="NAME[,NAME...]", default=",".join(default), show_default=True, help=help
    )
