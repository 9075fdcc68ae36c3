from typing import Any

import numpy as np

TRANSFORMS: tuple[str, ...]

class Ending:
    def __init__(self, factors: np.ndarray, offsets: np.ndarray, transform: str, threads: int) -> None: ...
    def __call__(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

def tally(
    classes: int, calibration: np.ndarray, threads: int, array: np.ndarray
) -> tuple[np.ndarray, np.ndarray]: ...
def zip_rows(labels: list[Any], array: np.ndarray) -> list[dict[Any, float]]: ...
