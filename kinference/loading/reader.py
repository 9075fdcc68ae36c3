"""From whatever names a model to a ModelFile."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from kinference.errors import InputError, ModelError
from kinference.loading.diagnosis import diagnosing
from kinference.loading.external import ExternalData
from kinference.loading.hub import HubAddress, is_hub_address
from kinference.loading.locate import model_path
from kinference.loading.model_file import ModelFile
from kinference.loading.scan import scan
from kinference.loading.schema import Message, parse
from kinference.loading.sources import Bytes, ByteSource, FileSource, MemorySource

if TYPE_CHECKING:
    from onnx import ModelProto

ModelSource: TypeAlias = "str | os.PathLike[str] | Bytes | ModelProto"


def read_model(source: ModelSource, external_data_folder: str | os.PathLike[str] | None = None) -> ModelFile:
    """Read a model's structure, and leave its large tensors where they are.

    `source` is a file, a folder holding model.onnx, bytes, an `onnx.ModelProto` or `hf://owner/repo[/file]`.
    External data may lie in the model's folder or in `external_data_folder`.
    """
    content, external = _open(source, None if external_data_folder is None else Path(external_data_folder))
    with ExitStack() as files:
        files.callback(content.close)
        files.callback(external.close)
        with diagnosing(content):
            skeleton, tensors = scan(content)
            model = parse("ModelProto", skeleton)
            if not model.HasField("graph"):
                raise ModelError("truncated, or not an ONNX model: it has no graph")
            if model.graph.node and not model.opset_import:  # written last, so a cut can remove only these
                raise ModelError("truncated, or not valid ONNX: it imports no operator set")
            if b"location" in skeleton:  # every external tensor has this key; most models are spared the walk
                external.resolve(model, tensors)
            opened = ExitStack()
            model_file = ModelFile(model, tensors, content.label, opened.close)
        opened.push(files.pop_all())
    return model_file


def _open(source: ModelSource, named_folder: Path | None) -> tuple[ByteSource, ExternalData]:
    if isinstance(source, str) and is_hub_address(source):
        path, download_beside = HubAddress.parse(source).download_model()
        return FileSource(path, source), ExternalData(path.parent, named_folder, download_beside)
    if isinstance(source, str | os.PathLike):
        path = model_path(Path(source))
        return FileSource(path), ExternalData(path.parent, named_folder)
    if isinstance(source, Bytes):
        return MemorySource(source, "the model given as bytes"), ExternalData(None, named_folder)
    return MemorySource(_serialize(source), "the ModelProto"), ExternalData(None, named_folder)


def _serialize(model: Message) -> bytes:
    if getattr(getattr(model, "DESCRIPTOR", None), "name", None) != "ModelProto":
        raise InputError(f"a model is a path, bytes, an onnx.ModelProto or hf://..., not {type(model).__name__}")
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise ModelError(
            "the ModelProto cannot be serialized; if it is over 2 GB, save it with external data and load the file"
        ) from error
