"""An export of several files, in a folder or in a repository."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kinference.errors import InputError, ModelError
from kinference.loading.hub import HubAddress, is_hub_address
from kinference.loading.layouts import companion_folders, listing
from kinference.loading.locate import address_advice, onnx_files
from kinference.loading.sources import quoted


class ExportFolder:
    """Files may lie in the folder or in its `onnx/`. Each is downloaded only when it is asked for."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"the model must be a folder or hf://owner/repo, not {type(source).__name__}")
        self._place: HubAddress | Path
        if isinstance(source, str) and is_hub_address(source):
            self._place, self.label = HubAddress.parse(source), source
            is_file = self._place.path.suffix.lower() == ".onnx"
        else:
            path = Path(source)
            self._place, self.label, is_file = path.absolute(), quoted(path), os.path.isfile(path)
            if not is_file and not os.path.isdir(path):
                advice = address_advice(path)
                raise ModelError(f"{self.label}: no such folder{f'; {advice}' if advice else ''}")
        if is_file:
            raise ModelError(f"{self.label}: is a file; name the folder that holds the whole export")

    def find_model(self, names: Sequence[str], required: bool = False) -> str | Path | None:
        """The first of these ONNX files. Unless it is `required`, a hub that gives no answer means None."""
        files = [f"{folder}{name}" for folder in ("", "onnx/") for name in names]
        if isinstance(self._place, HubAddress):
            return self._place.find_model(files, required)
        return next(filter(os.path.lexists, (self._place / file for file in files)), None)

    def model(self, names: Sequence[str], task: str) -> str | Path:
        """The first of these ONNX files, which an export for that task would have."""
        if found := self.find_model(names, required=True):
            return found
        if isinstance(self._place, HubAddress):
            others, origin = self._place.onnx_files(), self._place.repository
        else:
            others = onnx_files(self._place)
            has_weights = any(self._place.glob("*.safetensors")) or any(self._place.glob("*.bin"))
            origin = self.label if has_weights else "MODEL"
        raise ModelError(
            f"{self.label}: has no {' or '.join(names)}{f', only {listing(others)}' if others else ''}; "
            f"export the model with `optimum-cli export onnx --model {origin} --task {task} FOLDER`"
        )

    def file(self, name: str) -> Path | None:
        if isinstance(self._place, HubAddress):
            return self._place.download_companion(name)
        folders = [*companion_folders(self._place), self._place / "onnx"]
        return next(filter(os.path.isfile, (folder / name for folder in folders)), None)

    def text(self, name: str) -> str | None:
        file = self.file(name)
        try:
            return file.read_text("utf-8-sig") if file else None
        except (OSError, UnicodeError) as error:
            raise ModelError(f"{self.label}: cannot read {name}: {error}") from error

    def settings(self, name: str) -> dict[str, Any] | None:
        """The object in a JSON file."""
        text = self.text(name)
        if text is None:
            return None
        try:
            settings = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{self.label}: {name} is not valid JSON: {error}") from error
        if not isinstance(settings, dict):
            raise ModelError(f"{self.label}: {name} does not hold a JSON object")
        return settings
