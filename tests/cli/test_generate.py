"""`kinference generate`."""

import io
import sys
from pathlib import Path

import pytest

from kinference.text import Generator

FOLDERS = Path(__file__).parents[1] / "fixtures" / "text"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "the cat"}]


@pytest.mark.parametrize(
    ("options", "prompt", "settings"),
    [
        ([], "the cat", {}),
        (["--beams", 3], "the cat", {"num_beams": 3}),
        (["--temperature", 2, "--seed", 0], "the cat", {"do_sample": True, "temperature": 2, "seed": 0}),
        (["--chat", "--system", "Be brief."], CHAT, {}),
    ],
)
def test_options_reach_the_search(command, options, prompt, settings):
    (expected,) = Generator(FOLDERS / "llama").generate([prompt], max_new_tokens=8, **settings)
    outcome = command("generate", FOLDERS / "llama", "the cat", "--max-new-tokens", 8, *options)
    assert outcome == (0, expected.text + "\n", "")


def test_a_piped_prompt_and_a_vocabulary_file(command, tmp_path, monkeypatch):
    (tmp_path / "ids.txt").write_text("40 41\n42\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"the cat\n")))
    (expected,) = Generator(FOLDERS / "gpt2", vocabulary=[40, 41, 42]).generate("the cat", max_new_tokens=128)
    outcome = command("generate", FOLDERS / "gpt2", "-", "--vocabulary", tmp_path / "ids.txt")
    assert outcome == (0, expected.text + "\n", "")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [(["a", "--chat"], "chat template"), (["a", "--system", "b"], "needs --chat"), (["word " * 80], "at most 64")],
)
def test_refusals(command, arguments, problem):
    outcome = command("generate", FOLDERS / "gpt2", *arguments)
    assert problem in outcome.complaint()
    assert outcome.out == ""
