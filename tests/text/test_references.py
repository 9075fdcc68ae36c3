"""Tokens and scores against those of transformers, as make_references.py recorded them."""

import json
from functools import cache
from pathlib import Path

import pytest

from kinference.text import Generator

FOLDERS = Path(__file__).parents[1] / "fixtures" / "text"
REFERENCES = json.loads(Path(__file__).with_name("references.json").read_text())
CASES = [case for case in REFERENCES["cases"] if "settings" in case]


@cache
def generator(name):
    return Generator(FOLDERS / name, threads=1)


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join([case["model"], *case["settings"]]))
def test_results_equal_those_of_transformers(case):
    results = generator(case["model"]).generate(REFERENCES["prompts"], **case["settings"])
    for result, expected in zip(results, case["results"], strict=True):
        assert [each.tokens for each in result.alternatives] == expected["tokens"]
        if "scores" in expected:
            scores = [each.score for each in result.alternatives]
            assert scores == pytest.approx(expected["scores"], rel=1e-4, abs=1e-4)


def test_a_conversation_becomes_the_tokens_that_transformers_makes():
    (case,) = [case for case in REFERENCES["cases"] if "chat" in case]
    assert generator(case["model"]).request(case["chat"]).tokens == case["tokens"]
