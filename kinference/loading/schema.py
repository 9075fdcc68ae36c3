"""ONNX's protobuf messages, without importing `onnx`, which takes longer than loading most models."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from typing import Any, TypeAlias

from kinference.errors import ModelError, UnsupportedError

Message: TypeAlias = Any

# Protobuf parses messages 100 deep. A subgraph takes three of those levels and a declared type five or more.
MAX_NESTING = 30
TOO_DEEP = f"subgraphs are nested more than {MAX_NESTING} levels deep"


@functools.cache
def _generated_module() -> Any:
    if "onnx.onnx_ml_pb2" in sys.modules:
        return importlib.import_module("onnx.onnx_ml_pb2")
    package = importlib.util.find_spec("onnx")
    if package is None or package.origin is None:
        raise UnsupportedError("reading a model needs the onnx package: pip install onnx")
    # Protobuf accepts one schema twice and hands out the same classes, so `import onnx` still works later.
    path = os.path.join(os.path.dirname(package.origin), "onnx_ml_pb2.py")
    spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def parse(message_name: str, data: bytes) -> Message:
    """Parse the message of that name, such as "ModelProto"."""
    from google.protobuf.message import DecodeError

    try:
        return getattr(_generated_module(), message_name).FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelError(TOO_DEEP if "depth" in str(error).lower() else "damaged, or not ONNX") from error


def text(field: str | bytes) -> str:
    """The content of a string field, which protobuf gives as bytes if it is not UTF-8."""
    if isinstance(field, bytes):
        raise ModelError(f"the name {field!r} is not valid UTF-8")
    return field
