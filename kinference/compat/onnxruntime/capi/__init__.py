"""The modules from which libraries import onnxruntime's exceptions and classes."""
