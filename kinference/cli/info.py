"""`kinference info`."""

from __future__ import annotations

import platform

import click
import numpy as np

import kinference as ki
from kinference.cli.display import table


@click.command()
def info() -> None:
    """Show the instruction set and threads in use, and why."""
    from kinference.cpu import machine

    instruction_set, threads = machine.instruction_set(), machine.default_threads()
    rows = [
        ["kinference", ki.__version__],
        ["python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"],
        ["numpy", np.__version__],
        ["instruction set", f"{instruction_set.value} ({instruction_set.reason})"],
        ["supported", ", ".join(machine.supported_instruction_sets())],
        ["threads", f"{threads.value} ({threads.reason})"],
        ["precisions", ", ".join(ki.PRECISIONS)],
    ]
    click.echo(table(rows))
