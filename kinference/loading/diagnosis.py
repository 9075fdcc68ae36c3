"""Saying which file is at fault, and what it is if it is not ONNX."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kinference.errors import KInferenceError, ModelError
from kinference.loading.sources import ByteSource

_EXPORT = "export the model to ONNX first"
_SIGNATURES = {
    rb"\Z": "is empty",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data: fetch that with `git lfs pull`",
    rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": "is an HTML page: download the raw file instead",
    rb"PK\x03\x04": f"is a zip archive or a PyTorch checkpoint, not ONNX: unpack it, or {_EXPORT}",
    rb"\x1f\x8b": "is a gzip archive, not ONNX: unpack it",
    rb"(?s).{4}\0{4}\{": f"is a safetensors file, not ONNX: {_EXPORT}",
    rb"\x80[\x02-\x05]": f"is a Python pickle, not ONNX: {_EXPORT}",
    rb"GGUF": f"is a GGUF file, not ONNX: {_EXPORT}",
    rb"\x89HDF": f"is an HDF5 file, not ONNX: {_EXPORT}",
    rb"(?s).{4}ORTM": "is in onnxruntime's own format: use the .onnx file that it was made from",
    rb'\s*\{\s*"': "is JSON, not ONNX",
}


def recognize(source: ByteSource) -> str | None:
    """What a source that failed to load looks like, if it is something often mistaken for a model."""
    start = source.read(0, min(source.size, 256)).tobytes()
    return next((cause for signature, cause in _SIGNATURES.items() if re.match(signature, start)), None)


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Begin the message of any error raised inside with `label`."""
    try:
        yield
    except KInferenceError as error:
        if not str(error).startswith(label):
            error.args = (f"{label}: {error}",)
        raise


@contextmanager
def diagnosing(source: ByteSource) -> Iterator[None]:
    """Name the source in any error raised inside, with a better cause where its first bytes give one."""
    with naming(source.label):
        try:
            yield
        except ModelError:
            if cause := recognize(source):
                raise ModelError(cause) from None
            raise
