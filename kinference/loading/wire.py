"""Just enough of protobuf's wire format to step over fields without reading their content."""

from __future__ import annotations

from collections.abc import Iterator

from kinference.errors import ModelError
from kinference.loading.sources import ByteSource

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

_WINDOW = 4096
_LONGEST_HEADER = 20  # two varints
_MALFORMED = "damaged, or not ONNX"


def tag_of(number: int, wire_type: int = DELIMITED) -> int:
    return number << 3 | wire_type


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    number = shift = 0
    for byte in data[position : position + 10]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number, position + shift // 7
    raise ModelError("truncated or damaged" if position + 10 > len(data) else _MALFORMED)


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


class FieldReader:
    """Finds the fields of messages in a source, reading a small window at a time."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._window = b""
        self._window_start = 0

    def read(self, start: int, end: int) -> bytes:
        if self._window_start <= start and end <= self._window_start + len(self._window):
            return self._window[start - self._window_start : end - self._window_start]
        return self._source.read(start, end - start).tobytes() if end > start else b""

    def fields(self, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """For each field of the message in that range: its tag, start, start of content, and end."""
        while start < end:
            window, at = self._window, start - self._window_start
            if not 0 <= at <= len(window) - _LONGEST_HEADER:
                window, at = self.read(start, min(start + _WINDOW, self._source.size)), 0
                self._window, self._window_start = window, start
            origin = start - at
            tag, at = (window[at], at + 1) if window[at] < 0x80 else read_varint(window, at)
            wire_type = tag & 7
            if tag < 8:
                raise ModelError(_MALFORMED)
            if wire_type == DELIMITED:
                length, at = read_varint(window, at)
            elif wire_type == VARINT:
                length = read_varint(window, at)[1] - at
            elif wire_type in (FIXED32, FIXED64):
                length = 4 if wire_type == FIXED32 else 8
            else:
                raise ModelError(_MALFORMED)
            stop = origin + at + length
            if stop > self._source.size:
                raise ModelError(f"truncated, or not ONNX: it has {self._source.size:,} bytes of {stop:,} or more")
            if stop > end:
                raise ModelError(_MALFORMED)
            yield tag, start, origin + at, stop
            start = stop
