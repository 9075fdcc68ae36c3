"""A model's inputs, outputs and metadata, as onnxruntime describes them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from kinference.graph.signature import ValueInfo
from kinference.loading.schema import Message

_ELEMENT_NAMES = {"float32": "float", "float64": "double", "object": "string"}
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None] = field(hash=False)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str] = field(hash=False)


def element_name(dtype: np.dtype | None) -> str:
    return "undefined" if dtype is None else _ELEMENT_NAMES.get(dtype.name, dtype.name.replace("_", ""))


def tensor_type(dtype: np.dtype | None) -> str:
    return f"tensor({element_name(dtype)})"


def node_arg(info: ValueInfo) -> NodeArg:
    kind = tensor_type(info.dtype)
    if info.keys is not None:
        kind = f"map({element_name(info.keys)},{kind})"
    if info.kind == "sequence":
        kind = f"seq({kind})"
    shape = list(info.shape or ()) if info.kind == "tensor" else []
    return NodeArg(info.name, f"optional({kind})" if info.optional else kind, shape)


def with_written_names(info: ValueInfo, declaration: Message) -> ValueInfo:
    """The loader takes the name "?" for no name, and onnxruntime reports it."""
    written = declaration.type.tensor_type.shape.dim
    if info.shape is None or len(written) != len(info.shape):
        return info
    return replace(
        info, shape=tuple("?" if d is None and w.dim_param == "?" else d for d, w in zip(info.shape, written))
    )


def with_sizes(info: ValueInfo, sizes: dict[str, int]) -> ValueInfo:
    if info.shape is None:
        return info
    return replace(info, shape=tuple(sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in info.shape))


def metadata_of(model: Message) -> ModelMetadata:
    return ModelMetadata(
        model.producer_name,
        model.graph.name,
        model.graph.doc_string,
        model.domain,
        model.doc_string,
        model.model_version if model.HasField("model_version") else _NO_VERSION,
        {entry.key: entry.value for entry in model.metadata_props},
    )
