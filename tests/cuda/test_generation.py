"""Generation on the GPU against the CPU."""

import weakref
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import kinference as ki
from kinference.text import Generator, Translator
from kinference.text.decoder import Move
from kinference.text.model import TextModel
from kinference.text.profiling import CHOOSING, LOG_SOFTMAX, profile
from kinference.text.step_graph import DoesNotQualifyError

FOLDERS = Path(__file__).parents[1] / "fixtures" / "text"
PROMPTS = [[5, 9, 33], [12]]
BEAMS = {"num_beams": 2, "num_return_sequences": 2}


@cache
def on_cpu(name, vocabulary=None):
    return Generator(FOLDERS / name, threads=1, vocabulary=vocabulary)


def assert_alike(ours, theirs, prompts=PROMPTS, max_new_tokens=4, **settings):
    results = (each.generate(prompts, max_new_tokens=max_new_tokens, **settings) for each in (ours, theirs))
    actual, expected = ([each for result in batch for each in result.alternatives] for batch in results)
    assert [each.tokens for each in actual] == [each.tokens for each in expected]
    assert [each.score for each in actual] == pytest.approx([each.score for each in expected], abs=1e-4)


@pytest.mark.parametrize("name", ["gpt2", "llama", "t5", "bart"])
def test_greedy_and_beam_search_give_the_cpus_tokens(gpu, name):
    generator = Generator(FOLDERS / name, "cuda")
    assert generator.model.fallback_reason is None
    assert_alike(generator, on_cpu(name), PROMPTS[:1])
    assert_alike(generator, on_cpu(name), **BEAMS)


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.6, "no_repeat_ngram_size": 1, **BEAMS},
        {"suppress_tokens": list(range(20, 140)), "renormalize_logits": True},
        {"do_sample": True, "seed": 1, "top_k": 40},
        {"do_sample": True, "seed": 1, "top_k": 0, "top_p": 0.9, "bad_words_ids": [[84]]},
    ],
)
def test_penalties_constraints_and_sampling(gpu, settings):
    assert_alike(Generator(FOLDERS / "gpt2", "cuda"), on_cpu("gpt2"), PROMPTS[1:], 3, **settings)


def test_a_vocabulary_restricts_the_search_and_a_shortlist_is_exact(gpu):
    tokens = tuple(range(3, 160, 7))
    restricted = Generator(FOLDERS / "llama", "cuda", vocabulary=tokens)
    assert_alike(restricted, on_cpu("llama", tokens), PROMPTS[1:], 3, repetition_penalty=1.3, **BEAMS)
    assert_alike(Generator(FOLDERS / "llama", "cuda", shortlist=True), on_cpu("llama"), PROMPTS[1:], 2)


@pytest.mark.filterwarnings("ignore:line 1 hit the length limit")
def test_translation(gpu):
    ours, theirs = (Translator(FOLDERS / "t5", prefix="a ", device=device) for device in ("cuda", "cpu"))
    settings = {"max_new_tokens": 3, "num_beams": 2}
    assert list(ours.translate(["a"], **settings)) == list(theirs.translate(["a"], **settings))


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_an_export_that_does_not_qualify_runs_as_exported(gpu, name, monkeypatch):
    def refuse(file):
        raise DoesNotQualifyError("it mixes tokens")

    expected = on_cpu(name)
    monkeypatch.setattr("kinference.text.ragged.derive", refuse)
    generator = Generator(FOLDERS / name, "cuda")
    assert generator.model.fallback_reason == "it mixes tokens"
    assert_alike(generator, expected, PROMPTS[:1], max_new_tokens=3, **BEAMS)
    decoder = generator.model.decoder
    (state,) = decoder.begin([[3, 4] if name == "t5" else None])
    logits = decoder.step([Move(state, [0], [[5]])])
    assert state.past and all(isinstance(x, gpu.ndarray) for x in (logits.values, *state.past.values()))


@pytest.mark.parametrize("name", ["llama", "bart"])
def test_a_step_of_beam_search_is_one_transfer_each_way(stand_in, name):
    generator, device = Generator(FOLDERS / name, "cuda"), stand_in.stand_in
    with generator.batch() as batch:
        for prompt in PROMPTS:
            batch.add(generator.request(prompt, num_beams=2, min_new_tokens=8, max_new_tokens=8))
        for _ in range(4):
            batch.step()
        device.clear()
        batch.step()
    assert len(device.uploads) == len(device.synchronizations) == device.graph_launches == 1
    assert device.downloads == [(4, 1 + 8)]


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_steps_stay_right_when_the_tables_and_the_cache_move(gpu, name, monkeypatch):
    monkeypatch.setattr("kinference.text.cache._GENEROUS_BYTES", 0)
    monkeypatch.setattr("kinference.text.cache._LEAST_SLOTS", 1)
    monkeypatch.setattr("kinference.text.positions._FIRST_LENGTH", 8)
    decoders = [TextModel(FOLDERS / name, device).decoder for device in ("cuda", "cpu")]
    states = [decoder.begin([[4, 5, 6] if name == "t5" else None])[0] for decoder in decoders]
    for token in range(14):
        ours, theirs = (each.step([Move(state, [0], [[token]])]) for each, state in zip(decoders, states))
        np.testing.assert_allclose(ours.row(0)[0], theirs.row(0)[0], atol=1e-4)


def test_a_token_outside_the_embedding_is_an_error_in_a_replayed_step_too(gpu):
    decoder = TextModel(FOLDERS / "gpt2", "cuda").decoder
    (state,) = decoder.begin([None])
    for _ in range(3):
        with pytest.raises(ki.ExecutionError, match="out of range"):
            decoder.step([Move(state, [0], [[1000]])])
        decoder.truncate(state, 0)
    assert decoder.step([Move(state, [0], [[5]])]).best(0, [0.0], 1)


def test_running_out_of_memory_leaves_the_generator_usable(stand_in):
    generator, device = Generator(FOLDERS / "gpt2", "cuda"), stand_in.stand_in
    limit, device.memory_limit = device.memory_limit, device.held + (1 << 20)
    with pytest.raises(ki.ExecutionError, match="cuda:0 is out of memory"):
        generator.generate(PROMPTS)
    device.memory_limit = limit
    assert_alike(generator, on_cpu("gpt2"), max_new_tokens=2)


def test_a_second_gpu(stand_in):
    stand_in.stand_in.devices = 2
    generator = Generator(FOLDERS / "t5", "cuda:1")
    assert_alike(generator, on_cpu("t5"), PROMPTS[:1], max_new_tokens=4, repetition_penalty=1.2)


def test_a_profile_has_the_stages_of_the_search_and_of_attention(gpu):
    generator = Generator(FOLDERS / "t5", "cuda")
    table = str(profile(lambda: generator.generate(PROMPTS[:1], max_new_tokens=3, **BEAMS), generator))
    assert all(stage in table for stage in (LOG_SOFTMAX, CHOOSING, "cross-attention"))


def test_a_dropped_generator_frees_its_cache_at_once(stand_in):
    generator = Generator(FOLDERS / "gpt2", "cuda")
    generator.generate(PROMPTS[1:], min_new_tokens=3, max_new_tokens=3)
    assert stand_in.stand_in.captures
    kept = weakref.ref(generator.model.decoder._cache)
    del generator
    assert kept() is None
