"""`kinference translate`."""

import io
import sys
from pathlib import Path

import pytest

from kinference.text.translator import Translator

T5 = Path(__file__).parents[1] / "fixtures" / "text" / "t5"
LINES = ["hello world", "", "It is good", "a"]
CLEAN = "".join(f"{line}\n" for line in LINES).encode()


@pytest.fixture(scope="module")
def expected():
    return "".join(f"{line}\n" for line in Translator(T5, target="de").translate(LINES))


@pytest.fixture
def translate(command, tmp_path, monkeypatch):
    """In a folder with in.txt, and an out.txt that is there already."""
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_bytes(CLEAN)
    Path("out.txt").write_bytes(b"old")
    return lambda *arguments: command("translate", T5, "--to", "de", *arguments)


@pytest.mark.parametrize("content", [CLEAN, b"\xef\xbb\xbf" + CLEAN, CLEAN.replace(b"\n", b"\r\n"), CLEAN[:-1]])
def test_files_as_people_save_them(translate, expected, content):
    Path("in.txt").write_bytes(content)
    assert translate("in.txt", "-o", "out.txt") == (0, "", "")
    assert Path("out.txt").read_bytes() == expected.encode()


def test_standard_streams(translate, expected, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN)))
    assert translate() == (0, expected, "")


@pytest.mark.parametrize(("content", "count"), [("", 0), ("\n", 1), ("a\u2028b\x0cc\x85d\re\nf\n", 2)])
def test_only_newlines_end_lines(translate, content, count):
    Path("in.txt").write_bytes(content.encode())
    assert translate("in.txt", "-o", "out.txt").status == 0
    assert Path("out.txt").read_bytes().count(b"\n") == count


@pytest.mark.parametrize(
    ("content", "options", "problem"),
    [
        (b"a\ncaf\xe9\n", [], "in.txt is not UTF-8 text (line 2)"),
        ("a\n".encode("utf-16"), [], "not UTF-8"),
        (b"a\rb\r", [], "carriage returns"),
        (b"a\n" * 200 + b"word " * 80, [], "line 201: a sentence has"),
        (CLEAN, ["--from", "fr"], "en to de, en to fr"),
        (CLEAN, ["--repetition-penalty", "0"], "repetition_penalty must be"),
        (CLEAN, ["--vocabulary", "in.txt"], "line 1: 'hello' is not a token id"),
        (CLEAN, ["--reference", "missing.txt"], "cannot read missing.txt"),
        (CLEAN, ["--reference", "out.txt"], "out.txt is also an input"),
        (CLEAN, ["-o", "./in.txt"], "in.txt is also an input"),
        (CLEAN, ["-o", "missing/out.txt"], "there is no folder"),
        (CLEAN, ["--reference", "out.txt", "-o", "new.txt"], "has 1 line, but the input has 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_changes_no_file(translate, content, options, problem):
    Path("in.txt").write_bytes(content)
    assert problem in translate("in.txt", "-o", "out.txt", *options).complaint()
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"in.txt": content, "out.txt": b"old"}


def test_an_interrupted_run_has_flushed_its_lines(translate, expected, monkeypatch):
    translations, on_disk = Translator.translations, []

    def interrupted(*arguments, **settings):
        yield from list(translations(*arguments, **settings))[:3]
        on_disk.append(Path("out.txt").read_bytes())
        raise KeyboardInterrupt

    monkeypatch.setattr(Translator, "translations", interrupted)
    assert translate("in.txt", "-o", "out.txt") == (130, "", "kinference: error: interrupted\n")
    assert on_disk == [Path("out.txt").read_bytes()] == [b"".join(expected.encode().splitlines(True)[:3])]


def test_the_length_limit_is_reported_by_line(translate):
    outcome = translate("in.txt", "--max-new-tokens", 1)
    assert outcome.status == 0
    assert [line.split()[3] for line in outcome.err.splitlines()] == ["1", "3", "4"]


def test_bleu(translate, expected, monkeypatch):
    Path("reference.txt").write_bytes(expected.encode())
    assert translate("in.txt", "--reference", "reference.txt", "-o", "out.txt").out.startswith("BLEU = 100.00")
    piped = translate("in.txt", "--reference", "reference.txt")
    assert (piped.out, piped.err[:13]) == (expected, "BLEU = 100.00")
    monkeypatch.setitem(sys.modules, "sacrebleu.metrics", None)
    assert "kinference[bleu]" in translate("in.txt", "--reference", "reference.txt").complaint()
