import os
import subprocess
import sys

import numpy as np
import pytest

import kinference as ki
from kinference.cpu import machine

EXPORTS = [
    "minilm",
    "bert",
    "bert-ner",
    "bert-dynamo",
    "bert-contrib",
    "gpt2",
    "gpt2-no-past",
    "gpt2-merged",
    "smollm2",
]


def test_texts_are_batched_whole_whatever_the_tokenizer_stores(command, exports, tmp_path):
    texts = ["--text", "Hello", "--text", "the cat sat on the mat and the dog sat"]
    assert command("run", exports / "bert", *texts, "-o", tmp_path / "out.npz").status == 0
    ids = np.array([[2, 4, 3] + [0] * 9, [2, 6, 8, 10, 11, 6, 12, 13, 6, 9, 10, 3]])
    feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    expected = ki.load(exports / "bert").predict(feed)["last_hidden_state"]
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_array_equal(saved["last_hidden_state"], expected)


@pytest.mark.parametrize("name", ["gpt2", "gpt2-merged"])
def test_text_runs_decoders_with_an_empty_past(command, exports, tmp_path, name):
    logits = []
    for model in (name, "gpt2-no-past"):
        options = ["--text", "hello the", "--tokenizer", exports / "gpt2", "-o", tmp_path / "out.npz"]
        assert command("run", exports / model, *options).status == 0
        with np.load(tmp_path / "out.npz") as saved:
            logits.append(saved["logits"])
    assert logits[0].shape == (1, 4, 160)
    np.testing.assert_allclose(*logits, atol=1e-5)


@pytest.mark.parametrize("name", EXPORTS)
def test_bench_generates_inputs(command, exports, name):
    rows = command("bench", exports / name, "--batch", 2, "--tokens", 5, "--seconds", 0).rows()
    assert ["input_ids", "int64[2,", "5]"] in rows
    assert rows[-2] == ["threads", "median", "spread", "fastest", "runs"]


def test_bench_takes_a_past_and_thread_counts(command, exports):
    options = ["--dim", "past_sequence_length=9", "--tokens", 1, "--threads", "1,2", "--seconds", 0]
    rows = command("bench", exports / "gpt2-merged", *options).rows()
    assert ["attention_mask", "int64[1,", "10]"] in rows
    assert [row[0] for row in rows[-2:]] == ["1", "2"]


def test_bench_matmul_reports_both_engines(command):
    _, *rows = command("bench", "--matmul", "7x33x5", "--threads", "1", "--seconds", 0).rows()
    assert [row[:3] for row in rows] == [["7x33x5", "1", "kinference"], ["7x33x5", "1", "numpy"]]
    assert all(0 < float(row[-2]) < 1e-6 for row in rows)


def test_bench_matmul_reports_the_threads_that_ran(command):
    _, *rows = command("bench", "--matmul", "2x2x2", "--threads", "9999", "--seconds", 0).rows()
    assert {row[1] for row in rows} == {str(machine.team(9999))}


def test_inspect_shows_the_file_and_the_plan(command, exports):
    rows = command("inspect", exports / "bert").rows()
    assert ["input_ids", "int64[batch_size,", "sequence_length]"] in rows
    assert ["16", "MatMul"] in rows
    steps = command("inspect", exports / "bert", "--steps").out
    assert steps.count(" -> ") >= len(ki.load(exports / "bert").plan()) > 0


def test_info_gives_reasons(command):
    out = command("info").out
    for choice in (machine.instruction_set(), machine.default_threads()):
        assert f"{choice.value} ({choice.reason})" in out


def test_version_and_help(command):
    assert command("--version").rows() == [["kinference", ki.__version__]]
    assert command().rows()[0][:2] == ["Usage:", "kinference"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["walk"], "walk"),
        (["run"], "MODEL"),
        (["run", "absent.onnx"], "absent.onnx"),
        (["run", "bert"], "input_ids"),
        (["run", "bert", "--threads", "0"], "--threads"),
        (["run", "bert", "--precision", "int3"], "int3"),
        (["run", "bert", "--text", "a", "--output", "absent"], "absent"),
        (["run", "bert", "--text", "a " * 100], ""),
        (["run", "bert", "--text", "a", "--tokenizer", "bert/model.onnx"], "cannot read the tokenizer"),
        (["run", "minilm", "--text", "a"], "--tokenizer"),
        (["run", "gpt2", "--text", ""], "no tokens"),
        (["run", "bert", "--text", "\udcff"], "not valid UTF-8"),
        (["run", "bert", "--text", "a", "-o", "out.json"], "must end in .npz"),
        (["run", "bert", "--text", "a", "--output", "out.npz"], "--save out.npz"),
        (["run", "bert", "--tokenizer", "bert"], "needs --text"),
        (["run", "owner/model-v1.5"], "hf://owner/model-v1.5"),
        (["run", "https://example.com/model.onnx"], "download the file"),
        (["bench", "bert", "--text", "a", "--batch", "8"], "--batch"),
        (["bench"], "one MODEL"),
        (["bench", "bert", "--threads", "1,x"], "1,x"),
        (["bench", "bert", "--dim", "batch_size"], "NAME=SIZE"),
        (["bench", "--matmul", "2x3"], "NxKxM"),
    ],
)
def test_a_mistake_gets_one_line(command, exports, monkeypatch, arguments, complaint):
    monkeypatch.chdir(exports)
    assert complaint in command(*arguments).complaint()


def test_an_interrupt_gets_one_line(command, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(ki, "load", interrupt)
    assert command("inspect", "model.onnx") == (130, "", "kinference: error: interrupted\n")


def test_a_closed_pipe_gets_one_line():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run(
            [sys.executable, "-m", "kinference", "--help"], stdout=closed, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (141, b"kinference: error: the output pipe was closed\n")
