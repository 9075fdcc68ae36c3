from collections.abc import Sequence

import numpy as np

from kinference.ops.grams import GramTable

NORMS: tuple[str, ...]
REDUCTIONS: tuple[str, ...]

class Index:
    def __init__(self, keys: np.ndarray, numbers: np.ndarray) -> None: ...

class Columns:
    def __init__(
        self,
        sources: Sequence[int],
        numbers: np.ndarray,
        categories: np.ndarray,
        indexes: list[Index],
        row_shape: tuple[int, ...],
        threads: int,
    ) -> None: ...
    def __call__(self, *inputs: np.ndarray) -> np.ndarray: ...

class GramCounter:
    def __init__(self, vocabulary: Index, levels: list[list[Index]], table: GramTable) -> None: ...
    def __call__(self, x: np.ndarray) -> np.ndarray: ...

def normalize(norm: int, threads: int, array: np.ndarray) -> np.ndarray: ...
def reduce_rows(kind: int, keeps: bool, threads: int, array: np.ndarray) -> np.ndarray: ...
def move_rows(center: np.ndarray, array: np.ndarray) -> tuple[np.ndarray, float]: ...
def weigh_rows(matrix: np.ndarray, threads: int, array: np.ndarray) -> np.ndarray: ...
