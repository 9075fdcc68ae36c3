"""Real servers on loopback, and plain ways to call them."""

import http.client
import json
import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import openai
import tritonclient.http
from prometheus_client.parser import text_string_to_metric_families

from kinference.serve.options import Limits, Loading, Network
from kinference.serve.server import Server

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEXT = FIXTURES / "text"


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Answer(NamedTuple):
    status: int
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def complaint(self, status=400):
        assert self.status == status, self.body
        error = self.json["error"]
        return error if isinstance(error, str) else error["message"]


def answer_on(connection):
    with connection:
        response = http.client.HTTPResponse(connection)
        response.begin()
        return Answer(response.status, response.headers, response.read())


class Client:
    def __init__(self, url):
        self.url, self.port = url, int(url.rpartition(":")[2])

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=20)

    def start(self, path, body=None, **headers):
        """A connection with a request sent: a GET if there is no body. A header that is None is left out."""
        data = b"" if body is None else body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Host": "127.0.0.1", "Content_Length": len(data), **headers}
        lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items() if value is not None]
        connection = self.connect()
        head = "\r\n".join([f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", *lines, "", ""])
        connection.sendall(head.encode() + data)
        return connection

    def call(self, path, body=None, **headers):
        return answer_on(self.start(path, body, **headers))

    def openai(self, key="unused"):
        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=direct)

    def triton(self):
        return tritonclient.http.InferenceServerClient(f"127.0.0.1:{self.port}")

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if sample.labels.items() >= labels.items())


class Running(Client):
    def __init__(self, server):
        super().__init__(server.url)
        self.server, self.service = server, server.service

    def model(self, name):
        return self.service.catalog.models[name]

    @contextmanager
    def held(self, name, task):
        """While this lasts, each step of the model's lane takes a release of the semaphore."""
        lane, gate, over = self.model(name).lanes[task], threading.Semaphore(0), threading.Event()
        step = lane.step

        def held_step():
            while not over.is_set() and not gate.acquire(timeout=0.005):
                pass
            return step()

        lane.step = held_step
        try:
            yield gate
        finally:
            del lane.step
            over.set()

    def wait_for_places(self, name, count):
        wait_until(lambda: self.model(name).places == count)


@contextmanager
def serving(models, network=None, loading=None, wait=True, **limits):
    sources = {name: str(source) for name, source in models.items()}
    server = Server(
        sources, Network(port=0, **network or {}), Loading(threads=1, **loading or {}), Limits(**limits)
    )
    thread = threading.Thread(target=server.run_until_stopped)
    thread.start()
    try:
        wait_until(lambda: not thread.is_alive() or (server.service.catalog.models if wait else server.started))
        assert thread.is_alive()
        yield Running(server)
    finally:
        server.should_exit = server.force_exit = True
        thread.join()
