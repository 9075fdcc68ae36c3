"""Opening an exported folder or repository."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import EntryNotFoundError

import kinference as ki
from kinference.text.decoder import Move
from kinference.text.model import TextModel

FIXTURES = Path(__file__).parents[1] / "fixtures"


def copy(name, folder, without=(), nested=False):
    shutil.copytree(FIXTURES / "text" / name, folder, ignore=shutil.ignore_patterns(*without), dirs_exist_ok=True)
    if nested:
        (folder / "onnx").mkdir()
        for file in folder.glob("*.onnx"):
            file.rename(folder / "onnx" / file.name)
    return folder


def second_logits(model):
    (state,) = model.decoder.begin([[5, 6, 7] if model.is_encoder_decoder else None])
    model.decoder.step([Move(state, [0], [[8]])])
    return model.decoder.step([Move(state, [0], [[9]])])


@pytest.mark.parametrize("name", ["gpt2", "llama", "t5", "bart"])
def test_a_folder_on_both_devices(name, tmp_path):
    folder = copy(name, tmp_path / name)
    fast, plain = TextModel(folder, threads=1), TextModel(str(folder), device="numpy")
    shutil.rmtree(folder)
    assert (fast.fallback_reason, plain.fallback_reason) == (None, "this device has no ragged attention")
    for model in (fast, plain):
        assert (model.vocabulary_size, model.max_positions, model.threads) == (160, 64, 1)
        assert model.is_encoder_decoder == (name in ("t5", "bart"))
        assert (model.chat_template is not None) == (name == "llama")
        assert model.decode(model.encode("Grün, the cat")) == "Grün, the cat"
    np.testing.assert_allclose(second_logits(fast).values, second_logits(plain).values, atol=1e-4)


def test_special_tokens():
    model = TextModel(FIXTURES / "text/bart")
    assert model.encode("a") == [0, *model.encode("a", special_tokens=False), 2]
    assert model.decode(np.array(model.encode("a")), skip_special=False) == "<s>a</s>"
    with pytest.raises(ki.InputError, match="UTF-8"):
        model.encode("\ud800")


def test_optional_files(tmp_path):
    model = TextModel(copy("llama", tmp_path, ["tokenizer*", "generation*", "chat*"]))
    assert (model.generation_config, model.tokenizer_config, model.chat_template) == ({}, {}, None)
    assert not model.has_tokenizer
    assert second_logits(model).values.shape == (1, 160)
    with pytest.raises(ki.ModelError, match=r"no tokenizer\.json"):
        model.encode("a")


@pytest.mark.parametrize(
    "stored", ["x", [{"name": "tools", "template": "y"}, {"name": "default", "template": "x"}]]
)
def test_a_chat_template_in_the_tokenizer_config(tmp_path, stored):
    (copy("gpt2", tmp_path) / "tokenizer_config.json").write_text(json.dumps({"chat_template": stored}))
    assert TextModel(tmp_path).chat_template == "x"


@pytest.mark.parametrize(
    ("without", "message"),
    [
        ("config.json", r"no config\.json"),
        ("encoder*", r"no encoder_model\.onnx, only 'decoder_model\.onnx'"),
        ("decoder_model*", r"no decoder_model_merged\.onnx or decoder_model\.onnx"),
        ("*.onnx", "optimum-cli export onnx --model MODEL --task text2text-generation-with-past"),
    ],
)
def test_an_incomplete_folder(tmp_path, without, message):
    with pytest.raises(ki.ModelError, match=message):
        TextModel(copy("t5", tmp_path, [without]))


def test_what_is_no_text_export(tmp_path):
    with pytest.raises(ki.ModelError, match="use hf://owner/repo"):
        TextModel("owner/repo")
    with pytest.raises(ki.ModelError, match="is a file"):
        TextModel(FIXTURES / "text/gpt2/model.onnx")
    with pytest.raises(ki.InputError, match="must be a folder"):
        TextModel(None)
    copy("gpt2", tmp_path)
    for name, message in [("bert", "no logits"), ("bert-ner", "gives 9 logits")]:
        shutil.copy(FIXTURES / name / "model.onnx", tmp_path)
        with pytest.raises(ki.ModelError, match=message):
            TextModel(tmp_path)
    for text, message in [("{", "is not valid JSON"), ("[]", "does not hold a JSON object")]:
        (tmp_path / "config.json").write_text(text)
        with pytest.raises(ki.ModelError, match=f"config.json {message}"):
            TextModel(tmp_path)


def test_a_vocabulary_gains_the_end_and_forced_tokens():
    assert second_logits(TextModel(FIXTURES / "text/bart", vocabulary=[9, 5, 9])).tokens.tolist() == [0, 2, 5, 9]
    for vocabulary in ([], [-1], [160], [1.5], "abc", 7):
        with pytest.raises(ki.InputError, match="list of token ids"):
            TextModel(FIXTURES / "text/gpt2", vocabulary=vocabulary)


def test_graphs_in_a_subfolder(tmp_path):
    expected = second_logits(TextModel(FIXTURES / "text/gpt2")).values
    for folder in (copy("gpt2", tmp_path, nested=True), tmp_path / "onnx"):
        np.testing.assert_array_equal(second_logits(TextModel(folder)).values, expected)


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """The files fetched from a hub whose one repository is `tmp_path`."""
    fetched = set()

    def download(repository, file, revision):
        if not (tmp_path / file).exists():
            raise EntryNotFoundError(file)
        fetched.add(file)
        return str(tmp_path / file)

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda repository, file: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repository: [])
    return fetched


@pytest.mark.parametrize(
    ("device", "without", "decoders"),
    [
        ("cpu", [], ["decoder_model_merged"]),
        ("cpu", ["*merged*"], ["decoder_model"]),
        ("numpy", ["*merged*"], ["decoder_model", "decoder_with_past_model"]),
    ],
)
def test_only_the_needed_graphs_are_downloaded(tmp_path, downloads, device, without, decoders):
    copy("t5", tmp_path, without, nested=True)
    assert TextModel("hf://a/b", device).encode("") == [1]
    graphs = {file for file in downloads if file.endswith(".onnx")}
    assert graphs == {f"onnx/{name}.onnx" for name in ("encoder_model", *decoders)}


def test_a_repository_without_onnx_files(tmp_path, downloads):
    copy("gpt2", tmp_path, ["*.onnx"])
    with pytest.raises(
        ki.ModelError, match="optimum-cli export onnx --model a/b --task text-generation-with-past"
    ):
        TextModel("hf://a/b")
