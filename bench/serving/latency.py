"""What the service adds to a lone request."""

import re
import socket
import sys
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from time import perf_counter, sleep
from typing import Any

import kinference as ki
from bench.serving.client import (
    BEAMS,
    HOST,
    Settings,
    message,
    our_server,
    tensor_message,
    token_feed,
    translation_message,
)
from bench.text.sheet import Sheet
from bench.zoo import model_folder
from kinference.text import Embedder, Generator, Translator

_TARGET_SECONDS = 1e-3
_NEW_TOKENS = 8
_TURN = 10  # requests that one side takes in a row
_SETTLE_SECONDS = 0.05  # for the other side's threads to stop spinning
_LENGTH = re.compile(rb"content-length: (\d+)")
_WORK = re.compile(rb"(?:tokenize|model);dur=([\d.]+)")

Case = tuple[bytes, Callable[[], Any]]  # a request, and the library's call that does the same


def latency(settings: Settings, sheet: Sheet) -> None:
    """A lone request's round trip, beside the same call in Python."""
    lines, threads = settings.sentences(settings.count), settings.threads
    model = ki.load(model_folder("minilm"), threads=threads)
    embedder = Embedder(model_folder("minilm"), threads=threads)
    generator = Generator(model_folder("distilgpt2"), threads=threads)
    translator = Translator(model_folder("t5-small"), "en", "de", threads=threads)
    feeds = [token_feed(tokens) for tokens in embedder.tokenize(lines)]
    cases: dict[str, list[Case]] = {
        "tensors, minilm": [(tensor_message("minilm", feed), partial(model.predict, feed)) for feed in feeds],
        "embedding, minilm": [
            (message("/v1/embeddings", {"input": x, "encoding_format": "base64"}), partial(embedder.embed, [x]))
            for x in lines
        ],
        f"{_NEW_TOKENS} tokens, distilgpt2": [
            (
                message("/v1/completions", {"model": "distilgpt2", "prompt": x, "max_tokens": _NEW_TOKENS}),
                partial(generator.generate, x, max_new_tokens=_NEW_TOKENS),
            )
            for x in lines
        ],
        "translation, t5-small": [
            (translation_message(x), partial(translator.translate, [x], num_beams=BEAMS)) for x in lines
        ],
    }
    with our_server(["minilm", "distilgpt2", "t5-small"], threads) as server:
        for name, each in cases.items():
            direct, served, outside = zip(*_in_turns(server.port, each * settings.rounds))
            added = median(b - a for a, b in zip(direct, served))
            times = {"time in Python": median(direct), "time served": median(served)}
            sheet.add({"request": name, **times, "ms added": 1e3 * added, "ms outside": 1e3 * median(outside)})
            sheet.judge(name, "added to a lone request", f"{1e3 * added:.2f} ms", "1 ms", added < _TARGET_SECONDS)


def _in_turns(port: int, cases: Sequence[Case]) -> list[tuple[float, float, float]]:
    """For each: the call's time, the round trip's, and the part of that which is neither tokenizing nor model."""
    times = []
    with socket.create_connection((HOST, port)) as connection:
        for start in range(0, len(cases), _TURN):
            turn = [cases[start - 1], *cases[start : start + _TURN]]  # The first only warms up.
            sleep(_SETTLE_SECONDS)
            direct = [_timed(call) for _, call in turn]
            sleep(_SETTLE_SECONDS)
            served = [_round_trip(connection, request) for request, _ in turn]
            times += [(a, *b) for a, b in zip(direct, served)][1:]
    return times


def _timed(call: Callable[[], Any]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def _round_trip(connection: socket.socket, request: bytes) -> tuple[float, float]:
    """On a bare socket, so that the time is the server's and not a client library's."""
    start = perf_counter()
    connection.sendall(request)
    data, size = bytearray(), None
    while size is None or len(data) < size:
        data += connection.recv(1 << 16) or sys.exit("the server closed the connection")
        if size is None and (end := data.find(b"\r\n\r\n")) >= 0:
            size = end + 4 + int(_LENGTH.findall(data, 0, end)[0])
    seconds = perf_counter() - start
    if not data.startswith(b"HTTP/1.1 200"):
        sys.exit(f"the server answered {data.decode(errors='replace')}")
    return seconds, seconds - sum(map(float, _WORK.findall(data, 0, end))) / 1e3
