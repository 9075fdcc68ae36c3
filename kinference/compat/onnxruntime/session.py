"""InferenceSession, around a Model."""

from __future__ import annotations

import copy
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from kinference.compat.onnxruntime import errors
from kinference.compat.onnxruntime.binding import IOBinding
from kinference.compat.onnxruntime.options import RunOptions, SessionOptions
from kinference.compat.onnxruntime.providers import ProviderOptions, Providers, choose
from kinference.compat.onnxruntime.signature import (
    ModelMetadata,
    NodeArg,
    metadata_of,
    node_arg,
    with_sizes,
    with_written_names,
)
from kinference.compat.onnxruntime.values import OrtValue, unwrapped
from kinference.engine import engine_for
from kinference.errors import ExecutionError, InputError, KInferenceError, UnsupportedError
from kinference.feed import convert
from kinference.graph.signature import ValueInfo
from kinference.model import Model

_TUNING_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


class InferenceSession:
    """`model` is the kinference Model that runs. Unlike onnxruntime's, a session can be pickled."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            kind = type(sess_options)
            raise TypeError(
                f"sess_options must be the drop-in's SessionOptions, not {kind.__module__}.{kind.__name__}"
            )
        if kwargs.get("read_config_from_model"):
            raise errors.refusal("read_config_from_model")
        if unknown := sorted(kwargs.keys() - _TUNING_KEYWORDS):
            warnings.warn(f"{unknown[0]}= has no effect on an InferenceSession, as in onnxruntime", stacklevel=2)
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_path = self._source if isinstance(self._source, str) else None
        self._model_bytes = self._source if isinstance(self._source, bytes) else None
        self._sess_options = copy.deepcopy(sess_options or SessionOptions())
        self._sess_options._check()
        self._precision = self._sess_options._precision
        self._device, self._providers = choose(providers, provider_options)
        self.model = self._load(self._device)

    def _load(self, device: str) -> Model:
        options = self._sess_options
        engine = engine_for(device, self._precision, options._threads)
        try:
            return engine.load_model(self._source, options._data_folder)
        except UnsupportedError as error:
            raise errors.ModelUnsupported(str(error)) from error
        except KInferenceError as error:
            missing = self._model_path is not None and not os.path.exists(self._model_path)
            raise (errors.NoSuchFile if missing else errors.ModelRefused)(str(error)) from error

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs in that order, or all of them for None or an empty list."""
        if run_options is not None:
            run_options._check()
        if isinstance(output_names, str) or not isinstance(input_feed, Mapping):
            raise TypeError("run takes a list of output names or None, and a dict of inputs")
        names = None if output_names is None else list(output_names) or None
        feed = {name: unwrapped(value) for name, value in input_feed.items()}
        try:
            if self._sess_options._sizes:
                self._check_sizes(feed)
            results = self.model.predict(feed, names)
        except (InputError, ExecutionError) as error:
            raise self._run_fault(error, feed)(str(error)) from error
        return [results[name] for name in names or (info.name for info in self.model.outputs)]

    def _check_sizes(self, feed: Mapping[str, Any]) -> None:
        for info in self.model.inputs:
            if info.name in feed:
                convert(with_sizes(info, self._sess_options._sizes), feed[info.name])

    def _run_fault(self, error: KInferenceError, feed: Mapping[str, Any]) -> type[Exception]:
        if any(info.name not in feed and not info.optional for info in self.model.inputs):
            return ValueError
        in_node = isinstance(error, ExecutionError) or isinstance(error.__cause__, ExecutionError)
        return errors.NodeFailed if in_node else errors.InvalidArgument

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, message)` from another thread. The message is empty on success."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Exception as error:  # the caller may be waiting for the callback
                results, message = [], str(error) or type(error).__name__
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._described(self.model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self.model.inferred_outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._described(self.model.overridable)

    def _described(self, infos: Iterable[ValueInfo]) -> list[NodeArg]:
        graph = self.model.skeleton.graph
        declarations = {each.name: each for each in (*graph.output, *graph.input)}
        named = (with_written_names(info, declarations[info.name]) for info in infos)
        return [node_arg(with_sizes(info, self._sess_options._sizes)) for info in named]

    def get_modelmeta(self) -> ModelMetadata:
        return metadata_of(self.model.skeleton)

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._sess_options)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._providers)

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        """Loads the model again if the device changes."""
        device, chosen = choose(providers, provider_options)
        if device != self._device:
            self.model = self._load(device)
        self._device, self._providers = device, chosen

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on another provider."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file: none, since a session refuses enable_profiling."""
        return ""
