"""Finding a model, and the files that go with it, in folders."""

from __future__ import annotations

import os
import re
from pathlib import Path

from kinference.errors import ModelError
from kinference.loading.hub import HubAddress, is_hub_address
from kinference.loading.layouts import MODEL_FILES, companion_folders, listing
from kinference.loading.sources import quoted


def model_path(path: Path) -> Path:
    """The model in a folder. Any other path is returned as it is."""
    if not os.path.isdir(path):
        if not os.path.lexists(path) and (advice := address_advice(path)):
            raise ModelError(f"{quoted(path)}: no such file; {advice}")
        return path
    if model := _model_in(path):
        return model
    found = onnx_files(path)
    advice = f"; name one of {listing(found)}" if found else " or any other .onnx file"
    raise ModelError(f"{quoted(path)}: is a folder without model.onnx{advice}")


def onnx_files(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for each in ("*.onnx", "*/*.onnx") for file in folder.glob(each)]


def companion_file(source: object, name: str) -> Path | None:
    """A file such as tokenizer.json: beside the model, or one folder up if the model is in `onnx/`.

    None if there is no such file, or if the model is in memory.
    """
    if isinstance(source, str) and is_hub_address(source):
        return HubAddress.parse(source).download_companion(name)
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).absolute()
    folder = (_model_in(path) or path / "model.onnx").parent if os.path.isdir(path) else path.parent
    return next(filter(os.path.isfile, (each / name for each in companion_folders(folder))), None)


def address_advice(path: Path) -> str | None:
    """What to do if a missing path looks like a web address or the name of a repository."""
    text = path.as_posix()
    if re.match(r"https?:/", text):
        return "web addresses are not read, so download the file or use hf://owner/repo[/file]"
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) and path.suffix != ".onnx" and not os.path.lexists(path.parent):
        return f"for the model on the Hugging Face Hub, use hf://{text}"
    return None


def _model_in(folder: Path) -> Path | None:
    return next(filter(os.path.lexists, (folder / file for file in MODEL_FILES)), None)
