"""In onnxruntime, the home of its Python classes."""

from kinference.compat.onnxruntime import InferenceSession, IOBinding, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
