"""The errors that kinference raises."""


class KInferenceError(Exception):
    """Base of every error that kinference raises on purpose."""


class ModelError(KInferenceError):
    """The model is missing, damaged or not valid ONNX."""


class UnsupportedError(KInferenceError):
    """The model or an option is valid, but needs something that this build or machine lacks."""


class InputError(KInferenceError):
    """A feed or an argument does not fit."""


class ExecutionError(KInferenceError):
    """A node failed while the model ran."""
