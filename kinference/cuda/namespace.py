"""The array namespace of portable operators on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinference.cuda import products
from kinference.cuda.runtime import cupy
from kinference.cuda.strides import Array


class OnDevice:
    """CuPy, but for its float32 products, which cannot be captured and turn to TF32 if the environment says so."""

    def __getattr__(self, name: str) -> Any:
        found = self.__dict__[name] = getattr(cupy(), name)
        return found

    def matmul(self, a: Array, b: Array) -> Array:
        return products.matmul("float32", a, b) if a.dtype == b.dtype == np.float32 else cupy().matmul(a, b)
