"""Small files of float tensors in the safetensors format: a JSON header, after its length, and then the bytes."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from kinference.errors import ModelError

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_floats(file: Path) -> dict[str, np.ndarray]:
    """All its tensors, in float32."""
    try:
        data = memoryview(file.read_bytes())
        start = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(bytes(data[8:start]))
        return {name: _tensor(data[start:], **entry) for name, entry in header.items() if name != "__metadata__"}
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"cannot read the weights in {file}: {error}") from None


def _tensor(data: memoryview, dtype: str, shape: list[int], data_offsets: list[int]) -> np.ndarray:
    if dtype not in _TYPES:
        raise ValueError(f"{dtype} is not a float type of 16 bits or more")
    start, end = data_offsets
    values = np.frombuffer(data[start:end], _TYPES[dtype]).reshape(shape)
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype == "BF16" else values.astype(np.float32)
