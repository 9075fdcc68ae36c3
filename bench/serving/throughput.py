"""Many clients against one, and against CTranslate2."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median
from time import perf_counter
from typing import NamedTuple

from bench.engines import OURS
from bench.serving.client import Client, Settings, our_server, started, translation_message
from bench.serving.peer import VARIANTS
from bench.text.engines import CTRANSLATE2, TRANSLATOR
from bench.text.sheet import Sheet

_OVER_ONE_CLIENT, _OVER_PEER = 1.8, 2.0


class Pass(NamedTuple):
    seconds: float
    latency: float
    texts: list[str]


def throughput(settings: Settings, sheet: Sheet) -> None:
    """Clients translate a sentence a request with t5-small, in float32 with 5 beams."""
    lines, many = settings.sentences(settings.count), settings.clients
    with ExitStack() as stack:
        port = stack.enter_context(our_server([TRANSLATOR], settings.threads)).port
        ports = {(OURS, 1): port, (OURS, many): port}
        for name in VARIANTS:
            peer = stack.enter_context(started("bench.serving.peer", name, settings.threads))
            ports[f"{CTRANSLATE2}, {name}", many] = peer.port
        for (_, clients), port in ports.items():
            asyncio.run(_translate(port, lines[:clients], clients))
        rounds = [
            {entrant: asyncio.run(_translate(port, lines, entrant[1])) for entrant, port in ports.items()}
            for _ in range(settings.rounds)
        ]
    best = {entrant: min(each[entrant] for each in rounds) for entrant in ports}
    alone, together, *peers = best.values()
    for (server, clients), found in best.items():
        same = sum(a == b for a, b in zip(found.texts, alone.texts)) / len(lines)
        speeds = {"sentences a second": len(lines) / found.seconds, "time a request": found.latency}
        sheet.add({"server": server, "clients": clients, **speeds, "same": same})
    for rival, seconds, wanted in (
        ("one client", alone.seconds, _OVER_ONE_CLIENT),
        (f"the fastest {CTRANSLATE2}", min(peers).seconds, _OVER_PEER),
    ):
        ratio = seconds / together.seconds
        sheet.judge(OURS, f"{many} clients over {rival}", f"{ratio:.2f}x", f"{wanted:.2f}x", ratio >= wanted)


async def _translate(port: int, lines: Sequence[str], clients: int) -> Pass:
    """Each client sends the next line as soon as it has its last answer."""
    upcoming, texts, latencies = enumerate(lines), [""] * len(lines), []

    async def work() -> None:
        with Client(port) as client:
            for index, line in upcoming:
                sent = perf_counter()
                texts[index] = (await client.succeed(translation_message(line))).json()["translatedText"]
                latencies.append(perf_counter() - sent)

    start = perf_counter()
    await asyncio.gather(*(work() for _ in range(clients)))
    return Pass(perf_counter() - start, median(latencies), texts)
