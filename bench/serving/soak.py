"""Overload, with clients that leave and requests that are malformed."""

import asyncio
import json
from base64 import b64decode
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from time import monotonic
from typing import Any, NamedTuple

import click
import numpy as np

import kinference as ki
from bench.engines import OURS
from bench.serving.client import (
    BEAMS,
    Answer,
    Client,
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

_SENTENCES = 64
_QUEUE = 8  # places for each of three models,
_CLIENTS = 64  # so most clients find none
_LEAVING, _MALFORMED = 0.15, 0.15  # shares of the requests
_PATIENCE_SECONDS = 120  # after which an answer counts as lost
_BACKOFF_SECONDS = 0.2
_ROUNDING = 1e-4
_MOST_GROWTH = 0.02


class Case(NamedTuple):
    kind: str
    request: bytes
    is_right: Callable[[Answer], bool]


def soak(settings: Settings, sheet: Sheet) -> None:
    """Overload on three models, with every answer checked against the library's for that request alone."""
    cases = list(_good_cases(settings))
    counts: Counter[tuple[str, str]] = Counter()
    with our_server(["minilm", "distilgpt2", "t5-small"], settings.threads, f"--max-queue={_QUEUE}") as server:
        memory, places = asyncio.run(_overload(server.port, cases, settings.seconds, counts))
    for kind in sorted({kind for kind, _ in counts}):
        outcomes = ("right", "refused", "left", "wrong", "lost")
        sheet.add({"requests": kind, **{outcome: counts[kind, outcome] for outcome in outcomes}})
    peaks = [max(quarter) for quarter in np.array_split(memory, 4)]
    for number, peak in enumerate(peaks, 1):
        sheet.add({"requests": f"quarter {number}", "bytes at most": peak})

    def total(outcome: str) -> int:
        return sum(count for (_, each), count in counts.items() if each == outcome)

    for measure, found in {
        "wrong answers": total("wrong"),
        "lost answers": total("lost"),
        "kinds of request never answered": sum(not counts[kind, "right"] for kind in {c.kind for c in cases}),
        "places still taken at the end": places,
        "lines logged": len(server.log),
        "exit status": server.process.returncode,
    }.items():
        sheet.judge(OURS, measure, str(found), "0", found == 0)
    sheet.judge(OURS, "refused under overload", str(total("refused")), "some", total("refused") > 0)
    growth = peaks[3] / max(peaks[:2]) - 1
    measure = f"memory, last quarter over first half of {settings.seconds:g} s"
    sheet.judge(OURS, measure, f"{growth:+.1%}", f"{_MOST_GROWTH:+.1%}", growth <= _MOST_GROWTH)


def _good_cases(settings: Settings) -> Iterator[Case]:
    threads = settings.threads
    model = ki.load(model_folder("minilm"), threads=threads)
    embedder = Embedder(model_folder("minilm"), threads=threads)
    generator = Generator(model_folder("distilgpt2"), threads=threads)
    translator = Translator(model_folder("t5-small"), "en", "de", threads=threads)
    for number, line in enumerate(settings.sentences(_SENTENCES)):
        (translation,) = translator.translations([line], num_beams=BEAMS)
        yield Case("translation", translation_message(line), partial(_is_translation, translation.text))

        request = message("/v1/embeddings", {"input": line, "encoding_format": "base64"})
        yield Case("embedding", request, partial(_is_embedding, embedder.embed([line])))

        feed = token_feed(embedder.tokenize([line])[0])
        (output,) = model.predict(feed).values()
        yield Case("tensors", tensor_message("minilm", feed), partial(_is_tensor, output))

        streams, sampling = number % 2 == 1, {"temperature": 0.8, "seed": number} if number % 4 < 2 else {}
        (result,) = generator.generate(line, max_new_tokens=16, do_sample=bool(sampling), **sampling)
        body = {"model": "distilgpt2", "prompt": line, "max_tokens": 16, "stream": streams, **sampling}
        kind, check = ("stream", _is_stream) if streams else ("completion", _is_completion)
        yield Case(kind, message("/v1/completions", body), partial(check, result.text))


def _is_translation(wanted: str, answer: Answer) -> bool:
    return answer.json()["translatedText"] == wanted


def _is_completion(wanted: str, answer: Answer) -> bool:
    return answer.json()["choices"][0]["text"] == wanted


def _is_stream(wanted: str, answer: Answer) -> bool:
    *events, last = [event.removeprefix(b"data: ") for event in answer.body.split(b"\n\n")[:-1]]
    return last == b"[DONE]" and "".join(json.loads(event)["choices"][0]["text"] for event in events) == wanted


def _is_embedding(wanted: np.ndarray, answer: Answer) -> bool:
    return _is_close(wanted, b64decode(answer.json()["data"][0]["embedding"]))


def _is_tensor(wanted: np.ndarray, answer: Answer) -> bool:
    return _is_close(wanted, answer.body[int(answer.headers["inference-header-content-length"]) :])


def _is_close(wanted: np.ndarray, data: bytes) -> bool:
    return len(data) == wanted.nbytes and np.allclose(np.frombuffer(data, "<f4"), wanted.ravel(), 0, _ROUNDING)


def _malformed_cases() -> list[Case]:
    def naming(field: str, path: str, body: Any, **headers: str) -> Case:
        return Case("malformed", message(path, body, headers), lambda answer: field.encode() in answer.body)

    german = {"source": "en", "target": "de"}
    beyond_vocabulary = tensor_message("minilm", token_feed([10**9]))
    return [
        naming("body: ", "/translate", b'{"q": "cut sho'),
        naming("body: ", "/v1/completions", b"[" * 10_000),
        naming("body: ", "/v1/embeddings", bytes(range(256))),
        naming("body: ", "/v1/embeddings", b" " * (2 << 20)),
        naming("q: ", "/translate", {"q": "word " * 2000, **german}),
        naming("target: ", "/translate", {"q": "Hello", "source": "en", "target": "tlh"}),
        naming("num_beams: ", "/translate", {"q": "Hello", "num_beams": 10**6, **german}),
        naming("prompt: ", "/v1/completions", {"model": "distilgpt2", "prompt": [10**9]}),
        naming("max_tokens: ", "/v1/completions", {"model": "distilgpt2", "prompt": "a", "max_tokens": -1}),
        naming("model: ", "/v1/completions", {"model": "other", "prompt": "a"}),
        naming("input[1]: ", "/v1/embeddings", {"input": ["a", "word " * 1000]}),
        naming("inputs[0].shape: ", "/v2/models/minilm/infer", {"inputs": [{"name": "a", "datatype": "FP32"}]}),
        Case("malformed", beyond_vocabulary, lambda answer: b"inputs: " in answer.body),
        Case("malformed", b"\x16\x03\x01 not HTTP\r\n\r\n", lambda answer: answer.status == 400),
    ]


async def _overload(
    port: int, cases: list[Case], seconds: float, counts: Counter[tuple[str, str]]
) -> tuple[list[float], int]:
    """The server's memory over time, and the places in its queues that are taken once all clients have gone."""
    end, malformed = monotonic() + seconds, _malformed_cases()

    async def work(random: Random) -> None:
        with Client(port) as client:
            while monotonic() < end:
                chance = random.random()
                case = random.choice(malformed if chance < _MALFORMED else cases)
                outcome = await (_leave(client, case, random) if chance > 1 - _LEAVING else _call(client, case))
                counts[case.kind, outcome] += 1
                if outcome == "refused":
                    await asyncio.sleep(random.uniform(0, 2 * _BACKOFF_SECONDS))

    async def watch() -> list[float]:
        memory = []
        while monotonic() < end:
            memory.append(await _metric(port, "process_resident_memory_bytes"))
            await asyncio.sleep(min(1, seconds / 40))
        return memory

    memory, *_ = await asyncio.gather(watch(), *(work(Random(seed)) for seed in range(_CLIENTS)))
    await asyncio.sleep(1)
    return memory, int(await _metric(port, "kinference_queue_places"))


async def _call(client: Client, case: Case) -> str:
    try:
        answer = await asyncio.wait_for(client.call(case.request), _PATIENCE_SECONDS)
    except (OSError, EOFError, ValueError) as error:
        click.echo(f"lost: {case.kind}: {error!r}", err=True)
        client.close()
        return "lost"
    if answer.status in (429, 503):
        return "refused"
    expected = range(400, 500) if case.kind == "malformed" else [200]
    if answer.status in expected and case.is_right(answer):
        return "right"
    click.echo(f"wrong: {case.kind}: {answer.status} {answer.body[:300]!r}", err=True)
    return "wrong"


async def _leave(client: Client, case: Case, random: Random) -> str:
    """In the middle of the request, or while it waits or runs."""
    await client.send(
        case.request[: random.randrange(len(case.request))] if random.random() < 0.3 else case.request
    )
    await asyncio.sleep(random.uniform(0, 0.5))
    client.close()
    return "left"


async def _metric(port: int, name: str) -> float:
    with Client(port) as client:
        lines = (await client.succeed(message("/metrics"))).body.decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))
