"""Read text files as lines, and open the file for their results."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from kinference.errors import InputError

STANDARD_STREAM = Path("-")


def read_lines(path: Path) -> list[str]:
    """Only a newline ends a line, as for `wc -l`, so that parallel files stay aligned."""
    name = "standard input" if path == STANDARD_STREAM else path
    try:
        text = (sys.stdin.buffer.read() if path == STANDARD_STREAM else path.read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name} is not UTF-8 text (line {line}); save it as UTF-8") from None
    if "\n" not in text and "\r" in text.rstrip():
        raise InputError(f"{name} ends its lines with carriage returns alone; save it with LF or CRLF")
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []


def read_vocabulary(path: Path) -> list[int]:
    """Token ids, separated by white space."""
    tokens = set()
    for number, line in enumerate(read_lines(path), 1):
        for word in line.split():
            if not word.isdecimal() or len(word) > 18:
                raise InputError(f"{path}, line {number}: {word[:40]!r} is not a token id")
            tokens.add(int(word))
    if not tokens:
        raise InputError(f"{path} lists no token ids")
    return sorted(tokens)


def check_output(output: Path, inputs: list[Path]) -> None:
    if output == STANDARD_STREAM:
        return
    if not output.parent.is_dir():
        raise InputError(f"cannot write {output}: there is no folder {output.parent}")
    for path in inputs:
        try:
            read = os.fstat(sys.stdin.fileno()) if path == STANDARD_STREAM else path.stat()
            same = stat.S_ISREG(read.st_mode) and os.path.samestat(read, output.stat())
        except OSError:  # a new output, or an input that will be reported when it is read
            continue
        if same:
            raise InputError(f"{output} is also an input; write the results to another file")


def open_output(output: Path) -> AbstractContextManager[BinaryIO]:
    if output == STANDARD_STREAM:
        return nullcontext(sys.stdout.buffer)
    try:
        return output.open("wb")
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror or error}") from None
