from collections.abc import Sequence

import numpy as np

class Summary:
    normalizers: list[float]
    def __init__(self, logits: np.ndarray, threads: int, rescoring: Rescoring | None = None) -> None: ...
    def best(self, first_row: int, offsets: Sequence[float], count: int) -> list[tuple[float, int, int]]: ...
    def refresh(self, row: int, columns: np.ndarray) -> None: ...

class Rescoring:
    def __init__(
        self, hidden: np.ndarray, table: np.ndarray, format: str, bias: np.ndarray | None, count: int
    ) -> None: ...
