"""IOBinding, in the CPU's memory."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kinference.compat.onnxruntime.options import RunOptions
from kinference.compat.onnxruntime.values import OrtValue, array_at, check_on_cpu, described, unwrapped
from kinference.errors import KInferenceError

if TYPE_CHECKING:
    from kinference.compat.onnxruntime.session import InferenceSession


class IOBinding:
    """Inputs are read where they lie, at each run. Results are copied into the buffers that are bound."""

    def __init__(self, session: InferenceSession) -> None:
        self._input_names = {each.name for each in session.get_inputs() + session.get_overridable_initializers()}
        self._inputs: dict[str, Any] = {}
        self._buffers: dict[str, np.ndarray | None] = {}
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input {name!r}")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        check_on_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, unwrapped(ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_on_cpu(device_type)
        self._buffers[name] = None if buffer_ptr is None else array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order in which they were bound."""
        return list(map(OrtValue, self._results))

    def copy_outputs_to_cpu(self) -> list[Any]:
        return list(map(copy.deepcopy, self._results))

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """The CPU's memory is never behind."""

    synchronize_outputs = synchronize_inputs

    def _run(self, session: InferenceSession, run_options: RunOptions | None) -> None:
        # onnxruntime raises RuntimeError for whatever fails in a bound run.
        if not self._buffers:
            raise RuntimeError("no output is bound")
        try:
            results = session.run(list(self._buffers), self._inputs, run_options)
        except (KInferenceError, ValueError) as error:
            raise RuntimeError(str(error)) from error
        self._results = [_deliver(*bound, result) for bound, result in zip(self._buffers.items(), results)]


def _deliver(name: str, buffer: np.ndarray | None, result: Any) -> Any:
    if buffer is None:
        return result
    if not isinstance(result, np.ndarray) or (result.dtype, result.shape) != (buffer.dtype, buffer.shape):
        found = described(result) if isinstance(result, np.ndarray) else "no tensor"
        raise RuntimeError(f"output {name!r} is {found}, and its buffer is {described(buffer)}")
    buffer[...] = result
    return buffer
