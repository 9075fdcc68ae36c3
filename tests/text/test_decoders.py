"""Both decoders against the exported graph, run on each whole sequence without a cache."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import threadpoolctl

import kinference as ki
from kinference.cpu.layout import format_for
from kinference.text.decoder import Move
from kinference.text.exported import ExportedDecoder
from kinference.text.model import TextModel
from kinference.text.opening import open_ragged

FIXTURES = Path(__file__).parents[1] / "fixtures"
TOKENS, POSITIONS = 160, 64
TOLERANCE = 2e-5  # of the largest logit
ROUGH = format_for("int8", 512, 32_000)  # what a real head is scored in; a tiny one would stay in floats
EXPORTS = {  # name: (folder, decoder, the cached decoder of a split export)
    "gpt2": ("text/gpt2", "model.onnx", None),
    "gpt2-merged": ("gpt2-merged", "model.onnx", None),
    "gpt2-no-past": ("gpt2-no-past", "model.onnx", None),
    "llama": ("text/llama", "model.onnx", None),
    "t5-merged": ("text/t5", "decoder_model_merged.onnx", None),
    "t5-split": ("text/t5", "decoder_model.onnx", "decoder_with_past_model.onnx"),
    "t5-no-past": ("text/t5", "decoder_model.onnx", None),
    "bart": ("text/bart", "decoder_model_merged.onnx", None),
}


@pytest.fixture(autouse=True, scope="module")
def single_threaded_blas():
    """NumPy's spinning workers would take the cores from the kernels' own."""
    with threadpoolctl.threadpool_limits(1, "blas"):
        yield


def files(name):
    folder, decoder, cached = EXPORTS[name]
    encoder = FIXTURES / folder / "encoder_model.onnx"
    return (
        FIXTURES / folder / decoder,
        cached and FIXTURES / folder / cached,
        encoder if encoder.exists() else None,
    )


def opened(name, kind, precision="float32", **options):
    decoder, cached, encoder = files(name)
    if kind == "exported":
        return ExportedDecoder(ki.CPUEngine(precision), decoder, cached, encoder, **options)
    ragged = open_ragged(ki.CPUEngine(precision), decoder, encoder, **options)
    assert not isinstance(ragged, str), ragged
    return ragged


@cache
def as_written(file):
    return ki.load(file, device="numpy")


def whole(name, source, beams):
    """The logits after each of these equally long sequences."""
    decoder, _, encoder = files(name)
    tokens, model = np.array(beams), as_written(decoder)
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "use_cache_branch": [False]}
    feed["position_ids"] = np.indices(tokens.shape)[1]
    if encoder:
        (states,) = (
            as_written(encoder).predict({"input_ids": [source], "attention_mask": [[1] * len(source)]}).values()
        )
        feed["encoder_hidden_states"] = states.repeat(len(beams), axis=0)
        feed["encoder_attention_mask"] = np.ones((len(beams), len(source)), np.int64)
    for info in model.inputs:
        if info.name.startswith("past"):
            feed[info.name] = np.zeros((len(beams), info.shape[1], 0, info.shape[3]), np.float32)
    return model.predict({info.name: feed[info.name] for info in model.inputs}, ["logits"])["logits"][:, -1]


def assert_near(actual, expected, tolerance=TOLERANCE):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


class Request:
    """A decoder's state, and the tokens that it should stand for."""

    def __init__(self, state, source):
        self.state, self.source, self.beams = state, source, [[]]

    def move(self, rng, count, beams=1):
        parents = rng.integers(len(self.beams), size=beams).tolist()
        tokens = rng.integers(TOKENS, size=(beams, count)).tolist()
        self.beams = [self.beams[parent] + new for parent, new in zip(parents, tokens)]
        return Move(self.state, parents, tokens)


def begin(decoder, name, rng, lengths):
    sources = [rng.integers(TOKENS, size=length).tolist() if files(name)[2] else None for length in lengths]
    return list(map(Request, decoder.begin(sources), sources))


def check_step(decoder, name, requests, moves):
    expected = np.concatenate([whole(name, request.source, request.beams) for request in requests])
    assert_near(decoder.step(moves).values, expected)


@pytest.mark.parametrize("kind", ["ragged", "exported"])
@pytest.mark.parametrize("name", EXPORTS)
def test_requests_join_leave_reorder_and_go_back(name, kind):
    rng, decoder, live = np.random.default_rng(0), opened(name, kind), []
    for _ in range(10):
        if len(live) < 3:
            live += begin(decoder, name, rng, rng.integers(1, 40, size=rng.integers(1, 3)))
        chosen = [live[at] for at in rng.permutation(len(live))[:3]]
        moves = [request.move(rng, rng.choice([1, 1, 1, 2, 5, 13]), rng.integers(1, 5)) for request in chosen]
        check_step(decoder, name, chosen, moves)
        for request in chosen:
            length, luck = len(request.beams[0]), rng.random()
            if luck < 0.1 or length > POSITIONS - 13:
                decoder.release(request.state)
                decoder.release(request.state)
                live.remove(request)
            elif luck < 0.3:
                length = int(rng.integers(length + 1))
                decoder.truncate(request.state, length)
                request.beams = [request.beams[0][:length]]


@pytest.mark.parametrize("name", ["llama", "t5-merged"])
def test_long_sequences_grow_the_tables_and_the_cache(name):
    rng, decoder = np.random.default_rng(1), opened(name, "ragged")
    requests = begin(decoder, name, rng, [3])
    check_step(decoder, name, requests, [requests[0].move(rng, 2)])
    requests += begin(decoder, name, rng, [530])
    for counts in [(70, 1), (1, 520), (1, 1)]:
        check_step(decoder, name, requests, [request.move(rng, n) for request, n in zip(requests, counts)])


@pytest.mark.parametrize("name", ["gpt2", "bart"])
def test_the_last_position_works_and_the_next_is_refused(name):
    rng, decoder = np.random.default_rng(2), opened(name, "ragged")
    full, other = requests = begin(decoder, name, rng, [POSITIONS, POSITIONS])
    check_step(decoder, name, requests, [full.move(rng, POSITIONS), other.move(rng, POSITIONS - 1)])
    with pytest.raises(ki.InputError, match=f"{POSITIONS + 1} tokens"):
        decoder.step([full.move(rng, 1)])
    decoder.release(full.state)
    check_step(decoder, name, [other], [other.move(rng, 1)])


@pytest.mark.parametrize("kind", ["ragged", "exported"])
def test_an_encoder_refuses_an_empty_source(kind):
    with pytest.raises(ki.InputError, match="at least one token"):
        opened("bart", kind).begin([[5], []])


@pytest.mark.parametrize("kind", ["ragged", "exported"])
def test_tokens_may_come_in_arrays(kind):
    decoder = opened("bart", kind)
    (state,) = decoder.begin([np.array([5, 6])])
    logits = decoder.step([Move(state, np.array([0, 0]), np.array([[7], [8]]))])
    assert_near(logits.values, whole("bart", [5, 6], [[7], [8]]))


def test_released_slots_are_used_again():
    rng, decoder = np.random.default_rng(3), opened("t5-merged", "ragged")
    sizes = set()
    for _ in range(20):
        (request,) = begin(decoder, "t5-merged", rng, [40])
        decoder.step([request.move(rng, 20, beams=3)])
        decoder.step([request.move(rng, 1, beams=2)])
        decoder.release(request.state)
        sizes.add((decoder._cache._limit, decoder._source_cache._limit))
    assert len(sizes) == 1


def test_the_slots_of_dropped_beams_are_used_again():
    decoder = opened("llama", "ragged")
    (state,) = decoder.begin([None])
    for _ in range(50):
        decoder.step([Move(state, [0] * 20, [[5]] * 20)])
    assert decoder._cache._limit < 200


@pytest.mark.parametrize("kind", ["ragged", "exported"])
@pytest.mark.parametrize("name", ["llama", "bart"])
def test_a_subset_has_the_logits_of_its_tokens(name, kind):
    rng, tokens = np.random.default_rng(4), np.arange(1, TOKENS, 7)
    decoder = opened(name, kind, tokens=tokens)
    (request,) = begin(decoder, name, rng, [6])
    logits, expected = decoder.step([request.move(rng, 4)]), whole(name, request.source, request.beams)[0, tokens]
    assert_near(logits.values[0], expected)
    assert [token for _, _, token in logits.best(0, [0.0], 5)] == tokens[np.argsort(-expected)[:5]].tolist()
    with pytest.raises(ki.InputError, match=f"below {TOKENS}"):
        opened(name, kind, tokens=np.array([3, TOKENS]))


@pytest.mark.parametrize("name", ["llama", "bart"])
def test_the_shortlist_finds_the_best_tokens_with_their_exact_logits(name, monkeypatch):
    monkeypatch.setattr("kinference.text.vocabulary.format_for", lambda *sizes: ROUGH)
    rng, decoder = np.random.default_rng(5), opened(name, "ragged", shortlist=True)
    (request,) = begin(decoder, name, rng, [6])
    logits, expected = decoder.step([request.move(rng, 4, beams=5)]), whole(name, request.source, request.beams)
    for row, exact in enumerate(expected):
        scores, _, tokens = zip(*logits.best(row, [0.0], 10))
        assert list(tokens) == np.argsort(-exact)[:10].tolist()
        assert_near(scores, exact[list(tokens)])
    assert ROUGH == "float32" or np.abs(logits.values - expected).max() > TOLERANCE * np.abs(expected).max()


def test_int16_stays_near():
    rng, decoder = np.random.default_rng(6), opened("llama", "ragged", "int16")
    (request,) = begin(decoder, "llama", rng, [1])
    for count in (40, 1):
        assert_near(decoder.step([request.move(rng, count)]).values, whole("llama", None, request.beams), 2e-3)


def test_a_dynamically_quantized_export_runs_as_exported(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime import quantization

    shutil.copy(FIXTURES / "text/gpt2/config.json", tmp_path)
    quantization.quantize_dynamic(onnx.load(files("gpt2")[0]), tmp_path / "model.onnx")
    model = TextModel(tmp_path)
    assert "may mix tokens" in model.fallback_reason
    (state,) = model.decoder.begin([None])
    model.decoder.step([Move(state, [0], [[5, 6, 7]])])
    logits = model.decoder.step([Move(state, [0], [[8]])]).values
    assert np.corrcoef(logits, whole("gpt2", None, [[5, 6, 7, 8]]))[0, 1] > 0.99
