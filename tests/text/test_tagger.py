import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from text.encoder_folders import LABELS, LONG_TEXT, TEXTS, export_folder, tagger_folder

import kinference as ki
from kinference.text import Tag, Tagger
from kinference.text.tagger import STRATEGIES, joined

REFERENCES = json.loads(Path(__file__).with_name("encoder_references.json").read_bytes())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tagger_folder(tmp_path_factory.mktemp("tagger"))


@pytest.fixture(scope="module")
def tagger(folder):
    return Tagger(folder)


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_matches_the_pipeline(folder, device):
    tagger = Tagger(folder, device)
    assert tagger.labels == LABELS and (tagger.fallback_reason is None) == (device == "cpu")
    for strategy in STRATEGIES:
        for text, found, wanted in zip(TEXTS, tagger.entities(TEXTS, strategy), REFERENCES[strategy], strict=True):
            assert found == [
                (text[start:end], label, pytest.approx(score, abs=2e-5), start, end)
                for label, score, start, end in wanted
            ]


def test_every_word_has_a_label(tagger):
    calls = []
    words, nothing = tagger.tag([" Héllo,  \U0001f600 dogs", " \t"], progress=lambda: calls.append(1))
    places = [(each.word, each.start, each.end) for each in words]
    assert places == [("Héllo", 1, 6), (",", 6, 7), ("\U0001f600", 9, 10), ("dogs", 11, 15)]
    assert all(each.label in LABELS and 1 / 9 <= each.score <= 1 for each in words)
    assert nothing == [] == tagger.tag([]) and len(calls) == 2


@pytest.mark.parametrize(("max_length", "overlap"), [(None, None), (12, 4), (12, 0), (7, 4), (3, 0)])
def test_a_word_takes_its_label_from_the_window_where_it_is_most_central(folder, max_length, overlap):
    rng = np.random.default_rng(0)
    tagger = Tagger(folder, max_length=max_length, overlap=overlap)
    room = tagger.max_length - 2
    for length in (room, room + 1, 2 * room, 2 * room + 7):
        words = rng.choice(list("abcdefghijklmnop"), length)  # a token each
        found = tagger.tag(["a", " ".join(words)], batch_tokens=30)[1]
        starts = [window.start for window in tagger._windows(0, length)]
        steps = np.diff(starts)
        assert starts[-1] == length - room and all(room - steps >= (room // 4 if overlap is None else overlap))
        by_window = tagger.tag(" ".join(words[start : start + room]) for start in starts)
        assert [(each.word, each.start) for each in found] == list(zip(words, range(0, 2 * length, 2)))
        for place, each in enumerate(found):
            margins = [min(place - start, start + room - 1 - place) for start in starts]
            best = [
                w[place - start] for w, start, margin in zip(by_window, starts, margins) if margin == max(margins)
            ]
            assert (each.label, pytest.approx(each.score, abs=1e-5)) in [(one.label, one.score) for one in best]


def test_a_word_longer_than_a_window(folder):
    (words,) = Tagger(folder, max_length=8).tag(["a " + "xyz" * 20 + " cat"], "average")
    assert [each.word for each in words] == ["a", "xyz" * 20, "cat"]


@pytest.mark.parametrize(
    ("labels", "entities"),
    [
        ("B-X I-X O I-X B-X I-Y", [("X", "ab"), ("X", "d"), ("X", "e"), ("Y", "f")]),
        ("X X Y O O X", [("X", "ab"), ("Y", "c"), ("X", "f")]),
        ("B-X E-X I-X S-X I-X L-X", [("X", "ab"), ("X", "c"), ("X", "d"), ("X", "ef")]),
        ("U-X U-X B-WORK-OF-ART I-WORK-OF-ART O O", [("X", "a"), ("X", "b"), ("WORK-OF-ART", "cd")]),
    ],
)
def test_joining_words(labels, entities):
    text = "abcdef"
    found = joined(text, [Tag(text[i], label, i, i, i + 1) for i, label in enumerate(labels.split())])
    assert [(each.label, each.word) for each in found] == entities
    assert all(each.score == (each.start + each.end - 1) / 2 for each in found)


def test_a_pickle_keeps_the_arguments(folder):
    original = Tagger(folder, precision="int16", threads=1, max_length=20, overlap=2)
    copy = pickle.loads(pickle.dumps(original))
    assert copy.threads == 1 and copy.tag([LONG_TEXT]) == original.tag([LONG_TEXT])


def test_mistakes(tmp_path, folder, tagger):
    for call, message in [
        (lambda: tagger.tag("text"), "must be a list of strings"),
        (lambda: tagger.tag(["a", 1]), "text 2: expected a string"),
        (lambda: tagger.tag(["a"], "simple"), "unknown strategy 'simple'"),
        (lambda: Tagger(folder, overlap=62), "less than the 62 tokens"),
        (lambda: Tagger(folder, overlap=-1), "at least 0"),
    ]:
        with pytest.raises(ki.InputError, match=message):
            call()
    for wrong in (export_folder(tmp_path / "encoder", "bert"), tagger_folder(tmp_path / "more", [*LABELS, "X"])):
        with pytest.raises(ki.ModelError, match="does not name that many labels"):
            Tagger(wrong)


def test_progress_is_a_function(tagger):
    with pytest.raises(ki.InputError, match=r"progress must be a function.*not bool"):
        tagger.entities(["a"], progress=True)
