"""Requests together: batching, the queue, clients that leave, and faults that stay with their request."""

import json
import logging

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic
from serve.conftest import sentence_folder
from serve.servers import FIXTURES, TEXT, answer_on, serving, wait_until

from kinference.errors import ExecutionError

PROMPTS = ["the cat", "a dog sat on the mat", "good", "on the cat sat a dog and the mat"]
SEARCHES = [{}, {"num_beams": 3}, {"temperature": 2, "seed": 1}]
LONG = {"model": "gpt2", "prompt": "the", "max_tokens": 48, "min_tokens": 48}


def texts(answer):
    return [choice["text"] for choice in answer.json["choices"]]


def vectors(answer):
    return [each["embedding"] for each in answer.json["data"]]


def together(server, name, task, calls):
    """The answers to calls that are all queued before the model's first step, and the number of steps."""
    lane = server.model(name).lanes[task]
    with server.held(name, task):
        steps, connections = lane.steps, [server.start(*call) for call in calls]
        wait_until(lambda: len(lane._waiting) == len(calls))
    return [answer_on(each) for each in connections], lane.steps - steps


def completions(name):
    return [("/v1/completions", {"model": name, "prompt": each, **how}) for each in PROMPTS for how in SEARCHES]


def test_completions_and_translations_share_their_steps_and_keep_their_answers(server):
    translations = [("/translate", {"q": q, "source": "en", "target": to}) for q in PROMPTS for to in ("de", "fr")]
    calls = completions("t5") + translations
    answers, steps = together(server, "t5", "translate", calls)
    assert steps < 24
    for answer, alone in zip(answers, [server.call(*call) for call in calls]):
        assert answer.status == 200
        assert texts(answer) == texts(alone) if "choices" in alone.json else answer.json == alone.json


def test_a_request_joins_and_leaves_while_another_runs(server):
    lane = server.model("gpt2").lanes["complete"]
    with server.held("gpt2", "complete") as gate:
        steps, long = lane.steps, server.start("/v1/completions", LONG)
        gate.release(5)
        wait_until(lambda: lane.steps == steps + 5)
        short = server.start("/v1/completions", {"model": "gpt2", "prompt": "a dog", "max_tokens": 2})
        wait_until(lambda: lane._waiting)
        gate.release(2)
        assert answer_on(short).status == 200
    assert answer_on(long).json["usage"]["completion_tokens"] == lane.steps - steps == 48


def test_a_large_request_does_not_hold_up_a_small_one(server):
    lane = server.model("gpt2").lanes["complete"]
    with server.held("gpt2", "complete") as gate:
        large = server.start("/v1/completions", {"model": "gpt2", "prompt": ["the"] * 64, "max_tokens": 1})
        server.wait_for_places("gpt2", 2)
        small = server.start("/v1/completions", {"model": "gpt2", "prompt": "the", "max_tokens": 1})
        wait_until(lambda: len(lane._waiting) == 2)
        gate.release()
        (text,) = texts(answer_on(small))
    assert texts(answer_on(large)) == [text] * 64


def test_embeddings_share_a_step(server):
    calls = [("/v1/embeddings", {"input": each}) for each in PROMPTS]
    answers, steps = together(server, "bert", "embed", calls)
    assert steps == 1
    np.testing.assert_allclose(list(map(vectors, answers)), [vectors(server.call(*c)) for c in calls], atol=1e-6)


def test_dynamically_quantized_models_answer_as_if_alone(tmp_path, monkeypatch):
    options = {"extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
    (tmp_path / "llama").mkdir()
    for file in (TEXT / "llama").glob("*.json"):
        (tmp_path / "llama" / file.name).write_bytes(file.read_bytes())
    quantize_dynamic(onnx.load(TEXT / "llama" / "model.onnx"), tmp_path / "llama" / "model.onnx", **options)
    quantize_dynamic(onnx.load(FIXTURES / "bert" / "model.onnx"), tmp_path / "bert.onnx", **options)
    folders = {"llama": tmp_path / "llama", "bert": sentence_folder(tmp_path / "bert", tmp_path / "bert.onnx")}
    with serving(folders) as server:
        calls = [("/v1/embeddings", {"input": each}) for each in PROMPTS]
        answers, steps = together(server, "bert", "embed", calls)
        assert steps == len(calls) and list(map(vectors, answers)) == [vectors(server.call(*c)) for c in calls]

        decoder, fed = server.model("llama").generator.model.decoder, []
        predict = decoder._predict
        monkeypatch.setattr(decoder, "_predict", lambda *given: fed.append(given[2].shape) or predict(*given))
        calls = [
            ("/v1/completions", {"prompt": [5 + n] * 50, "max_tokens": 2, "min_tokens": 2}) for n in range(12)
        ]
        together(server, "llama", "complete", calls)
        server.call(*calls[0]), server.call(*calls[0])
        assert sorted(fed) == [(1, 1)] * 14 + [(1, 50)] * 14


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_a_fault_in_a_step_stays_with_its_request(server, monkeypatch, caplog, name):
    calls = completions(name)
    wanted = [texts(server.call(*call)) for call in calls]
    decoder = server.model(name).generator.model.decoder
    step, steps, error = decoder.step, [], ExecutionError("no logits for the secret text")

    def failing(moves):
        steps.append(logits := step(moves))
        if len(steps) > 3 and any(len(move.parents) == 6 for move in moves):
            raise error
        return logits

    monkeypatch.setattr(decoder, "step", failing)
    faulty = ("/v1/completions", {"model": name, "prompt": "the cat", "num_beams": 6, "min_tokens": 16})
    (failed, *answers), _ = together(server, name, "complete", [faulty, *calls])
    assert "no logits" in failed.complaint(500) and list(map(texts, answers)) == wanted
    assert "ExecutionError" in caplog.text and "secret text" not in caplog.text


def test_a_fault_in_a_stream_is_its_last_event(server, monkeypatch):
    lane = server.model("gpt2").lanes["complete"]
    with server.held("gpt2", "complete") as gate:
        steps, connection = lane.steps, server.start("/v1/completions", LONG | {"stream": True})
        gate.release(10)
        wait_until(lambda: lane.steps == steps + 10)
        monkeypatch.setattr(server.model("gpt2").generator.model.decoder, "step", lambda moves: 1 / 0)
    last = answer_on(connection).body.split(b"data: ")[-1]
    assert json.loads(last)["error"]["type"] == "server_error"


def test_a_fault_in_an_embedding_stays_with_its_request(server, monkeypatch):
    embedder = server.model("bert").embedder
    embed = embedder.embed_tokens
    monkeypatch.setattr(
        embedder, "embed_tokens", lambda given, **how: 1 / 0 if [9] in given else embed(given, **how)
    )
    answers, _ = together(server, "bert", "embed", [("/v1/embeddings", {"input": [n]}) for n in (8, 9, 10)])
    assert [answer.status for answer in answers] == [200, 500, 200]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_costing_steps(server, stream):
    lane, before = server.model("gpt2").lanes["complete"], server.metric("kinference_requests_total", status="499")
    with server.held("gpt2", "complete") as gate:
        steps, running = lane.steps, server.start("/v1/completions", LONG | {"stream": stream})
        gate.release(3)
        wait_until(lambda: lane.steps == steps + 3)
        waiting = server.start("/v1/completions", LONG | {"stream": stream})
        server.wait_for_places("gpt2", 2)
        running.close(), waiting.close()
        server.wait_for_places("gpt2", 0)
    wait_until(lambda: not lane.busy)
    assert lane.steps == steps + 3
    assert server.metric("kinference_requests_total", status="499") == before + 2


def test_a_full_queue_answers_429_and_recovers(server):
    call = "/v1/embeddings", {"input": "a"}
    with server.held("bert", "embed"):
        connections = [server.start(*call) for _ in range(24)]
        server.wait_for_places("bert", 24)
        refused = server.call(*call)
        assert "queue of 'bert' is full" in refused.complaint(429) and refused.headers["retry-after"] == "1"
        assert server.metric("kinference_queue_places", model="bert") == 24 and server.call("/ready").status == 200
    assert [answer_on(each).status for each in connections] == [200] * 24
    assert server.call(*call).status == 200
    wait_until(lambda: server.service.held_bytes == server.model("bert").places == 0)


def test_time_is_split_and_no_text_is_recorded(server, caplog):
    def seconds(stage):
        return server.metric("kinference_stage_seconds_sum", model="t5", endpoint="translate", stage=stage)

    caplog.set_level(logging.DEBUG)
    before = {stage: seconds(stage) for stage in ("tokenize", "queue", "model")}
    answer = server.call("/translate?secret", {"q": "secret", "source": "en", "target": "de"})
    timing = dict(each.split(";dur=") for each in answer.headers["server-timing"].split(", "))
    for stage, earlier in before.items():
        assert 0 < 1000 * (seconds(stage) - earlier) == pytest.approx(float(timing[stage]), abs=0.001)
    for path in ("/secret", "/v2/models/secret/infer", "/v1/completions", "/translate"):
        assert 400 <= server.call(path, {"model": "secret", "secret": "secret"}).status < 500
    assert "secret" not in caplog.text + server.call("/metrics").body.decode()
