"""uvicorn's HTTP connection, with the limits on slow clients and on headers that it lacks."""

from __future__ import annotations

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_HEADER_BYTES = 64 << 10
_GRACE_SECONDS = 1  # for the endpoint to answer a slow body with 408


class Connection(HttpToolsProtocol):
    """A client has `timeout` seconds to send a request, and as long to take what has been written to it.

    The rest of a refused body is read and dropped until then, since closing at once would lose the answer.
    """

    def __init__(self, *arguments: Any, timeout: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._timeout = timeout + _GRACE_SECONDS
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._bytes_without_progress = 0
        self._awaits_more = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer("read")

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer("read")
        self._stop_timer("write")
        super().connection_lost(exc)

    def data_received(self, data: Any) -> None:
        self._awaits_more = True
        self._bytes_without_progress += len(data)
        super().data_received(data)
        if self._awaits_more:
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
            self._awaits_more = False
        super().on_message_complete()

    def on_message_begin(self) -> None:
        self._stop_timer("read")
        self._awaits_more = True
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
