from collections.abc import Callable

import numpy as np

from kinference.cpu.elementwise import BlockProgram
from kinference.cpu.images import ImageOperator
from kinference.cpu.panels import Panels
from kinference.ops.windows import Sliding

class Dense(ImageOperator):
    def __init__(
        self,
        sliding: Sliding,
        threads: int,
        weights: Panels,
        groups: int,
        channels: int,
        results: int,
        scale: np.ndarray | None,
        bias: np.ndarray | None,
        epilogue: BlockProgram | None,
    ) -> None: ...

class IntegerDense(Dense):
    def __init__(
        self,
        sliding: Sliding,
        threads: int,
        weights: Panels,
        channels: int,
        rectifies: bool,
        finish: Callable[..., np.ndarray],
    ) -> None: ...
