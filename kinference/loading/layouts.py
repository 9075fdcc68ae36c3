"""Where exporters put files, in a folder and in a repository alike."""

from __future__ import annotations

from pathlib import PurePath
from typing import TypeVar

MODEL_FILES = ("model.onnx", "onnx/model.onnx")

Folder = TypeVar("Folder", bound=PurePath)


def companion_folders(model_folder: Folder) -> list[Folder]:
    return [model_folder, model_folder.parent] if model_folder.name == "onnx" else [model_folder]


def listing(files: list[str], most: int = 12) -> str:
    more = f" and {len(files) - most} more" if len(files) > most else ""
    return ", ".join(map(repr, sorted(files)[:most])) + more
