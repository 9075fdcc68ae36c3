"""ValueInfoProto -> ValueInfo."""

from __future__ import annotations

from typing import Literal

from kinference.graph.dtypes import dtype_of
from kinference.graph.signature import ValueInfo
from kinference.loading.schema import Message, text


def value_info(declaration: Message) -> ValueInfo:
    name, declared = text(declaration.name), declaration.type
    optional = declared.HasField("optional_type")
    containers: list[Literal["sequence", "map"]] = []
    keys = None
    while (field := declared.WhichOneof("value")) in ("optional_type", "sequence_type", "map_type"):
        if field != "optional_type":
            containers.append("map" if field == "map_type" else "sequence")
        if field == "map_type" and declared.map_type.key_type:
            keys = dtype_of(declared.map_type.key_type)
        declared = declared.map_type.value_type if field == "map_type" else getattr(declared, field).elem_type
    tensor = declared.sparse_tensor_type if field == "sparse_tensor_type" else declared.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(map(_dimension, tensor.shape.dim[:])) if tensor.HasField("shape") else None
    return ValueInfo(name, dtype, shape, containers[0] if containers else "tensor", optional, keys)


def initializer_names(graph: Message) -> set[str]:
    return {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}


def _dimension(dimension: Message) -> int | str | None:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    name = text(dimension.dim_param)
    return None if name in ("", "?") else name  # some exporters call every unknown size "?"
