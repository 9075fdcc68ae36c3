"""onnxruntime's Python interface for inference, on kinference."""

from kinference.compat.onnxruntime.binding import IOBinding
from kinference.compat.onnxruntime.environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from kinference.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from kinference.compat.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from kinference.compat.onnxruntime.session import InferenceSession
from kinference.compat.onnxruntime.signature import ModelMetadata, NodeArg
from kinference.compat.onnxruntime.values import OrtValue

# The release whose interface this follows. Libraries parse it, some as three plain integers.
__version__ = "1.23.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# Last, since it repeats the names above. Libraries reach it as an attribute, to name an exception.
from kinference.compat.onnxruntime import capi as capi
