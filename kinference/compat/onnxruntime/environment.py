"""onnxruntime's settings for a whole process."""

from __future__ import annotations

from typing import Any

from kinference.compat.onnxruntime.errors import refusal


def _nothing_to_set(*arguments: Any, **keywords: Any) -> None:
    """kinference writes no log, sends no telemetry, and leaves finding CUDA's libraries to CuPy."""


set_default_logger_severity = set_default_logger_verbosity = _nothing_to_set
disable_telemetry_events = enable_telemetry_events = _nothing_to_set
preload_dlls = _nothing_to_set


def set_seed(seed: int) -> None:
    raise refusal("set_seed", "give the model's random nodes a seed attribute")
