"""A model that has been read, from which graphs are built."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from kinference.errors import ModelError
from kinference.graph import Graph, StoredTensor
from kinference.loading.builder import build_graph
from kinference.loading.declarations import initializer_names, value_info
from kinference.loading.diagnosis import naming
from kinference.loading.schema import Message, parse

PICKLE_FORMAT = 1


class ModelFile:
    """A model's signature, its large tensors, and the skeleton that refers to them.

    `inputs` must be fed, and `overridable` may be: they have an initializer. The files stay open until
    `release_files`, or until the end of a `with` block, which closes them without keeping anything.
    """

    def __init__(
        self, skeleton: Message, tensors: list[StoredTensor], label: str, close: Callable[[], None] = lambda: None
    ) -> None:
        initialized = initializer_names(skeleton.graph)
        declared = [value_info(each) for each in skeleton.graph.input]
        self.inputs = [info for info in declared if info.name not in initialized]
        self.overridable = [info for info in declared if info.name in initialized]
        self.outputs = [value_info(each) for each in skeleton.graph.output]
        self.tensors = tensors
        self.skeleton = skeleton
        self._label = label
        self._close = close

    def graph(self, fed: Collection[str] = ()) -> Graph:
        """A fresh graph on the shared tensors. Its inputs are `inputs`, then the overridable ones in `fed`."""
        inputs = self.inputs + [info for info in self.overridable if info.name in fed]
        with naming(self._label):
            return build_graph(self.skeleton, self.tensors, inputs)

    def release_files(self) -> None:
        """Read the tensors that no device has taken, after which the model's source may change or go."""
        with self:
            for tensor in self.tensors:
                if tensor.in_file:
                    tensor.keep()

    def __enter__(self) -> ModelFile:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = [tensor.read() for tensor in self.tensors]
        return restore, (PICKLE_FORMAT, self.skeleton.SerializeToString(), arrays)


def restore(format_number: int, *state: Any) -> ModelFile:
    """Unpickle a ModelFile. Existing pickles name this function, so it must keep its name and module."""
    if format_number != PICKLE_FORMAT:
        raise ModelError(
            f"the pickled model has format {format_number}, and this kinference reads format {PICKLE_FORMAT}: "
            "upgrade kinference, or load the ONNX file again"
        )
    skeleton, arrays = state
    tensors = [StoredTensor.of(np.asarray(array)) for array in arrays]
    return ModelFile(parse("ModelProto", skeleton), tensors, "the pickled model")
