"""CTranslate2 behind FastAPI and uvicorn: `python -m bench.serving.peer VARIANT THREADS`."""

import asyncio
import socket
import sys
import threading
from concurrent.futures import Future
from queue import Empty, SimpleQueue

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from bench.serving.client import BEAMS, HOST
from bench.text.engines import BATCH_A_THREAD, CTRANSLATE2, Entrant, Translate, open_engine

# Its search cannot be joined, so the best that a server can do is to gather the requests that wait into a batch.
VARIANTS = {  # the engine's variant, and the largest batch
    "a request a thread": (BATCH_A_THREAD, 1),
    "gathered": ("", 32),
    "gathered, a batch a thread": (BATCH_A_THREAD, 32),
}


def serve(name: str, threads: int) -> None:
    variant, batch_size = VARIANTS[name]
    engine = open_engine(Entrant(CTRANSLATE2, variant=variant), threads)
    waiting: SimpleQueue[tuple[str, Future[str]]] = SimpleQueue()

    def work() -> None:
        while True:
            batch = [waiting.get()]
            try:
                while len(batch) < batch_size:
                    batch.append(waiting.get_nowait())
            except Empty:
                pass
            for (_, future), text in zip(batch, engine(Translate([line for line, _ in batch], BEAMS, batch_size))):
                future.set_result(text)

    async def translate(request: Request) -> JSONResponse:
        future: Future[str] = Future()
        waiting.put(((await request.json())["q"], future))
        return JSONResponse({"translatedText": await asyncio.wrap_future(future)})

    for _ in range(threads if variant == BATCH_A_THREAD else 1):
        threading.Thread(target=work, daemon=True).start()
    app = FastAPI()
    app.router.add_route("/translate", translate, ["POST"])
    listener = socket.create_server((HOST, 0))
    print(f"ready at http://{HOST}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="error")).run([listener])


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
