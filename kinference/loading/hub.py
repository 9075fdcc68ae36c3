"""Models on the Hugging Face Hub."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from kinference.errors import ModelError, UnsupportedError
from kinference.loading.layouts import MODEL_FILES, companion_folders, listing

_SCHEME = "hf://"


def is_hub_address(source: str) -> bool:
    return source.startswith(_SCHEME)


class _NotCachedError(ModelError):
    """The hub gave no answer, and the cache lacks the file."""


class HubAddress(NamedTuple):
    repository: str
    path: PurePosixPath  # of a model file or a folder; "." for the root

    @staticmethod
    def parse(source: str) -> HubAddress:
        parts = source.removeprefix(_SCHEME).rstrip("/").split("/")
        if len(parts) < 2 or not source.isprintable() or any(part in ("", ".", "..") for part in parts):
            raise ModelError(f"{source!r} is not of the form hf://owner/repo or hf://owner/repo/file")
        return HubAddress("/".join(parts[:2]), PurePosixPath(*parts[2:]))

    def download_model(self) -> tuple[Path, Callable[[str], None]]:
        """The model's path in the cache, and a function that downloads a file to beside it."""
        files = [self.path, "onnx" / self.path] if self._names_file() else [self.path / f for f in MODEL_FILES]
        found = self._download_first(files)
        if found is None:
            raise ModelError(
                f"{_SCHEME}{self.repository}: has no {' or '.join(map(str, files))}; {self._advice()}"
            )
        file, path = found
        revision = path.parents[len(file.parts) - 1].name  # so that the data is of the model's own commit

        def download_beside(location: str) -> None:
            if self._download(file.parent / location, revision) is None:
                raise ModelError(f"the repository has no {str(file.parent / location)!r}")

        return path, download_beside

    def download_companion(self, name: str) -> Path | None:
        folder = self.path.parent if self._names_file() else self.path
        folders = companion_folders(folder if folder.name == "onnx" else folder / "onnx")
        try:
            found = self._download_first(each / name for each in sorted(folders, key=lambda each: each != folder))
        except _NotCachedError:  # many companions are optional, and a cached model has to work offline
            return None
        return found[1] if found else None

    def find_model(self, files: Iterable[str], required: bool) -> str | None:
        """Download the first of these that the folder has, and give its address."""
        try:
            found = self._download_first(self.path / file for file in files)
        except _NotCachedError:
            if required:
                raise
            return None
        return f"{_SCHEME}{self.repository}/{found[0]}" if found else None

    def onnx_files(self) -> list[str]:
        try:
            return [file for file in _client().list_repo_files(self.repository) if file.endswith(".onnx")]
        except Exception:  # mirrors may not list files
            return []

    def _names_file(self) -> bool:
        return self.path.suffix.lower() == ".onnx"

    def _download_first(self, files: Iterable[PurePosixPath]) -> tuple[PurePosixPath, Path] | None:
        # Cached files go first: offline, asking for any other fails, and only after several retries.
        for file in sorted(files, key=lambda file: not self._is_cached(file)):
            if path := self._download(file):
                return file, path
        return None

    def _is_cached(self, file: PurePosixPath) -> bool:
        try:
            return isinstance(_client().try_to_load_from_cache(self.repository, str(file)), str)
        except (OSError, ValueError):  # downloading will say what is wrong
            return False

    def _download(self, file: PurePosixPath, revision: str | None = None) -> Path | None:
        """None if the repository has no such file."""
        client = _client()
        try:
            return Path(client.hf_hub_download(self.repository, str(file), revision=revision))
        except Exception as error:  # the client lets through those of whichever HTTP library it uses
            label = f"{_SCHEME}{self.repository}"
            if isinstance(error, client.errors.RepositoryNotFoundError):
                raise ModelError(
                    f"{label}: no such repository, or it is private or gated and needs `hf auth login`"
                ) from error
            # A mirror's plain 404 arrives as the cause of a miss in the cache.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if isinstance(error, client.errors.LocalEntryNotFoundError) and status != 404:
                cause = f"the hub answered {status}" if status else "the hub cannot be reached"
                raise _NotCachedError(f"{label}: {str(file)!r} is not in the cache, and {cause}") from error
            if isinstance(error, client.errors.EntryNotFoundError):
                return None
            raise ModelError(f"{label}: cannot download {str(file)!r}: {' '.join(str(error).split())}") from error

    def _advice(self) -> str:
        if found := self.onnx_files():
            return f"add one of {listing(found)} to the address"
        return (
            f"if it has no ONNX files, export it with `optimum-cli export onnx --model {self.repository} FOLDER`"
        )


def _client() -> Any:
    try:
        import huggingface_hub
        import huggingface_hub.errors
    except ImportError as error:
        raise UnsupportedError('hf:// models need huggingface_hub: pip install "kinference[text]"') from error
    return huggingface_hub
