"""Engines: what turns a model's source into a Model on one device."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import kinference.ops  # noqa: F401
from kinference.errors import InputError
from kinference.execution import OperatorFactory
from kinference.graph import Facts, Graph, Value
from kinference.graph.signature import ValueInfo
from kinference.loading import ModelSource, read_model
from kinference.model import Model
from kinference.options import checked_precision, checked_threads

if TYPE_CHECKING:
    from kinference.cpu.operators import CPUOperatorFactory
    from kinference.cuda.factory import CUDAOperatorFactory


class InferenceEngine(ABC):
    """A device with its settings. `precision` is a floor on accuracy; `threads=None` suits the machine."""

    optimizes = True

    def __init__(self, precision: str = "float32", threads: int | None = None) -> None:
        self.precision = checked_precision(precision)
        self.threads = checked_threads(threads)

    def load_model(self, source: ModelSource, external_data_folder: str | os.PathLike[str] | None = None) -> Model:
        return Model(self, read_model(source, external_data_folder))

    def optimize(self, graph: Graph, facts: Facts, feed_sizes: Value, outputs: Sequence[ValueInfo]) -> None:
        if self.optimizes:
            from kinference.optimize import optimize

            optimize(graph, facts, feed_sizes, outputs)

    @abstractmethod
    def create_factory(self) -> OperatorFactory:
        """A factory for one model. All of that model's plans share it, and with it their weights."""

    def thread_count(self) -> int:
        from kinference.cpu import machine

        return machine.team(self.threads) or machine.default_threads().value

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.precision, self.threads)


class CPUEngine(InferenceEngine):
    """Fused operators on native kernels."""

    def create_factory(self) -> CPUOperatorFactory:
        from kinference.cpu.operators import CPUOperatorFactory

        return CPUOperatorFactory(self.precision, self.threads)


class CUDAEngine(InferenceEngine):
    """Fused operators on an NVIDIA GPU, through CuPy. `threads` copy large feeds and results."""

    def __init__(self, precision: str = "float32", threads: int | None = None, device_number: int = 0) -> None:
        from kinference.cuda.runtime import check_gpu

        super().__init__(precision, threads)
        if isinstance(device_number, bool) or not isinstance(device_number, Integral) or device_number < 0:
            raise InputError(f"device_number must be an integer from 0 up, not {device_number!r}")
        self.device_number: int = int(device_number)
        check_gpu(self.device_number)

    def load_model(self, source: ModelSource, external_data_folder: str | os.PathLike[str] | None = None) -> Model:
        from kinference.cuda_model import CUDAModel

        return CUDAModel(self, read_model(source, external_data_folder))

    def create_factory(self) -> CUDAOperatorFactory:
        from kinference.cuda.factory import CUDAOperatorFactory

        return CUDAOperatorFactory(self.precision, self.device_number)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.precision, self.threads, self.device_number)


class NumpyEngine(InferenceEngine):
    """The graph as written, on the portable operators: no fusion and no compiled code."""

    optimizes = False

    def create_factory(self) -> OperatorFactory:
        return OperatorFactory()

    def thread_count(self) -> int:
        return 1


_ENGINES: dict[str, type[InferenceEngine]] = {"cpu": CPUEngine, "cuda": CUDAEngine, "numpy": NumpyEngine}


def engine_for(device: str, precision: str = "float32", threads: int | None = None) -> InferenceEngine:
    if isinstance(device, str) and (numbered := re.fullmatch("cuda:([0-9]{1,9})", device)):
        return CUDAEngine(precision, threads, int(numbered[1]))
    if not isinstance(device, str) or device not in _ENGINES:
        raise InputError(f"unknown device {device!r}; the devices are cpu, cuda, cuda:N and numpy")
    return _ENGINES[device](precision, threads)


def load(
    source: ModelSource,
    device: str = "cpu",
    precision: str = "float32",
    threads: int | None = None,
    external_data_folder: str | os.PathLike[str] | None = None,
) -> Model:
    """Load an ONNX model: a path, a folder, bytes, an `onnx.ModelProto`, or `hf://owner/repo[/file]`.

    `external_data_folder` names where weights stored outside the model may be read from.
    """
    return engine_for(device, precision, threads).load_model(source, external_data_folder)
