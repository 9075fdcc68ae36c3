"""Starting the service, and draining it."""

from __future__ import annotations

import gc
import logging
import socket
import sys
from functools import partial
from types import FrameType
from typing import Any

import uvicorn

from kinference.serve.access import Access, listen
from kinference.serve.app import create_app
from kinference.serve.catalog import Catalog
from kinference.serve.connection import Connection
from kinference.serve.exchange import Service
from kinference.serve.metrics import Metrics
from kinference.serve.options import Limits, Loading, Network
from kinference.serve.refusal import log
from kinference.serve.worker import Lane, Worker

_SWITCH_SECONDS = (
    0.0005  # The models' thread gives up the GIL in every operator, and waits this long to get it back.
)
_IDLE_SECONDS = 75  # longer than clients and proxies keep a connection, so they never write to a closing one
_STOP_SECONDS = 1


class Server(uvicorn.Server):
    """Answers probes while the models load. The first SIGTERM or SIGINT drains it, and a second ends it."""

    def __init__(self, sources: dict[str, str], network: Network, loading: Loading, limits: Limits) -> None:
        self._listener = listen(network)
        address, port = self._listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self._error: BaseException | None = None
        catalog = Catalog()
        worker = Worker(partial(self._load, sources, loading), self._fail)
        self.service = Service(limits, Access(network, address), catalog, worker, Metrics(catalog))
        connection: Any = partial(Connection, timeout=limits.client_timeout)
        drain_timeout: Any = limits.drain_timeout
        config = uvicorn.Config(
            create_app(self.service, network.allowed_origins),
            http=connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,  # A path or query may hold a client's text.
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=drain_timeout,
        )
        super().__init__(config)

    def run_until_stopped(self) -> bool:
        """Whether the models' thread has ended too. Raises what kept a model from loading."""
        interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            with self._listener:
                self.run([self._listener])
        finally:
            sys.setswitchinterval(interval)
            self.service.helper.shutdown(cancel_futures=True)
            stopped = self.service.worker.stop(_STOP_SECONDS)
            gc.unfreeze()
        if self._error:
            raise self._error
        return stopped

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.service.worker.start()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again, so a drained server exits with 0."""
        self.force_exit = self.should_exit
        self.should_exit = self.service.draining = True

    def _load(self, sources: dict[str, str], loading: Loading) -> list[Lane]:
        catalog = self.service.catalog
        lanes = catalog.load(sources, loading, self.service.limits)
        gc.collect()
        gc.freeze()  # A full collection would otherwise walk the models' graphs while requests wait.
        for name, served in catalog.models.items():
            log.info("%s: %s", name, ", ".join(served.lanes))
        log.info("ready at %s", self.url)
        return lanes

    def _fail(self, error: BaseException) -> None:
        self._error = error
        self.should_exit = self.force_exit = self.service.draining = True
