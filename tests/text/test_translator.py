"""Translator, on the tiny T5 and BART."""

import json
import shutil
from pathlib import Path

import pytest

import kinference as ki
from kinference.text.languages import choose_task
from kinference.text.translator import Translator, sentences

FOLDERS = Path(__file__).parents[1] / "fixtures" / "text"
LINES = ["hello world", "", "It is good", " \t", "a"]  # whose translations end by themselves
ENDLESS = "the cat"


@pytest.fixture(scope="module")
def german():
    return Translator(FOLDERS / "t5", "en", "de")


def test_the_prefix_and_settings_come_from_the_pair(german):
    prompts = [f"to German: {line}" for line in LINES[::2]]
    expected = german.generator.generate(prompts, num_beams=4, max_length=24, early_stopping=True)
    translated = german.translate(LINES)
    assert translated[::2] == [result.text.strip() for result in expected]
    assert translated[1::2] == ["", ""]


@pytest.mark.parametrize("batch_size", [1, 2, 32])
def test_order_and_progress_across_windows(german, batch_size):
    lines, ticks = ["", "", "", *LINES, ENDLESS] * 3, []
    results = german.translations(lines, batch_size, progress=lambda: ticks.append(1))
    assert list(results) == [next(german.translations([line])) for line in lines]
    assert len(ticks) == len(lines)


def test_early_lines_do_not_wait_for_the_last(german):
    ticks = []
    next(german.translations(["a"] * 100, 2, progress=lambda: ticks.append(1)))
    assert len(ticks) <= 4


def test_the_length_limit_is_reported_by_line(german):
    with pytest.warns(UserWarning, match="lines 1, 4 hit the length limit"):
        german.translate([ENDLESS, "", "a", ENDLESS])
    for setting, count in (({"max_new_tokens": 3}, 3), ({"max_length": 6}, 5), ({}, 23)):
        (result,) = german.translations([ENDLESS], **setting)
        assert (result.cut_off, len(result.tokens)) == (True, count)


def test_a_long_line_is_split_at_sentences_or_refused(german):
    parts = ["The first one is here.", "Is this the second?", "A third follows it!"] * 3
    (whole,) = german.translations([" ".join(parts)])
    assert (whole.parts, whole.text) == (9, " ".join(result.text for result in german.translations(parts)))
    with pytest.raises(ki.InputError, match=r"line 3: a sentence has \d+ tokens, and the model takes 64"):
        german.translations(["a", "", "word " * 80])


def test_sentences_lose_nothing():
    assert sentences('Use e.g. this. "Why?" He left... 3.5 is fine') == [
        "Use e.g. this.",
        '"Why?"',
        "He left...",
        "3.5 is fine",
    ]
    assert sentences("你好。再见。") == ["你好。", "再见。"]


@pytest.mark.parametrize(
    ("lines", "settings", "problem"),
    [
        ("one string", {}, "list of strings"),
        (["a", None], {}, "line 2: expected a string"),
        ([], {"batch_size": 0}, "batch_size"),
        ([], {"beams": 2}, "no setting beams"),
    ],
)
def test_bad_arguments_are_refused_at_once(german, lines, settings, problem):
    with pytest.raises(ki.InputError, match=problem):
        german.translations(lines, **settings)


def test_choosing_a_pair(german):
    def choose(source=None, target=None, prefix=None):
        return choose_task(german.model.config, {}, source, target, prefix)

    assert choose(target="FR")[:3] == ("en", "fr", "to French: ")
    assert choose(prefix="to French: ").settings["num_beams"] == 4
    assert choose("en", "it", "to Italian: ") == ("en", "it", "to Italian: ", {})
    for source, target in ((None, None), ("en", None), ("de", "en")):
        with pytest.raises(ki.InputError, match=r"translates en to de, en to fr$"):
            choose(source, target)


def test_a_model_with_one_pair_needs_no_languages(tmp_path):
    folder = shutil.copytree(FOLDERS / "bart", tmp_path / "bart")
    with pytest.raises(ki.InputError, match="names no languages"):
        Translator(folder, target="de")
    (folder / "tokenizer_config.json").write_text(json.dumps({"source_lang": "fr", "target_lang": "en"}))
    translator = Translator(folder)
    assert (translator.source, translator.target, translator.prefix) == ("fr", "en", "")
    (result,) = translator.translations(["a"], min_new_tokens=30)
    assert len(result.tokens) > 30
    with pytest.raises(ki.InputError, match="it translates fr to en"):
        Translator(folder, "en", "fr")


def test_a_decoder_alone_is_refused():
    with pytest.raises(ki.ModelError, match="no encoder"):
        Translator(FOLDERS / "gpt2")


def test_a_folder_without_a_tokenizer_says_what_to_do(tmp_path):
    folder = shutil.copytree(FOLDERS / "bart", tmp_path / "marian")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ki.ModelError, match=r"no tokenizer\.json.*AutoTokenizer.*Generator\.generate"):
        Translator(folder, prefix="").translate(["the house"])
