"""Completions, chat and embeddings through OpenAI's own client, against the library."""

import json
import shutil

import numpy as np
import openai
import pytest
from serve.servers import TEXT, serving

from kinference.text import Embedder, Generator

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # as the client calls /v1/completions

PROMPT = "the cat sat on"
MESSAGES = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "the cat"}]
LLAMA = "org/llama"


@pytest.fixture(scope="module")
def gpt2():
    return Generator(TEXT / "gpt2")


def test_models_are_listed_with_their_tasks(client, models):
    assert [model.id for model in client.models.list()] == list(models)
    assert client.models.retrieve(LLAMA).tasks == ["complete", "chat", "infer"]
    assert client.models.retrieve("t5").tasks == ["complete", "translate"]
    with pytest.raises(openai.NotFoundError, match="'gpt2', 'org/llama', 't5'") as caught:
        client.completions.create(model="gpt-4", prompt=PROMPT)
    assert (caught.value.code, caught.value.param) == ("model_not_found", "model")


def test_completion_is_the_librarys(client, gpt2):
    (wanted,), count = gpt2.generate(PROMPT, max_new_tokens=16), len(gpt2.model.encode(PROMPT))
    answer = client.completions.create(model="gpt2", prompt=PROMPT, user="someone", presence_penalty=0)
    assert [(each.text, each.finish_reason) for each in answer.choices] == [(wanted.text, "length")]
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (count, 16, count + 16)
    echoed = client.completions.create(model="gpt2", prompt=gpt2.model.encode(PROMPT), echo=True, temperature=0)
    assert echoed.choices[0].text == PROMPT + wanted.text


@pytest.mark.parametrize(
    ("given", "settings"),
    [
        ({"temperature": 1.5, "top_p": 0.9, "seed": 3}, {"do_sample": True}),
        ({"num_beams": 3, "length_penalty": 2, "repetition_penalty": 1.5}, {}),
        ({"top_k": 5, "seed": 0}, {"do_sample": True}),
    ],
)
def test_settings_reach_the_search(client, gpt2, given, settings):
    answer = client.completions.create(model="gpt2", prompt=PROMPT, max_tokens=9, extra_body=given)
    assert answer.choices[0].text == gpt2.generate(PROMPT, max_new_tokens=9, **given, **settings)[0].text


def test_a_long_prompt_is_cut_only_on_request(client):
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model="gpt2", prompt=[5] * 70)
    assert caught.value.code == "context_length_exceeded"
    answer = client.completions.create(model="gpt2", prompt=[5] * 70, extra_body={"context_tokens": 10})
    assert answer.usage.prompt_tokens == 10


def test_stop_ends_the_text_before_it(client, gpt2):
    settings = {"temperature": 2, "seed": 1}
    whole = gpt2.generate(PROMPT, max_new_tokens=16, do_sample=True, **settings)[0].text
    stop = whole[8:12]
    (choice,) = client.completions.create(model="gpt2", prompt=PROMPT, stop=stop, **settings).choices
    assert (choice.text, choice.finish_reason) == (whole[: whole.index(stop)], "stop")


def test_several_prompts_and_choices_stream_as_they_answer(client):
    given = {"model": "gpt2", "prompt": [PROMPT, "a dog"], "n": 3, "seed": -5, "temperature": 2}
    answer = client.completions.create(**given)
    texts = [each.text for each in answer.choices]
    assert [each.index for each in answer.choices] == list(range(6)) and len(set(texts)) == 6
    *chunks, last = client.completions.create(**given, stream=True, stream_options={"include_usage": True})
    pieces = [[each.choices[0] for each in chunks if each.choices[0].index == index] for index in range(6)]
    assert ["".join(piece.text for piece in each) for each in pieces] == texts and len(chunks) > 12
    for each, choice in zip(pieces, answer.choices):
        assert [piece.finish_reason for piece in each] == [None] * (len(each) - 1) + [choice.finish_reason]
    assert last.choices == [] and last.usage == answer.usage


def test_chat_is_the_librarys(client):
    (wanted,) = Generator(TEXT / "llama").generate(MESSAGES, max_new_tokens=7, do_sample=False)
    parts = [{"role": "developer", "content": [{"type": "text", "text": "be brief"}]}, MESSAGES[1]]
    answer = client.chat.completions.create(model=LLAMA, messages=parts, max_completion_tokens=7, temperature=0)
    message = answer.choices[0].message
    assert (answer.object, message.role, message.content) == ("chat.completion", "assistant", wanted.text)
    with client.chat.completions.stream(model=LLAMA, messages=MESSAGES, max_tokens=7, temperature=0) as stream:
        assert "".join(event.delta for event in stream if event.type == "content.delta") == wanted.text
    again = client.chat.completions.create(model=LLAMA, messages=[MESSAGES[1], message, MESSAGES[1]], max_tokens=1)
    assert again.usage.completion_tokens == 1


def test_a_stream_is_server_sent_events(server):
    answer = server.call("/v1/completions", {"model": "gpt2", "prompt": PROMPT, "max_tokens": 0, "stream": True})
    first, done, rest = answer.body.decode().split("\n\n")
    assert answer.headers["content-type"] == "text/event-stream" and (done, rest) == ("data: [DONE]", "")
    assert json.loads(first.removeprefix("data: "))["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}])  # the client's default is base64
def test_embeddings_are_the_librarys(client, models, encoding):
    embedder, texts = Embedder(models["bert"]), ["the cat", "", "a dog sat on the mat"]
    tokens = embedder.tokenize(texts)
    for given in (texts, tokens):
        answer = client.embeddings.create(model="bert", input=given, dimensions=embedder.dimension, **encoding)
        np.testing.assert_allclose([each.embedding for each in answer.data], embedder.embed(texts), atol=1e-6)
        assert answer.usage.total_tokens == sum(map(len, tokens))


def test_the_options_for_embedding_replace_the_model_s(models):
    options, text = {"normalize": False, "max_length": 4}, "a b c d e f"
    with serving({"bert": models["bert"]}, loading=options) as running:
        (found,) = running.call("/v1/embeddings", {"input": text, "truncate": True}).json["data"]
    expected = Embedder(models["bert"], **options).embed([text], truncate=True)[0]
    np.testing.assert_allclose(found["embedding"], expected, atol=1e-6)


def test_an_encoder_without_modules_embeds_only_with_a_pooling(models, tmp_path):
    folder = shutil.copytree(models["bert"], tmp_path / "bare", ignore=shutil.ignore_patterns("modules.json"))
    with serving({"bare": folder}) as running:
        assert running.call("/v1/models/bare").json["tasks"] == ["infer"]
    with serving({"bare": folder}, loading={"pooling": "cls"}) as running:
        (found,) = running.call("/v1/embeddings", {"input": "a cat"}).json["data"]
    np.testing.assert_allclose(found["embedding"], Embedder(folder, "cls").embed(["a cat"])[0], atol=1e-6)


def test_a_long_text_is_cut_only_on_request(server, models):
    text = "the cat " * 30
    assert server.call("/v1/embeddings", {"input": ["a", text]}).complaint().startswith("input[1]: has ")
    answer = server.call("/v1/embeddings", {"input": text, "truncate": True}).json
    wanted = Embedder(models["bert"]).embed([text], truncate=True)[0]
    np.testing.assert_allclose(answer["data"][0]["embedding"], wanted, atol=1e-6)
    assert answer["usage"]["prompt_tokens"] == 24


GOOD = {
    "completions": {"model": "gpt2", "prompt": PROMPT},
    "chat/completions": {"model": LLAMA, "messages": MESSAGES},
    "embeddings": {"model": "bert", "input": "a"},
}
MISTAKES = {
    "completions": [
        *({"prompt": value} for value in (None, [], 3, [1.5], [True], ["a", [1]], [160], [-1], "cat " * 70)),
        *({"max_tokens": value} for value in (-1, 49, "3", 2.0, True)),
        *({"stop": value} for value in ("", ["a"] * 17, [3], "a" * 257)),
        *({"model": value} for value in (None, "bert", 3)),
        *({"n": 7}, {"n": 6, "prompt": ["a"] * 11}, {"prompt": ["a"] * 65}, {"temperature": float("nan")}),
        *({"num_beams": 7}, {"num_beams": 2, "temperature": 1}, {"seed": 2**64}, {"stream": "yes"}),
        *({"logprobs": 0}, {"frequency_penalty": 0.5}, {"suffix": "a"}, {"best_of": 2}, {"max_token": 3}),
    ],
    "chat/completions": [
        *({"messages": value} for value in (None, [], "hi", [{"role": "user", "content": "cat " * 70}])),
        *({"model": "gpt2"}, {"tools": [{"type": "function"}]}, {"response_format": {"type": "json_object"}}),
    ],
    "embeddings": [
        *({"input": value} for value in (None, [], [10**6], [2**80], ["a"] * 65, {})),
        *({"dimensions": 3}, {"encoding_format": "int8"}, {"model": "t5"}),
    ],
}


@pytest.mark.parametrize(("path", "mistake"), [(path, each) for path in MISTAKES for each in MISTAKES[path]])
def test_a_mistake_is_refused_by_name(server, path, mistake):
    answer, field = server.call(f"/v1/{path}", GOOD[path] | mistake), next(iter(mistake))
    assert answer.complaint().startswith(f"{field}: ") and answer.json["error"]["param"] == field


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ({"role": "tool", "content": "a"}, ".role"),
        ({"role": "user"}, ".content"),
        ({"role": "user", "content": [{"type": "image_url"}]}, ".content[0].type"),
        ("hello", ""),
    ],
)
def test_a_mistake_in_a_message_is_refused_by_its_place(client, message, field):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(model=LLAMA, messages=[MESSAGES[0], message], stream=True)
    assert caught.value.param == f"messages[1]{field}"
