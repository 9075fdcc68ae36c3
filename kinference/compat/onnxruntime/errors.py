"""onnxruntime's exception classes."""

from __future__ import annotations

from kinference.errors import KInferenceError

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(KInferenceError): ...


class InvalidArgument(KInferenceError): ...


class NoSuchFile(KInferenceError): ...


class NoModel(KInferenceError): ...


class EngineError(KInferenceError): ...


class RuntimeException(KInferenceError): ...


class InvalidProtobuf(KInferenceError): ...


class ModelLoaded(KInferenceError): ...


class NotImplemented(KInferenceError): ...


class InvalidGraph(KInferenceError): ...


class EPFail(KInferenceError): ...


class NotFound(KInferenceError): ...


# Which class onnxruntime raises for these faults depends on where it meets them, so they match a handler for any.


class NodeFailed(Fail, RuntimeException, InvalidArgument): ...


class ModelRefused(InvalidProtobuf, InvalidGraph, Fail, InvalidArgument): ...


class ModelUnsupported(NotImplemented, InvalidGraph, Fail): ...


def refusal(what: str, advice: str = "") -> NotImplemented:
    return NotImplemented(f"kinference's onnxruntime drop-in does not implement {what}{advice and ': '}{advice}")
