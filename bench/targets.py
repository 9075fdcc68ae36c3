"""What kinference should reach."""

from dataclasses import dataclass

from bench.contenders import (
    FLOAT32,
    FLOAT32_PEERS,
    INT8,
    INT16,
    OPENVINO_BFLOAT16,
    Contender,
    cpu_flags,
    on_quantized,
)
from bench.engines import OURS, REFERENCE

MODEL_ERRORS = {INT16: 1e-3, INT8: 4e-2}  # against float32, pooled over the news inputs of `bench.quality`
QUANTIZED_ERROR_RATIO = 1.1  # on a quantized file: the distance from the float model over onnxruntime's
MEMORY_ALLOWANCE = 100_000_000  # beyond the packed weights


@dataclass(frozen=True)
class Target:
    """`subject` is to be `speed` times as fast as the fastest of `against`, with at most `error`."""

    subject: Contender
    speed: float
    against: tuple[Contender, ...] = FLOAT32_PEERS
    error: float | None = None


def float_model_targets(float32: float, int16: float) -> list[Target]:
    return [Target(FLOAT32, float32), Target(INT16, int16)]


def bfloat16_targets() -> list[Target]:
    return [] if "amx_bf16" in cpu_flags() else [Target(INT16, 1.1, (OPENVINO_BFLOAT16,))]


def int8_targets(model: str) -> list[Target]:
    return [Target(INT8, 1.4, (rival,)) for rival in (on_quantized(REFERENCE, f"{model}-int8"), INT16)]


def quantized_targets(export: str) -> list[Target]:
    return [Target(on_quantized(OURS, export), 1.3, (on_quantized(REFERENCE, export),))]
