"""Tensors whose data is in other files, and which files a model may name."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath

from kinference.errors import ModelError
from kinference.graph import StoredTensor
from kinference.loading.diagnosis import naming, recognize
from kinference.loading.references import refer, referred_index
from kinference.loading.schema import Message, text
from kinference.loading.sources import FileSource, quoted
from kinference.loading.tensors import EXTERNAL, LARGE, STRING, Layout, describe, in_source

_MAX_OPEN_FILES = 100  # some models have a file for each tensor, and macOS allows a process 256


class ExternalData:
    """The data files of one model. `download` fetches a location into the model's folder."""

    def __init__(
        self, model_folder: Path | None, named_folder: Path | None, download: Callable[[str], None] | None = None
    ) -> None:
        self._folders = [folder for folder in (model_folder, named_folder) if folder is not None]
        self._model_folder = model_folder
        self._download = download
        self._open_files: dict[str, FileSource] = {}

    def resolve(self, model: Message, tensors: list[StoredTensor]) -> None:
        """Put small external tensors into the model, and make the large ones references into `tensors`."""
        for tensor in _model_tensors(model):
            if tensor.data_location == EXTERNAL and referred_index(tensor) is None:
                layout = Layout.of(tensor)
                with naming(f"external data of {describe(tensor)}"):
                    self._resolve_tensor(tensor, layout, tensors)

    def close(self) -> None:
        for file in self._open_files.values():
            file.close()

    def _resolve_tensor(self, tensor: Message, layout: Layout, tensors: list[StoredTensor]) -> None:
        if tensor.data_type == STRING:
            raise ModelError("strings cannot be external")
        entries = {entry.key: entry.value for entry in tensor.external_data}
        offset = _byte_count(entries, "offset", 0)
        layout.require(tensor, _byte_count(entries, "length", layout.nbytes), layout.nbytes)
        location = text(entries.get("location", ""))
        file = self._open(location)
        if offset + layout.nbytes > file.size:
            cause = f"is truncated: it has {file.size:,} bytes of {offset + layout.nbytes:,} or more"
            raise ModelError(f"{file.label} {recognize(file) or cause}")
        over_limit = len(self._open_files) > _MAX_OPEN_FILES
        if layout.nbytes < LARGE:
            tensor.raw_data = file.read(offset, layout.nbytes).tobytes()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        else:
            stored = in_source(layout, file, offset)
            refer(tensor, stored, tensors)
            if over_limit:
                stored.keep()
        if over_limit:
            self._open_files.pop(location).close()

    def _open(self, location: str) -> FileSource:
        if location not in self._open_files:
            file = self._open_files[location] = FileSource(*self._find(location))
            # A pointer is longer than a small tensor, so the check of sizes alone could let it pass as data.
            if file.size < 1024 and "Git LFS" in (cause := recognize(file) or ""):
                raise ModelError(f"{file.label} {cause}")
        return self._open_files[location]

    def _find(self, location: str) -> tuple[Path, str]:
        """The real path of a data file that the model may read, and its name for messages."""
        parsed = PureWindowsPath(location)  # knows both separators, and drives
        if not parsed.parts or parsed.anchor or ".." in parsed.parts or "\0" in location:
            raise ModelError(f"the location {location!r} must be a relative path without '..'")
        if not self._folders:
            raise ModelError(f"{location!r} cannot be found for a model in memory: pass external_data_folder")
        if self._download is not None:
            self._download(location)
        candidates = [folder / location for folder in self._folders]
        path = next(filter(os.path.lexists, candidates), candidates[0])
        real = _real(path)
        roots = [*map(_real, self._folders), *_blob_folders(self._model_folder)]
        if not any(real.is_relative_to(root) for root in roots):
            raise ModelError(
                f"{quoted(path)} links outside the model's folder: to allow that, name the target's folder "
                "as external_data_folder"
            )
        return real, quoted(path)


def _real(path: Path) -> Path:
    try:
        return Path(os.path.realpath(path))
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"{quoted(path)} cannot be resolved") from error


def _blob_folders(model_folder: Path | None) -> list[Path]:
    """Where the links of a Hugging Face snapshot, CACHE/models--NAME/snapshots/REVISION, may lead."""
    for folder in _real(model_folder).parents if model_folder else ():
        if folder.name == "snapshots" and folder.parent.name.startswith(("models--", "datasets--", "spaces--")):
            return [folder.parent / "blobs", folder.parent.parent / "blobs"]
    return []


def _byte_count(entries: dict[str, str], key: str, default: int) -> int:
    if key not in entries:
        return default
    digits = entries[key]
    if not (digits.isascii() and digits.isdigit() and len(digits) < 20):
        raise ModelError(f"the {key} {digits!r} is not a number of bytes")
    return int(digits)


def _model_tensors(model: Message) -> Iterator[Message]:
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto)
        yield from _node_tensors(function.node)


def _graph_tensors(graph: Message) -> Iterator[Message]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[Message]) -> Iterator[Message]:
    return _attribute_tensors(attribute for node in nodes for attribute in node.attribute[:])


def _attribute_tensors(attributes: Iterable[Message]) -> Iterator[Message]:
    for attribute in attributes:
        for field, content in attribute.ListFields():
            if field.name in ("t", "tensors"):
                yield from [content] if field.name == "t" else content
            elif field.name in ("g", "graphs"):
                for graph in [content] if field.name == "g" else content:
                    yield from _graph_tensors(graph)
            elif field.name in ("sparse_tensor", "sparse_tensors"):
                for sparse in [content] if field.name == "sparse_tensor" else content:
                    yield from (sparse.values, sparse.indices)
