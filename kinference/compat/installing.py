"""Making `import onnxruntime` resolve to the drop-in."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType

from kinference.options import checked_precision

_NAME = "onnxruntime"
_DROP_IN = "kinference.compat.onnxruntime"
_MODULES = (
    "",
    ".capi",
    ".capi._pybind_state",
    ".capi.onnxruntime_inference_collection",
    ".capi.onnxruntime_pybind11_state",
    ".transformers",
    ".transformers.io_binding_helper",
)


def install(precision: str = "float32") -> None:
    """Make `import onnxruntime` give `kinference.compat.onnxruntime` in this process. No file is changed.

    Sessions that are made from now on run in `precision`.
    """
    from kinference.compat.onnxruntime import options

    options.default_precision = checked_precision(precision)
    modules = {_NAME + name: importlib.import_module(_DROP_IN + name) for name in _MODULES}
    if sys.modules.get(_NAME) not in (None, modules[_NAME]):
        warnings.warn(
            "onnxruntime was imported before kinference.compat.install(), and the modules that imported it "
            "still use it: call install() before importing them",
            RuntimeWarning,
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.startswith(f"{_NAME}.")]:
        del sys.modules[name]
    sys.modules.update(modules)
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(modules[_NAME]))


class _Distribution(metadata.Distribution):
    """Libraries take a package without metadata to be missing."""

    def __init__(self, package: ModuleType) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {self._package.__version__}\n"
        return f"{fields}Summary: {_DROP_IN}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(self._package.__path__[0]).parent / path


class _Finder(metadata.DistributionFinder):
    def __init__(self, package: ModuleType) -> None:
        self._package = package

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Declines every module: the drop-in's are in `sys.modules`, and its path holds none of the others."""
        return None

    def find_distributions(
        self, context: metadata.DistributionFinder.Context | None = None
    ) -> Iterator[metadata.Distribution]:
        # Only by name: a list of all distributions should show what is really installed.
        if context is not None and (context.name or "").lower() == _NAME:
            yield _Distribution(self._package)
