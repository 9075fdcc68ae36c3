"""In onnxruntime, another name for the compiled module."""

from kinference.compat.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
