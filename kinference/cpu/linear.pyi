import numpy as np

from kinference.cpu.elementwise import BlockProgram
from kinference.cpu.panels import Panels

class Linear:
    def __init__(
        self,
        weights: Panels,
        bias: np.ndarray | None,
        epilogue: BlockProgram | None,
        threads: int,
        reader: Panels | None = None,
    ) -> None: ...
    def __call__(self, x: np.ndarray, *others: np.ndarray | None) -> np.ndarray: ...

class IntegerLinear(Linear): ...
