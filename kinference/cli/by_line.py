"""Work through a file's lines in parts, with a progress bar, and write each part's results as it is finished."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path

from kinference.cli.lines import open_output
from kinference.cli.writing import replacing
from kinference.errors import InputError
from kinference.text.encoder_model import TextError

_LINES_A_PART = 4096

# Takes some lines, how many came before them, and what to call for each one finished.
Work = Callable[[list[str], int, Callable[[], object]], bytes]


def write_results(lines: list[str], work: Work, output: Path, header: bytes = b"") -> None:
    """A `header` describes all the results, so a file that has one appears only when it is whole."""
    from tqdm import tqdm

    def part(start: int) -> bytes:
        try:
            return work(lines[start : start + _LINES_A_PART], start, bar.update)
        except TextError as error:
            raise InputError(f"line {start + error.number}: {error.problem}") from None

    with tqdm(total=len(lines), unit="line", disable=None, leave=False, smoothing=0) as bar:
        parts = map(part, range(0, len(lines), _LINES_A_PART))
        first = list(islice(parts, 1))  # an existing output is kept until there is something to replace it
        with (replacing if header else open_output)(output) as stream:
            for data in chain([header], first, parts):
                with tqdm.external_write_mode() if stream.isatty() else nullcontext():
                    stream.write(data)
                    stream.flush()
