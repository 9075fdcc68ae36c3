import numpy as np

def matmul(
    precision: str, threads: int, left: np.ndarray, right: np.ndarray, out: np.ndarray | None = None
) -> np.ndarray: ...
