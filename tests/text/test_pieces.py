"""A folder with Marian's tokenizer files in place of tokenizer.json."""

import io
import json
import shutil
from pathlib import Path

import pytest
import sentencepiece

import kinference as ki
from kinference.text import Generator, Translator

BART = Path(__file__).parents[1] / "fixtures" / "text" / "bart"
LINES = ["the house is small", "the garden is green", "a small green house", "is the house in the garden"]


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(BART, tmp_path / "marian")
    (folder / "tokenizer.json").unlink()
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=model, vocab_size=24, hard_vocab_limit=False, minloglevel=2
    )
    (folder / "source.spm").write_bytes(model.getvalue())
    splitter = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = sorted({piece for line in LINES for piece in splitter.encode(line, out_type=str)})
    vocabulary = {piece: token for token, piece in enumerate(["<unk>", "<pad>", "</s>", ">>de<<", *pieces])}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "tokenizer_config.json").write_text(json.dumps({"source_lang": "en", "target_lang": "de"}))
    return folder


def test_text_goes_through_the_vocabulary_and_back(folder):
    model = Generator(folder).model
    for line in LINES:
        tokens = model.encode(line)
        assert tokens[-1] == 2
        assert min(tokens[:-1]) > 3
        assert model.decode(tokens) == line
        assert model.encode(f">>de<< {line}") == [3, *tokens]
    assert 0 in model.encode("the 家")


def test_a_translation_is_that_of_its_tokens(folder):
    translator = Translator(folder)
    (result,) = translator.generator.generate([translator.model.encode(LINES[0])], max_new_tokens=30)
    (translation,) = translator.translations(LINES[:1], max_new_tokens=30)
    assert (translation.tokens, translation.text) == (result.tokens, result.text)


def test_a_damaged_model_is_named(folder):
    (folder / "source.spm").write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ki.ModelError, match=r"source\.spm"):
        Generator(folder)
