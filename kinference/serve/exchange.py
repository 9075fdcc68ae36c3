"""One request from its headers to its answer: the body, a place in the queue, the job, and leaving early."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeVar

from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from kinference.serve.access import Access
from kinference.serve.catalog import Catalog, Served, Task
from kinference.serve.connection import Peer
from kinference.serve.fields import Fields, parsed
from kinference.serve.metrics import Metrics
from kinference.serve.options import TEXTS_A_PLACE, Limits
from kinference.serve.refusal import Refusal, refusal_for
from kinference.serve.worker import Job, Lane, Piece, Worker

T = TypeVar("T")

JSON = "application/json"
CLIENT_LEFT = 499  # nginx's status for it. It appears only in the metrics
_LIGHT_BYTES = 16 << 10  # Up to here, a change of threads would cost more than it spares the event loop.
_STRETCH_SECONDS = 0.01
_FAREWELL_SECONDS = 1
_RETRY = {"retry-after": "1"}
_HEADERS_BY_STATUS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 429: _RETRY, 503: _RETRY}


@dataclass
class Service:
    """What all requests share."""

    limits: Limits
    access: Access
    catalog: Catalog
    worker: Worker
    metrics: Metrics
    helper: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "large requests"))
    held_bytes: int = 0
    draining: bool = False

    def check_ready(self) -> None:
        if self.draining or not self.catalog.models:
            raise Refusal(
                f"the server is {'shutting down' if self.draining else 'loading its models'}", status=503
            )


class Endpoint:
    """An ASGI application around a handler. A probe needs no key and no model, and `key_in_body` leaves the key to
    the handler.
    """

    def __init__(
        self,
        service: Service,
        name: str,
        handler: Callable[[Exchange], Awaitable[None]],
        probe: bool = False,
        key_in_body: bool = False,
    ) -> None:
        self._service, self._name, self._handler = service, name, handler
        self._probe, self._key_in_body = probe, key_in_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        exchange = Exchange(service, scope, receive, send)
        try:
            service.access.check_sender(exchange.headers)
            if not self._probe:
                if not self._key_in_body:
                    service.access.check_key(exchange.headers)
                service.check_ready()
            await self._handler(exchange)
        except asyncio.CancelledError:
            if exchange.status != CLIENT_LEFT:
                with suppress(TimeoutError, asyncio.CancelledError):
                    async with asyncio.timeout(_FAREWELL_SECONDS):
                        await exchange.refuse(Refusal("the server shut down before it had an answer", status=503))
        except Exception as error:
            await exchange.refuse(refusal_for(error))
            error.__traceback__ = None  # Its frames hold the request, in a cycle.
        finally:
            exchange.close(self._name)


class Exchange:
    """Once the body is read, the handler is cancelled if the client leaves."""

    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self.service, self.limits = service, service.limits
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.path_parameters: dict[str, str] = scope.get("path_params", {})
        self.status = 0
        self.tokens: dict[str, int] = {}
        self._path, self._receive, self._send = scope["path"], receive, send
        self._start = perf_counter()
        self._stages: dict[str, float] = {}
        self._bytes = self._places = 0
        self._streaming = False
        self._served: Served | None = None
        self._lane: Lane | None = None
        self._job: Job | None = None
        self._peer: Peer = scope["state"]["peer"]
        self._handler: asyncio.Task[Any] | None = None  # while the client is watched

    async def body(self, most: int) -> bytes:
        _check_size(int(self.headers.get("content-length", 0)), most)
        chunks, more = [], True
        try:
            async with asyncio.timeout(self.limits.client_timeout) if self._peer.sending else nullcontext():
                while more:
                    message = await self._receive()
                    if message["type"] == "http.disconnect":
                        self.status = CLIENT_LEFT
                        raise asyncio.CancelledError
                    chunks.append(message.get("body", b""))
                    more = message.get("more_body", False)
                    self._hold(len(chunks[-1]))
                    _check_size(self._bytes, most)
        except TimeoutError:
            raise Refusal(f"did not arrive in {self.limits.client_timeout:g} seconds", "body", 408) from None
        self._handler = asyncio.current_task()
        self._peer.watch(self._abandon)
        body, encoding = b"".join(chunks), self.headers.get("content-encoding", "identity").lower()
        if encoding != "identity":
            body = await self.compute(lambda: _inflated(body, encoding, most + 1), most)
            _check_size(len(body), most)
            self._hold(max(0, len(body) - self._bytes))
        return body

    async def text_fields(self) -> Fields:
        return Fields(parsed(await self.body(self.limits.max_text_body)))

    def _hold(self, size: int) -> None:
        self._bytes += size
        self.service.held_bytes += size
        if self._bytes > _LIGHT_BYTES and self.service.held_bytes > self.limits.max_held_bytes:
            raise Refusal("the server holds too many large requests; try again", status=503)

    def _abandon(self) -> None:
        assert self._handler is not None
        self.status = CLIENT_LEFT
        self._handler.cancel()

    def enter(self, served: Served, task: Task) -> None:
        """Take a place in the model's queue, before any work is spent on the request."""
        self._served, self._lane = served, served.lanes[task]
        if served.places >= self.limits.max_queue:
            raise Refusal(
                f"the queue of {served.name!r} is full; try again", status=429, code="rate_limit_exceeded"
            )
        self._occupy(1)

    def _occupy(self, places: int) -> None:
        assert self._served is not None
        self._served.places += places - self._places
        self._places = places

    async def compute(self, function: Callable[[], T], size: int | None = None) -> T:
        """Work in proportion to `size` bytes, by default the body's. Much of it goes off the event loop."""
        if (self._bytes if size is None else size) <= _LIGHT_BYTES:
            return function()
        return await asyncio.get_running_loop().run_in_executor(self.service.helper, function)

    async def collect(self, pieces: Iterator[T], size: int) -> list[T]:
        """Like `compute`, in stretches between which other requests get the thread and the client may leave."""
        collected: list[T] = []

        def stretch() -> bool:
            end = perf_counter() + _STRETCH_SECONDS
            for piece in pieces:
                collected.append(piece)
                if perf_counter() > end:
                    return True
            return False

        while await self.compute(stretch, size):
            pass
        return collected

    async def tokenize(self, function: Callable[[], T], texts: int = 1) -> T:
        start = perf_counter()
        result = await self.compute(function, max(self._bytes, texts * _LIGHT_BYTES // TEXTS_A_PLACE))
        self._stages["tokenize"] = perf_counter() - start
        return result

    async def run(self, items: Sequence[Any]) -> list[Any]:
        """The result of each item."""
        job = Job(items)
        if items:
            self._submit(job)
            await job.next_piece()
        return job.results

    async def stream(self, items: Sequence[Any]) -> AsyncIterator[tuple[Piece, Any]]:
        """Each piece, with its item's result if it is the last."""
        job = Job(items, streams=True)
        self._submit(job)
        while piece := await job.next_piece():
            yield piece, job.results[piece.item] if piece.last else None

    def _submit(self, job: Job) -> None:
        assert self._lane is not None
        self._occupy(-(-len(job.items) // TEXTS_A_PLACE))
        self._job = job
        self.service.worker.submit(self._lane, job)

    async def answer(self, document: Any, status: int = 200) -> None:
        await self.send(to_json(document), JSON, status)

    async def send(
        self, body: bytes, content_type: str, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        timing = ", ".join(f"{stage};dur={1000 * spent:.3f}" for stage, spent in self._timed_stages().items())
        described = {"content-type": content_type, "content-length": str(len(body)), **(headers or {})}
        await self._begin(status, {**described, "server-timing": timing} if timing else described)
        await self._end(body)

    async def send_event(self, data: bytes, last: bool = False) -> None:
        """The headers go with the first, so an error before that still gets its status."""
        if not self._streaming:
            self._streaming = True
            headers = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}
            await self._begin(200, headers)
        event = b"data: %b\n\n" % data
        if last:
            await self._end(event)
        else:
            await self._send({"type": "http.response.body", "body": event, "more_body": True})

    async def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def _end(self, body: bytes) -> None:
        await self._send({"type": "http.response.body", "body": body})
        self._stop_watching()
        # uvloop writes when the task yields, which should not wait for the metrics or for freeing the request.
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)

    async def refuse(self, refusal: Refusal) -> None:
        """In the shape that the path's protocol has for errors."""
        self._stop_watching()
        error: Any = refusal.message
        if self._path.startswith("/v1/"):
            kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
            error = {"message": refusal.message, "type": kind, "param": refusal.field, "code": refusal.code}
        body = to_json({"error": error})
        if self._streaming:
            self.status = refusal.status
            await self.send_event(body, last=True)
        elif not self.status:
            await self.send(body, JSON, refusal.status, _HEADERS_BY_STATUS.get(refusal.status))

    def _timed_stages(self) -> dict[str, float]:
        if not (job := self._job) or job.ended is None or job.started is None:
            return self._stages
        return {**self._stages, "queue": job.started - job.submitted, "model": job.ended - job.started}

    def _stop_watching(self) -> None:
        if self._handler:
            self._peer.stop_watching()
            self._handler = None

    def close(self, endpoint: str) -> None:
        self._stop_watching()
        self.service.held_bytes -= self._bytes
        if self._lane and self._job:
            self._lane.withdraw(self._job)
        metrics, model = self.service.metrics, self._served.name if self._served else ""
        metrics.count_request(model, endpoint, self.status)
        if self._served:
            self._occupy(0)
            if self.status == 200:
                metrics.count_time(model, endpoint, perf_counter() - self._start, self._timed_stages())
                metrics.count_tokens(model, self.tokens)


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise Refusal(f"is larger than the limit of {most} bytes", "body", 413)


def _inflated(body: bytes, encoding: str, most: int) -> bytes:
    if encoding not in ("gzip", "deflate"):
        raise Refusal("must be gzip or deflate", "Content-Encoding", 415)
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    try:
        data = stream.decompress(body, most)
    except zlib.error as error:
        raise Refusal(f"is not valid {encoding}: {error}", "body") from None
    if len(data) < most and (not stream.eof or stream.unused_data):
        raise Refusal(f"is not one whole {encoding} stream", "body")
    return data
