import numpy as np

from kinference.ops.fused import ElementProgram

class BlockProgram:
    def __init__(self, program: ElementProgram, inputs: int, threads: int) -> None: ...
    def __call__(self, *inputs: np.ndarray) -> np.ndarray: ...
