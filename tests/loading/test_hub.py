import sys
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import onnx
import pytest
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from kinference.errors import ModelError, UnsupportedError
from kinference.loading import companion_file, read_model


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub whose one repository is the folder `remote`, and which cannot list it."""
    hub = SimpleNamespace(remote=tmp_path / "remote", online=True, requests=[])
    (hub.remote / "onnx").mkdir(parents=True)
    snapshot = tmp_path / "models--a--b" / "snapshots" / "commit"

    def cached(repository, file):
        return str(snapshot / file) if (snapshot / file).exists() else None

    def download(repository, file, revision):
        hub.requests.append((file, revision))
        if not cached(repository, file):
            if not (hub.online and (hub.remote / file).exists()):
                raise (EntryNotFoundError if hub.online else LocalEntryNotFoundError)(file)
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            (snapshot / file).write_bytes((hub.remote / file).read_bytes())
        return cached(repository, file)

    def list_files(repository):
        raise OSError("not served")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", cached)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", list_files)
    return hub


@pytest.mark.parametrize(
    "source", ["hf://a/b", "hf://a/b/onnx", "hf://a/b/model.onnx", "hf://a/b/onnx/model.onnx"]
)
def test_a_model_with_its_data_online_and_offline(hub, model, weight, source):
    onnx.save(model, hub.remote / "onnx/model.onnx", save_as_external_data=True, location="data")
    (hub.remote / "tokenizer.json").write_text("{}")
    for hub.online in (True, False):
        hub.requests.clear()
        with read_model(source) as file:
            assert np.array_equal(file.tensors[0].read(), weight)
        assert hub.requests[-2:] == [("onnx/model.onnx", None), ("onnx/data", "commit")]
        assert companion_file(source, "tokenizer.json").read_text() == "{}"
        assert companion_file(source, "absent.json") is None


def test_errors(hub, monkeypatch):
    with pytest.raises(ModelError, match="optimum-cli export onnx --model a/b"):
        read_model("hf://a/b")
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repository: ["README.md", "encoder.onnx"])
    with pytest.raises(ModelError, match=r"one of 'encoder\.onnx' to"):
        read_model("hf://a/b")
    with pytest.raises(ModelError, match="hf://owner/repo"):
        read_model("hf://a")
    hub.online = False
    with pytest.raises(ModelError, match="cannot be reached"):
        read_model("hf://a/b")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UnsupportedError, match=r"kinference\[text\]"):
        read_model("hf://a/b")
