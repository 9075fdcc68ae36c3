"""uvicorn's HTTP connection, with the limits on slow clients and on headers that it lacks."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_HEADER_BYTES = 64 << 10
_GRACE_SECONDS = 1  # for the endpoint to answer a slow body with 408


class Peer:
    """What a request's `scope["state"]["peer"]` tells of its client. In plain ASGI it takes a timer and a task."""

    def __init__(self, flow: FlowControl) -> None:
        self.sending = True  # whether a request has yet to arrive in full
        self._flow, self._left = flow, False
        self._on_leaving: Callable[[], None] | None = None

    def watch(self, on_leaving: Callable[[], None]) -> None:
        self._on_leaving = on_leaving
        if self._left:
            self.leave()
        else:
            self._flow.resume_reading()  # A large body pauses it, and only reading shows the end.

    def stop_watching(self) -> None:
        self._on_leaving = None

    def leave(self) -> None:
        self._left = True
        if self._on_leaving:
            self._on_leaving()


class Connection(HttpToolsProtocol):
    """A client has `timeout` seconds to send a request, and as long to take what has been written to it.

    The rest of a refused body is read and dropped until then, since closing at once would lose the answer.
    """

    def __init__(self, *arguments: Any, timeout: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._timeout = timeout + _GRACE_SECONDS
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._bytes_without_progress = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._peer = Peer(self.flow)
        self.app_state = {"peer": self._peer}
        self._start_timer("read")

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer("read")
        self._stop_timer("write")
        super().connection_lost(exc)
        self._peer.leave()

    def data_received(self, data: Any) -> None:
        self._peer.sending = True
        self._bytes_without_progress += len(data)
        super().data_received(data)
        if self._peer.sending:
            self._start_timer("read")
        if self._bytes_without_progress > MOST_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")

    def on_headers_complete(self) -> None:
        self._bytes_without_progress = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._bytes_without_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.cycle.response_complete:  # After an early answer, nothing else ends an idle connection.
            self._stop_timer("read")
            self._peer.sending = False
        super().on_message_complete()

    def on_message_begin(self) -> None:
        self._stop_timer("read")
        self._peer.sending = True
        super().on_message_begin()

    def pause_writing(self) -> None:
        self._start_timer("write")
        super().pause_writing()

    def resume_writing(self) -> None:
        self._stop_timer("write")
        super().resume_writing()

    def _start_timer(self, name: str) -> None:
        if name not in self._timers:
            self._timers[name] = self.loop.call_later(self._timeout, self.transport.abort)

    def _stop_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
