import json
import re
import string
import time

import numpy as np
import pytest
from text.encoder_folders import FIXTURES, write_json

from kinference.text.tokenizer import Tokenizer
from kinference.text.words import WordFinder


def unigram(file):
    """Like SentencePiece: a mark for spaces, NFKC, and one token for a run of unknown characters."""
    pieces = ["<unk>", "▁", "▁the", "▁a", "'s", "),", "中国", *string.ascii_letters, *".,()'中国"]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    model = {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1.0] for piece in pieces]}
    settings = json.loads((FIXTURES / "bert" / "tokenizer.json").read_bytes()) | {"post_processor": None}
    write_json(file, settings | {"model": model, "normalizer": {"type": "NFKC"}, "pre_tokenizer": spaces})
    return file


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    files = {
        "pieces": FIXTURES / "bert" / "tokenizer.json",
        "bytes": FIXTURES / "text" / "bart" / "tokenizer.json",
    }
    files["unigram"] = unigram(tmp_path_factory.mktemp("unigram") / "tokenizer.json")
    return {name: Tokenizer(file) for name, file in files.items()}


def words_of(tokenizer, text):
    """Each word, and the names of its tokens."""
    tokens = tokenizer.encode(text, special_tokens=False)
    spans = WordFinder(tokenizer).find(text, tokens)
    return [(text[start:end], " ".join(map(tokenizer.name_of, tokens[part]))) for start, end, part in spans]


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("pieces", "The CÄTS.", [("The", "the"), ("CÄTS", "cat ##s"), (".", ".")]),
        ("pieces", "\u200bca\xadt\0 a\u0301\xa0", [("ca\xadt", "cat"), ("a\u0301", "a")]),
        ("pieces", "中国€a#a", [("中", "[UNK]"), ("国", "[UNK]"), ("€a", "[UNK]"), ("#", "[UNK]"), ("a", "a")]),
        ("pieces", "a\x1cb €\x1ca !", [("a\x1cb", "a ##b"), ("€\x1ca", "[UNK]"), ("!", "!")]),
        ("bytes", "the  cat\nin ü", [("the", "t he"), ("cat", "Ġc at"), ("in", "in"), ("ü", "Ġ Ã ¼")]),
        ("bytes", "a</s>b, 1", [("a", "a"), ("</s>", "</s>"), ("b", "b"), (",", ","), ("1", "Ġ 1")]),
        ("unigram", "it's (a),", [("it", "▁ i t"), ("'s", "'s"), ("(", "▁ ("), ("a", "a"), ("),", "),")]),
        ("unigram", "\ufb01n\u2026", [("\ufb01n", "▁ f i n"), ("\u2026", ". . .")]),
        ("unigram", "中国中日本a", [("中国", "▁ 中国"), ("中", "中"), ("日本", "<unk>"), ("a", "a")]),
    ],
)
def test_examples(tokenizers, kind, text, words):
    assert words_of(tokenizers[kind], text) == words


@pytest.mark.parametrize("kind", ["pieces", "bytes", "unigram"])
def test_random_texts(tokenizers, kind):
    rng = np.random.default_rng(0)
    parts = ["the", "Cat", "a", "x", "ü", "é", "42", " ", " ", "  ", ".", "(", ")", ",", "'s", "#", "中", "€"]
    for _ in range(200):
        text = "".join(rng.choice(parts, rng.integers(12)))
        words = [word for word, _ in words_of(tokenizers[kind], text)]
        assert "".join(words) == text.replace(" ", "")
        if kind == "pieces":
            assert words == re.findall(r"[.(),'#中]|[^ .(),'#中]+", text)


@pytest.mark.parametrize("kind", ["pieces", "bytes", "unigram"])
def test_a_long_text_without_spaces_takes_no_quadratic_time(tokenizers, kind):
    for text in ("a." * 10_000, "日本" * 10_000):
        start = time.process_time()
        assert "".join(word for word, _ in words_of(tokenizers[kind], text)) == text
        assert time.process_time() - start < 3
