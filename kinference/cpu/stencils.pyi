import numpy as np

from kinference.cpu.elementwise import BlockProgram
from kinference.cpu.images import ImageOperator
from kinference.ops.windows import Sliding

class Depthwise(ImageOperator):
    def __init__(
        self,
        sliding: Sliding,
        threads: int,
        weights: np.ndarray,
        scale: np.ndarray | None,
        bias: np.ndarray | None,
        epilogue: BlockProgram | None,
    ) -> None: ...

class Pool(ImageOperator):
    def __init__(self, sliding: Sliding, threads: int, kind: str) -> None: ...

def mixes(group: int) -> bool: ...

class BytePool(ImageOperator):
    def __init__(self, sliding: Sliding, threads: int) -> None: ...
