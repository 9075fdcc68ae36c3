"""In onnxruntime, the compiled module."""

from kinference.compat.onnxruntime import *  # noqa: F403
from kinference.compat.onnxruntime.errors import *  # noqa: F403
