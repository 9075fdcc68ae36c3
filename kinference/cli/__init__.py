"""The `kinference` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from kinference.errors import KInferenceError

INTERRUPTED, PIPE_CLOSED = 130, 141  # what a shell reports for SIGINT and SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Whatever the user can mend is reported in one line."""
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except BrokenPipeError:
        # Python flushes stdout again as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _fail("the output pipe was closed", PIPE_CLOSED)
    except MemoryError as error:
        return _fail(f"out of memory. {error}")
    except (KInferenceError, OSError) as error:
        return _fail(str(error))


def _dispatch(arguments: list[str]) -> int:
    # Imported here so that the benchmark harness can use `timing` and `feeds` without the commands.
    import click

    from kinference.cli.commands import commands

    # Not `commands.main`, which prints usage errors over several lines and handles Ctrl-C its own way.
    try:
        with commands.make_context("kinference", arguments or ["--help"]) as context:
            commands.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    return 0


def _fail(message: str, status: int = 1) -> int:
    print("kinference: error:", " ".join(line.strip() for line in message.splitlines()), file=sys.stderr)
    return status
