"""`kinference profile`."""

import json

import pytest


def test_one_call_with_both_files(command, exports, tmp_path):
    figures, trace = tmp_path / "figures.json", tmp_path / "trace.json"
    outcome = command("profile", exports / "bert", "--text", "a", "--runs", 2, "--json", figures, "--trace", trace)
    assert [row[0] for row in outcome.rows() if row[-1:] == ["share"]] == ["stage", "operator", "node"]
    assert {"self-attention", "feed-forward"} <= json.loads(figures.read_text())["stages"].keys()
    assert [event["name"] for event in json.loads(trace.read_text())["traceEvents"]].count("Attention") == 4


def test_a_translation(command, exports, tmp_path):
    (tmp_path / "in.txt").write_text("the cat\n\na\n")
    outcome = command("profile", exports / "text/t5", "--translate", tmp_path / "in.txt", "--to", "de")
    assert (outcome.status, outcome.err) == (0, "")
    assert all(stage in outcome.out for stage in ("encoder self-attention", "cross-attention", "updating beams"))


def test_a_generation(command, exports):
    outcome = command("profile", exports / "text/gpt2", "--generate", "a", "--beams", 2, "--by", "stage")
    assert [row[0] for row in outcome.rows() if row[-1:] == ["share"]] == ["stage"]
    assert "decoder self-attention" in outcome.out


@pytest.mark.parametrize(
    ("model", "options", "problem"),
    [
        ("bert", [], "--input or --text"),
        ("text/t5", [], "--translate or --generate"),
        ("text/gpt2", ["--text", "a", "--beams", 2], "--beams needs --generate or --translate"),
        ("text/gpt2", ["--generate", "a", "--to", "de"], "--to does not go with --generate"),
    ],
)
def test_usage(command, exports, model, options, problem):
    assert problem in command("profile", exports / model, *options).complaint()
