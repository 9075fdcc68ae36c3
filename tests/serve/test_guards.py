"""The key, senders, sizes and slow clients."""

import gzip
import threading
from random import Random

import openai
import pytest
from serve.servers import answer_on, serving, wait_until

from kinference.serve.catalog import Catalog

KEY = "open-sesame"
BEARER = {"Authorization": f"Bearer {KEY}"}
TRANSLATE = {"q": "a cat", "source": "en", "target": "de"}
LOOKUP = "/v2/models/lookup/infer"


@pytest.fixture(scope="module")
def guarded(models):
    chosen = {name: models[name] for name in ("t5", "lookup")}
    network = {"api_key": KEY, "allowed_origins": ("https://app.example",)}
    limits = {"max_body": 100_000, "max_text_body": 1000, "max_prompt_tokens": 40, "client_timeout": 0.5}
    with serving(chosen, network, **limits) as running:
        yield running


def test_the_key_guards_all_but_the_probes(guarded):
    calls = [(path, None) for path in ("/metrics", "/v1/models", "/v2", "/v2/models/lookup", "/languages", "/x")]
    calls += [(path, TRANSLATE) for path in (LOOKUP, "/translate", "/v1/completions", "/v1/embeddings")]
    for call in calls:
        for wrong in (None, f"Bearer {KEY}x", f"Bearer {KEY[:-1]}", f"Basic {KEY}", "Bearer é"):
            assert "API key" in guarded.call(*call, Authorization=wrong).complaint(401)
        assert guarded.call(*call, **BEARER).status != 401
    for path in ("/health", "/ready", "/v2/health/live", "/v2/health/ready"):
        assert guarded.call(path).status == 200


def test_each_client_can_give_the_key(guarded):
    assert guarded.call("/translate", TRANSLATE | {"api_key": KEY}).status == 200
    assert guarded.call("/translate", TRANSLATE | {"api_key": "other"}).status == 401
    with guarded.openai(KEY) as client, guarded.triton() as triton:
        assert len(client.models.list().data) == 2 and triton.is_model_ready("lookup", headers=BEARER)
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").models.list()


def test_web_pages_are_kept_out(server, guarded):
    for host in ("localhost:8000", "127.0.0.1", "[::1]:80", "LOCALHOST"):
        assert server.call("/v1/models", Host=host).status == 200
    for host in ("rebound.example", "localhost.example:80", "127.0.0.1.example"):
        assert "--allow-host" in server.call("/v1/models", Host=host).complaint(403)
    assert guarded.call("/v1/models", Host="proxy.example", **BEARER).status == 200
    for origin in ("https://other.example", "null"):
        assert "--allow-origin" in server.call("/translate", TRANSLATE, Origin=origin).complaint(403)
        assert guarded.call("/v1/models", Origin=origin, **BEARER).status == 403
    allowed = guarded.call("/v1/models", Origin="https://app.example", **BEARER)
    assert (allowed.status, allowed.headers["access-control-allow-origin"]) == (200, "https://app.example")


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"a": "\xff"}', b'{"a": "\\ud800"}', b"[" * 5000, b"1" * 5000]
)
def test_a_body_that_is_no_json_object_is_refused(server, body):
    for path in ("/v1/completions", LOOKUP):
        assert server.call(path, body).complaint().startswith("body: ")


def test_any_method_gets_an_error_in_the_paths_own_shape(server):
    connection = server.connect()
    connection.sendall(b"TRACE /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert answer_on(connection).complaint(404).startswith("path: ")


def test_json_that_curl_calls_a_form_may_start_with_space(server):
    body = b'\n {"q": "a cat", "source": "en", "target": "de"}'
    answer = server.call("/translate", body, Content_Type="application/x-www-form-urlencoded")
    assert answer.json == server.call("/translate", TRANSLATE).json


def test_a_proxys_name_can_be_allowed(models):
    with serving({"lookup": models["lookup"]}, {"allowed_hosts": ("Proxy.example",)}) as running:
        assert [running.call("/v2", Host=host).status for host in ("proxy.example:443", "other.example")] == [
            200,
            403,
        ]


def _mutated(value, random):
    if isinstance(value, dict | list) and value and random.random() < 0.85:
        copy = value.copy()
        place = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        copy[place] = _mutated(copy[place], random)
        return copy
    odd = [None, True, 0, 1, -1, 2**63, 10**400, 0.5, 1e-320, float("inf"), "", "\0", "a", "BYTES", "BF16", [], {}]
    return random.choice([*odd, *([each] for each in odd), [value], [value, value], {"a": value}])


def test_no_mutation_of_a_good_request_is_the_servers_fault(server):
    search = {"max_tokens": 2, "n": 2, "seed": 1, "stop": ["a"], "temperature": 1, "top_p": 1, "top_k": 0}
    message = {"role": "user", "content": [{"type": "text", "text": "a"}], "name": "b"}
    tensor = {"name": "ids", "datatype": "INT64", "shape": [1], "data": [1], "parameters": {}}
    features = {"name": "features", "datatype": "BYTES", "shape": [1], "data": ['{"4": 1}']}
    good = {
        "/v1/completions": {"model": "gpt2", "prompt": [[5, 6]], "echo": True, "stream": True, **search},
        "/v1/chat/completions": {"model": "org/llama", "messages": [message], "context_tokens": 9, **search},
        "/v1/embeddings": {"model": "bert", "input": ["a"], "truncate": True, "encoding_format": "base64"},
        "/translate": {**TRANSLATE, "q": ["a"], "alternatives": 1, "num_beams": 2, "max_tokens": 2, "api_key": ""},
        LOOKUP: {
            "id": "a",
            "inputs": [tensor],
            "outputs": [{"name": "rows", "parameters": {"binary_data": True}}],
        },
        "/v2/models/classes/infer": {"inputs": [features]},
    }
    random = Random(0)
    for path, body in good.items():
        assert server.call(path, body).status == 200
        for mutant in (_mutated(body, random) for _ in range(150)):
            answer = server.call(path, mutant)
            assert answer.status in (200, 400, 404) and b"server_error" not in answer.body, mutant


def test_sizes_have_limits(guarded):
    assert "1000 bytes" in guarded.call("/translate", TRANSLATE | {"q": "a" * 1000}).complaint(413)
    assert "100000 bytes" in guarded.call(LOOKUP, b"", Content_Length=10**12, **BEARER).complaint(413)
    assert guarded.call(LOOKUP, gzip.compress(bytes(10**7)), Content_Encoding="gzip", **BEARER).status == 413
    assert guarded.call(LOOKUP, gzip.compress(b"{}")[:-2], Content_Encoding="gzip", **BEARER).status == 400
    assert guarded.call(LOOKUP, b"{}", Content_Encoding="br", **BEARER).status == 415
    long = guarded.call("/v1/completions", {"prompt": [5] * 41}, **BEARER)
    assert long.complaint() == "prompt: has 41 tokens, and the limit is 40"
    endless = guarded.start(LOOKUP, b"", Content_Length=None, Transfer_Encoding="chunked", **BEARER)
    endless.sendall(b"1000\r\n%b\r\n" % bytes(0x1000) * 30)
    assert answer_on(endless).status == 413
    headers = guarded.connect()
    headers.sendall(b"GET /health HTTP/1.1\r\nLong: " + b"a" * 65536)
    assert answer_on(headers).status == 400


def test_large_bodies_together_have_a_limit(guarded):
    body = b'{"inputs": [{"name": "ids", "datatype": "INT64", "shape": [1], "data": [1]}]}'.ljust(100_000)
    with guarded.held("lookup", "infer"):
        connections = [guarded.start(LOOKUP, body, **BEARER) for _ in range(8)]
        guarded.wait_for_places("lookup", 8)
        assert "too many large requests" in guarded.call(LOOKUP, body, **BEARER).complaint(503)
        connections.append(guarded.start(LOOKUP, body.strip(), **BEARER))
        guarded.wait_for_places("lookup", 9)
    assert [answer_on(each).status for each in connections] == [200] * 9


def test_slow_clients_are_dropped_and_delay_no_other(guarded):
    silent, in_headers = guarded.connect(), guarded.connect()
    in_headers.sendall(b"POST /translate HTTP/1.1\r\nHost:")
    in_body = guarded.start("/translate", b"{", Content_Length=100)
    assert guarded.call("/translate", TRANSLATE, **BEARER).status == 200
    assert "did not arrive" in answer_on(in_body).complaint(408)
    for connection in (silent, in_headers):
        with pytest.raises(ConnectionError):
            answer_on(connection)
    assert guarded.service.held_bytes == 0


def test_a_client_that_takes_no_answer_is_dropped(models):
    count = 4_000_000
    given = (
        f'{{"name": "ids", "datatype": "INT8", "shape": [{count}], "parameters": {{"binary_data_size": {count}}}}}'
    )
    header = f'{{"inputs": [{given}], "parameters": {{"binary_data_output": true}}}}'.encode()
    with serving({"lookup": models["lookup"]}, client_timeout=0.5) as running:
        with running.start(
            LOOKUP, header + bytes(count), Inference_Header_Content_Length=len(header)
        ) as connection:
            assert connection.recv(12) == b"HTTP/1.1 200"
            wait_until(lambda: not running.server.server_state.connections)
        assert running.call("/health").status == 200


def test_it_is_live_but_not_ready_while_it_loads(models, monkeypatch):
    load, may_load = Catalog.load, threading.Event()
    monkeypatch.setattr(Catalog, "load", lambda *arguments: may_load.wait(20) and load(*arguments))
    with serving({"lookup": models["lookup"]}, wait=False) as running:
        try:
            assert running.call("/health").status == 200
            for path in ("/ready", "/v1/models"):
                assert "loading" in running.call(path).complaint(503)
        finally:
            may_load.set()
        wait_until(lambda: running.call("/ready").status == 200)
