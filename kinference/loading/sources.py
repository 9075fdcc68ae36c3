"""Reading ranges of bytes from a file or from memory, from any thread."""

from __future__ import annotations

import os
import stat
import threading
import weakref
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TypeAlias

import numpy as np

from kinference.errors import ModelError

Bytes: TypeAlias = bytes | bytearray | memoryview

_LONGEST_READ = 1 << 30  # macOS and Windows refuse reads of 2 GB


class ByteSource(ABC):
    label: str  # how messages name it
    size: int

    def read(self, offset: int, count: int) -> np.ndarray:
        """That range in a fresh array of bytes."""
        array = np.empty(count, np.uint8)
        try:
            self._fill(array, offset)
        except (OSError, ValueError) as error:  # ValueError: already closed
            raise ModelError(f"{self.label}: cannot be read: {error}") from error
        return array

    @abstractmethod
    def _fill(self, array: np.ndarray, offset: int) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class MemorySource(ByteSource):
    def __init__(self, data: Bytes, label: str) -> None:
        view = memoryview(data)
        self._view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        self.label = label
        self.size = view.nbytes

    def _fill(self, array: np.ndarray, offset: int) -> None:
        array[:] = np.frombuffer(self._view, np.uint8, array.size, offset)

    def close(self) -> None:
        self._view = memoryview(b"")


class FileSource(ByteSource):
    """Reads rather than maps: mapped pages count as resident memory, and crash when the file is rewritten."""

    def __init__(self, path: Path, label: str | None = None) -> None:
        self.label = label or quoted(path)
        try:
            mode = path.stat().st_mode
            if not stat.S_ISREG(mode):  # checked first, since opening a pipe would block
                raise ModelError(f"{self.label}: is a {'folder' if stat.S_ISDIR(mode) else 'device or pipe'}")
            self._file = path.open("rb", buffering=0)
        except FileNotFoundError:
            raise ModelError(f"{self.label}: no such file") from None
        except (OSError, ValueError) as error:
            raise ModelError(f"{self.label}: cannot be opened: {getattr(error, 'strerror', error)}") from error
        weakref.finalize(self, self._file.close)
        self._position_lock = threading.Lock()
        self.size = os.fstat(self._file.fileno()).st_size

    def _fill(self, array: np.ndarray, offset: int) -> None:
        done = 0
        while done < array.size:
            count = self._read_some(array.data[done : done + _LONGEST_READ], offset + done)
            if not count:
                raise ModelError(f"{self.label}: was truncated while it was being read")
            done += count

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._position_lock:
            self._file.seek(offset)
            return self._file.readinto(buffer) or 0

    def close(self) -> None:
        self._file.close()


def quoted(path: str | Path) -> str:
    """A path for a message of one line. Unlike repr, this leaves the backslashes of Windows alone."""
    name = str(path)
    return f"'{name}'" if name.isprintable() else repr(name)
