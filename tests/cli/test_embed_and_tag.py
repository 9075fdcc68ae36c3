import io
import json

import numpy as np
import pytest
from text.encoder_folders import LONG_TEXT, NORMALIZE, PROMPTS, TEXTS, embedder_folder, pooling, tagger_folder

from kinference.cli import by_line
from kinference.text import Embedder, Tagger


@pytest.fixture
def model(tmp_path):
    return embedder_folder(tmp_path / "model", [pooling(), NORMALIZE], model={"prompts": PROMPTS["prompts"]})


@pytest.fixture
def file(tmp_path, monkeypatch):
    """As Windows saves it, and longer than a part."""
    monkeypatch.setattr(by_line, "_LINES_A_PART", 2)
    (tmp_path / "in.txt").write_bytes("\r\n".join([*TEXTS, LONG_TEXT]).encode("utf-8-sig"))
    return tmp_path / "in.txt"


def records(outcome):
    assert outcome.status == 0, outcome.err
    return [json.loads(line) for line in outcome.out.split("\n")[:-1]]


def test_embedding_a_file(command, model, file):
    outcome = command("embed", model, file, "-o", file.with_suffix(".npy"))
    assert outcome.status == 0 and outcome.out == ""
    assert outcome.err.startswith("kinference: warning: line 6 was cut from") and outcome.err.count("\n") == 1
    saved = np.load(file.with_suffix(".npy"))
    np.testing.assert_allclose(saved, Embedder(model).embed([*TEXTS, LONG_TEXT], truncate=True), atol=1e-6)
    printed = command("embed", model, file, "--truncate")
    assert printed.err == "" and np.array_equal(np.array(records(printed), np.float32), saved)


def test_embedding_standard_input_with_options(command, model, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"the dog\n")))
    options = ["--pooling", "cls", "--pooling", "max", "--no-normalize", "--prompt-name", "query"]
    wanted = Embedder(model, ["cls", "max"], normalize=False).embed(["a cat: the dog"])
    assert np.array_equal(np.array(records(command("embed", model, *options)), np.float32), wanted)


def test_an_empty_file(command, model, file):
    file.write_text("")
    assert command("embed", model, file, "-o", file.with_suffix(".npy")).status == 0
    assert np.load(file.with_suffix(".npy")).shape == (0, 32)
    assert records(command("tag", tagger_folder(file.parent / "tagger"), file)) == []


def test_mistakes_keep_an_existing_output(command, model, file):
    output = file.with_suffix(".jsonl")
    output.write_text("earlier")
    assert "no prompt 'q'" in command("embed", model, file, "-o", output, "--prompt-name", "q").complaint()
    assert "line 6: it has" in command("embed", model, file, "-o", output, "--no-truncate").complaint()
    assert "does not name that many labels" in command("tag", model, file, "-o", output).complaint()
    assert output.read_text() == "earlier"
    assert "name a .npy or a .jsonl" in command("embed", model, file, "-o", file.with_suffix(".csv")).complaint()
    for name in ("embed", "tag"):
        assert "also an input" in command(name, model, file, "-o", file).complaint()


def test_tagging_a_file(command, file):
    model, texts = tagger_folder(file.parent / "tagger"), [*TEXTS, LONG_TEXT]
    options = ["--entities", "--strategy", "max", "--max-length", 20, "--overlap", 2]
    for given, results in [
        ([], Tagger(model).tag(texts)),
        (options, Tagger(model, max_length=20, overlap=2).entities(texts, "max")),
    ]:
        assert records(command("tag", model, file, *given)) == [
            [each._asdict() | {"score": pytest.approx(each.score, abs=1e-5)} for each in tags] for tags in results
        ]


def test_an_array_replaces_the_old_one_only_when_it_is_whole(command, model, file, monkeypatch):
    output, embed = file.with_suffix(".npy"), Embedder.embed_tokens
    np.save(output, [1, 2])
    output.chmod(0o600)
    before, mode = set(file.parent.iterdir()), output.stat().st_mode

    def interrupted(self, sequences, *arguments):
        if any(len(tokens) > self.max_length for tokens in sequences):  # in the last part
            raise KeyboardInterrupt
        return embed(self, sequences, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Embedder, "embed_tokens", interrupted)
        assert command("embed", model, file, "-o", output).status == 130
    assert np.load(output).tolist() == [1, 2] and set(file.parent.iterdir()) == before
    assert command("embed", model, file, "-o", output).status == 0
    assert np.load(output).shape == (6, 32) and output.stat().st_mode == mode


def test_a_model_that_does_not_say_how_to_pool_names_the_option(command, exports, file):
    assert "`--pooling mean`" in command("embed", exports / "bert", file).complaint()
