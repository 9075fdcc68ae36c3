"""A pytest plugin that keeps only the tests with the `gpu` fixture."""

import re
from pathlib import Path

import pytest


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Other files are not even imported: they may need packages that a machine without a network lacks."""
    is_folder_of_tests = (collection_path / "conftest.py").is_file()  # pytest imports that file on entering it
    files = collection_path.rglob("test_*.py") if is_folder_of_tests else [collection_path]
    texts = [file.read_bytes() for file in files if file.match("test_*.py")]
    return True if texts and not any(re.search(rb"\b(gpu|cuda)\b", text) for text in texts) else None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    config.hook.pytest_deselected(items=[item for item in items if not _uses_gpu(item)])
    items[:] = filter(_uses_gpu, items)


def _uses_gpu(item: pytest.Item) -> bool:
    """A test that is parametrized by device asks for the fixture only as it runs."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "gpu" in getattr(item, "fixturenames", ()) or parameters.get("device") == "cuda"
