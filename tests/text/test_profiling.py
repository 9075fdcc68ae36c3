"""Profiles of generation and translation."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kinference.text import Generator, opening
from kinference.text.profiling import SEARCH_STAGES, profile
from kinference.text.search import Search

FOLDERS = Path(__file__).parents[1] / "fixtures" / "text"
SETTINGS = {"num_beams": 3, "min_new_tokens": 6, "max_new_tokens": 6}


def stages_of(taken, operator):
    return Counter(node.stage for node in taken.nodes if node.operator == operator)


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_every_stage_of_an_encoder_and_decoder(name):
    generator, results = Generator(FOLDERS / name), []
    taken = profile(lambda: results.extend(generator.generate(["a", "the cat"], **SETTINGS)), generator)
    assert results == generator.generate(["a", "the cat"], **SETTINGS)
    sides = {"encoder self-attention": 4, "decoder self-attention": 4, "cross-attention": 5}
    assert stages_of(taken, "Linear") == {**sides, "feed-forward": 8, "output projection": 1}
    assert stages_of(taken, "Attention") == dict.fromkeys(sides, 2)
    assert taken.stages.keys() >= {*SEARCH_STAGES, "normalization", "tokenizing"}


def test_a_model_that_runs_as_exported(monkeypatch):
    monkeypatch.setattr(opening, "open_ragged", lambda *arguments: "it is asked to")
    generator = Generator(FOLDERS / "t5")
    taken = profile(lambda: generator.generate("a", **SETTINGS), generator)
    # The merged decoder has a branch for the first step and one for the rest.
    attentions = {"encoder self-attention": 2, "decoder self-attention": 4, "cross-attention": 4}
    assert stages_of(taken, "Attention") == attentions
    assert taken.stages.keys() >= set(SEARCH_STAGES)


def test_sampling_from_a_subset():
    generator = Generator(FOLDERS / "llama", vocabulary=range(10, 50))
    taken = profile(lambda: generator.generate("a", do_sample=True, min_new_tokens=4, max_new_tokens=4), generator)
    calls = {entry.name: entry.calls for entry in taken.entries}
    assert (calls["output projection"], calls["choosing candidates"]) == (4, 4)


def test_other_threads_are_left_out():
    generator = Generator(FOLDERS / "gpt2")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # A thread that started inside the profile might inherit its context.
        taken = profile(lambda: pool.submit(generator.generate, "a").result(), generator)
    assert list(taken.stages) == ["other"]


def test_a_failure_puts_everything_back():
    generator = Generator(FOLDERS / "gpt2")
    before = (Search.advance, generator.model.decoder.project)
    with pytest.raises(ZeroDivisionError):
        profile(lambda: 1 / 0, generator)
    assert (Search.advance, generator.model.decoder.project) == before
