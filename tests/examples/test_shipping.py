"""What a cluster's engine does to a model: it unpickles and calls it in another process, in another folder."""

import json
import pickle
import shutil

import numpy as np
from engine.models import FIXTURES
from engine.processes import run_python

import kinference as ki
from kinference.text import Embedder, Generator, Tagger, Translator

TEXTS = ["hello world", "It is good"]

WORKER = """
    import os, pickle, sys

    os.chdir(sys.argv[1])
    with open("calls", "rb") as file:
        calls = pickle.load(file)
    results = [method(argument) for method, argument in calls]
    threads = [getattr(method.__self__, "model", method.__self__).threads for method, _ in calls]
    with open("results", "wb") as file:
        pickle.dump((results, threads), file)
"""


def test_the_model_and_the_four_text_classes_work_in_another_process(tmp_path, monkeypatch):
    tagging = shutil.copytree(FIXTURES / "bert-ner", tmp_path / "tagging")
    shutil.copy(FIXTURES / "bert" / "tokenizer.json", tagging)
    (tagging / "config.json").write_text(json.dumps({"id2label": dict(enumerate("OABCDEFGH"))}))
    monkeypatch.chdir(FIXTURES)
    feed = {"input_ids": [[5, 6, 7]], "attention_mask": [[1, 1, 1]], "token_type_ids": [[0, 0, 0]]}
    calls = [
        (ki.load("bert", threads=1).predict, feed),
        (Generator("text/gpt2", precision="int8", threads=1).generate, TEXTS),
        (Translator("text/t5", target="de", threads=1).translate, TEXTS),
        (Embedder("bert", "cls", precision="int8", threads=1).embed, TEXTS),
        (Tagger(tagging, threads=1).tag, TEXTS),
    ]
    (tmp_path / "calls").write_bytes(pickle.dumps(calls))
    run_python(WORKER, tmp_path)
    results, threads = pickle.loads((tmp_path / "results").read_bytes())
    np.testing.assert_equal(results, [method(argument) for method, argument in calls])
    assert threads == [1] * len(calls)
