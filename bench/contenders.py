"""Who takes part in a contest."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench.engines import OURS, REFERENCE
from bench.zoo import RECIPES


class Contender(NamedTuple):
    """An engine in one precision. `export` names the zoo model that it runs in place of the case's own."""

    engine: str
    precision: str = "float32"
    export: str | None = None

    @property
    def load_precision(self) -> str:
        """A quantized export runs as it is written, with the rest of it in float32."""
        return "float32" if self.export else self.precision

    def __str__(self) -> str:
        return f"{self.engine} on {self.export}" if self.export else f"{self.engine} {self.precision}"


FLOAT32, INT16, INT8 = (Contender(OURS, precision) for precision in ("float32", "int16", "int8"))
NUMPY, ONNXRUNTIME, OPENVINO = Contender("numpy"), Contender(REFERENCE), Contender("openvino")
OPENVINO_BFLOAT16 = Contender("openvino", "bfloat16")
FLOAT32_PEERS = (NUMPY, ONNXRUNTIME, OPENVINO)


def on_quantized(engine: str, export: str) -> Contender:
    """An engine on a file whose operators specify integer arithmetic."""
    return Contender(engine, "int8", export)


def model_contenders(model: str, precisions: Sequence[str]) -> list[Contender]:
    """kinference in these precisions, the float32 peers, and the narrow peers that those precisions face."""
    contenders = [*(Contender(OURS, precision) for precision in precisions), ONNXRUNTIME, OPENVINO]
    if "int16" in precisions and "avx512_bf16" in cpu_flags():
        contenders.append(OPENVINO_BFLOAT16)
    if "int8" in precisions and f"{model}-int8" in RECIPES:
        contenders.append(on_quantized(REFERENCE, f"{model}-int8"))
    return contenders


@cache
def cpu_flags() -> frozenset[str]:
    cpuinfo = Path("/proc/cpuinfo")
    return frozenset(cpuinfo.read_text().split() if cpuinfo.exists() else ())
