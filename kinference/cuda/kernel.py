"""CUDA C, compiled by NVRTC when it is first launched. CuPy keeps the compiled code on disk."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from kinference.cuda.runtime import cupy

OPTIONS = ("--std=c++17",)
_NULL = np.uint64(0)  # for None, some versions of CuPy pass the first bytes of a Python object


@cache
def source_of(*files: str) -> str:
    """Files of this package's `kernels` folder, one after the other."""
    return "\n".join((resources.files(__package__) / "kernels" / name).read_text("utf-8") for name in files)


def defined(**constants: int) -> str:
    """The text that goes before a file which is written for any values of these."""
    return "".join(f"constexpr int {name} = {value:d};\n" for name, value in constants.items())


class Kernel:
    """One `extern "C" __global__` function. Numbers are NumPy scalars of exactly its parameters' types."""

    def __init__(self, source: str, name: str) -> None:
        self.source, self.name = source, name
        self._compiled: Any = None

    def __call__(self, grid: Sequence[int], block: Sequence[int], *arguments: Any, shared_bytes: int = 0) -> None:
        """Launch on the current stream. None is a null pointer, and an empty grid does nothing."""
        if 0 in grid:
            return
        if self._compiled is None:
            self._compiled = cupy().RawKernel(self.source, self.name, OPTIONS)
        arguments = tuple([_NULL if argument is None else argument for argument in arguments])
        self._compiled(tuple(grid), tuple(block), arguments, shared_mem=shared_bytes)
