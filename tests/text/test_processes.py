"""A Generator in another process: pickled or forked."""

import os
import pickle
import shutil
import signal
import threading
from functools import partial
from pathlib import Path

import pytest

from kinference.text import Embedder, Generator, Translator
from kinference.text.positions import PositionTables

FOLDERS = Path(__file__).parents[1] / "fixtures" / "text"
PROMPT = [20, 30, 40]


def test_a_pickle_opens_the_folder_again_with_the_same_arguments(monkeypatch, tmp_path):
    monkeypatch.chdir(FOLDERS)
    generator = Generator("gpt2", threads=1, vocabulary=iter(range(50, 60)))
    expected = generator.generate(PROMPT)
    monkeypatch.chdir(tmp_path)
    copy = pickle.loads(pickle.dumps(generator))
    assert copy.generate(PROMPT) == expected
    assert copy.model.threads == 1


def test_a_pickled_translator_has_one_model():
    translator = Translator(FOLDERS / "bart", prefix="the ", threads=1)
    copy = pickle.loads(pickle.dumps(translator))
    assert copy.model is copy.generator.model
    assert list(copy.translations(["house"])) == list(translator.translations(["house"]))


def assert_works_in_a_child_forked_during(monkeypatch, owner, name, work, expected):
    """Another thread is in `work`, and has just called that method of `owner`."""
    method, inside, forked = getattr(owner, name), threading.Event(), threading.Event()

    def paused(*arguments):
        result = method(*arguments)
        if not inside.is_set():
            inside.set()
            forked.wait()
        return result

    monkeypatch.setattr(owner, name, paused)
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    assert inside.wait(60)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # ends a child that hangs
            os._exit(work() != expected)
        finally:
            os._exit(2)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_another_threads_step_generates(monkeypatch):
    generator = Generator(FOLDERS / "gpt2", threads=1)
    work = partial(generator.generate, PROMPT, reuse=False)
    assert_works_in_a_child_forked_during(monkeypatch, generator.model.decoder, "step", work, work())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_while_position_tables_grow_embeds(monkeypatch, tmp_path):
    folder = shutil.copytree(FOLDERS / "t5", tmp_path / "t5", ignore=shutil.ignore_patterns("*config.json"))
    embedder, other = (Embedder(folder, "mean", threads=1) for _ in range(2))
    tokens = [[5] * 100]

    def work():
        return embedder.embed_tokens(tokens).tolist()

    expected = other.embed_tokens(tokens).tolist()
    assert_works_in_a_child_forked_during(monkeypatch, PositionTables, "_evaluate", work, expected)
