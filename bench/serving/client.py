"""Servers in processes of their own, and an HTTP client that takes little of the cores that they share."""

import asyncio
import json
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.zoo import model_folder

HOST = "127.0.0.1"
BEAMS = 5


@dataclass(frozen=True)
class Settings:
    file: Path
    threads: int
    count: int
    clients: int
    rounds: int
    seconds: float

    def sentences(self, count: int) -> list[str]:
        """From all over the file."""
        lines = [line for line in self.file.read_text("utf-8-sig").split("\n") if line.strip()]
        return lines[:: max(len(lines) // count, 1)][:count]


class Started(NamedTuple):
    port: int
    process: subprocess.Popen[str]
    log: list[str]  # what it wrote after it was ready; complete once it has stopped


@contextmanager
def started(module: str, *arguments: object) -> Iterator[Started]:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        log: list[str] = []
        reader = threading.Thread(target=log.extend, args=[process.stderr])
        try:
            for line in process.stderr:
                if "ready at" in line:
                    break
                if "error" in line.lower():
                    sys.stderr.write(line)
            else:
                sys.exit(f"{module} did not start")
            reader.start()
            yield Started(int(line.rpartition(":")[2]), process, log)
        finally:
            process.terminate()
            if reader.is_alive():
                reader.join()


def our_server(models: list[str], threads: int, *options: str) -> Any:
    named = [f"{name}={model_folder(name)}" for name in models]
    return started("kinference", "serve", *named, "--port=0", f"--threads={threads}", *options)


def message(path: str, body: Any = None, headers: Mapping[str, object] | None = None) -> bytes:
    """A whole request: a GET if there is no body."""
    data = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"Host": HOST, "Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + data


def translation_message(line: str) -> bytes:
    return message("/translate", {"q": line, "source": "en", "target": "de", "num_beams": BEAMS})


def tensor_message(model: str, feed: Mapping[str, np.ndarray]) -> bytes:
    """Of int64 tensors, in binary both ways."""
    inputs = [
        {"name": name, "shape": x.shape, "datatype": "INT64", "parameters": {"binary_data_size": x.nbytes}}
        for name, x in feed.items()
    ]
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([header, *(x.tobytes() for x in feed.values())])
    return message(f"/v2/models/{model}/infer", body, {"Inference-Header-Content-Length": len(header)})


def token_feed(tokens: list[int]) -> dict[str, np.ndarray]:
    ids = np.array([tokens], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Client:
    """One connection, which is kept alive, and opened again after `close`."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._writer: asyncio.StreamWriter | None = None

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def send(self, data: bytes) -> None:
        if self._writer is None:
            self._reader, self._writer = await asyncio.open_connection(HOST, self._port, limit=1 << 20)
        self._writer.write(data)

    async def call(self, data: bytes) -> Answer:
        await self.send(data)
        reader = self._reader
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[:-1]
        headers = dict(line.lower().split(": ", 1) for line in lines)
        if "content-length" in headers:
            body = await reader.readexactly(int(headers["content-length"]))
        else:
            body = b""
            while size := int(await reader.readline(), 16):
                body += (await reader.readexactly(size + 2))[:-2]
            await reader.readline()
        if headers.get("connection") == "close":
            self.close()
        return Answer(int(first.split()[1]), headers, body)

    async def succeed(self, data: bytes) -> Answer:
        answer = await self.call(data)
        if answer.status != 200:
            sys.exit(f"the server answered {answer.status}: {answer.body!r}")
        return answer

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
