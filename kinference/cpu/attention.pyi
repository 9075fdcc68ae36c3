from collections.abc import Callable
from typing import Any

import numpy as np

class Attention:
    def __init__(
        self, fallback: Callable[..., np.ndarray], precision: str, threads: int, **attributes: Any
    ) -> None: ...
    def __call__(
        self, q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | None = None
    ) -> np.ndarray: ...
