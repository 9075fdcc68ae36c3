"""Save arrays, in files that are of use only when whole."""

from __future__ import annotations

import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kinference.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write the whole file or leave the old one."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    unfinished = target.with_name(f".kinference-{os.getpid()}.partial")
    try:
        with unfinished.open("wb") as stream:
            if target.exists():
                shutil.copymode(target, unfinished)
            yield stream
        unfinished.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if unfinished.exists():
            unfinished.unlink()


def write_npz(path: Path, outputs: Mapping[str, Any]) -> None:
    """Nothing in it is pickled.

    A sequence is stored as NAME/0, NAME/1 and so on, a map as NAME/keys and NAME/values.
    """
    # Not np.savez, which mistakes outputs named "file" or "allow_pickle" for its own arguments.
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for output, value in outputs.items():
            for name, array in flat_arrays(output, value):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def flat_arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """An output as named arrays of NumPy's own types."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from flat_arrays(f"{name}/{index}", item)
    elif isinstance(value, dict):
        yield from flat_arrays(f"{name}/keys", np.array(list(value)))
        yield from flat_arrays(f"{name}/values", np.array(list(value.values())))
    elif value is not None:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(str)
        elif array.dtype.type.__module__ != "numpy":  # the format has no name for bfloat16, float8 or int4
            array = array.astype(np.float32)
        yield name, array
