"""A Generator in another process: pickled or forked."""

import os
import pickle
import signal
import threading
from pathlib import Path

import pytest

from kinference.text import Generator, Translator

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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_another_threads_step_generates(monkeypatch):
    generator = Generator(FOLDERS / "gpt2", threads=1)
    expected = generator.generate(PROMPT, reuse=False)
    step, stepping, forked = generator.model.decoder.step, threading.Event(), threading.Event()

    def paused(moves):
        logits = step(moves)
        if not stepping.is_set():
            stepping.set()
            forked.wait()
        return logits

    monkeypatch.setattr(generator.model.decoder, "step", paused)
    thread = threading.Thread(target=generator.generate, args=[PROMPT], daemon=True)
    thread.start()
    assert stepping.wait(60)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # ends a child that hangs
            os._exit(generator.generate(PROMPT, reuse=False) != expected)
        finally:
            os._exit(2)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
