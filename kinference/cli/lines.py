"""Read text files as lines."""

from __future__ import annotations

import sys
from pathlib import Path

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
