"""How texts are stepped."""

from __future__ import annotations

import sys
from time import perf_counter
from typing import TYPE_CHECKING

from kinference.serve.worker import Job, Lane, Piece
from kinference.text.batch import PREFILL_TOKENS

if TYPE_CHECKING:
    from kinference.text import Embedder, Generator
    from kinference.text.request import Request

_EMBEDDED_TOKENS = 1024  # in a step: enough for the products' full speed, and over soon for those who wait


class EmbeddingLane(Lane):
    """Items are lists of tokens, which may be cut. A step takes those that wait, and never waits for more."""

    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self._embedder = embedder

    def step(self) -> int:
        group: list[tuple[Job, int]] = []
        room = _EMBEDDED_TOKENS
        while room > 0 and not (group and self._embedder.mixes_rows) and (taken := self._take()):
            job, index = taken
            job.started = job.started or perf_counter()
            room -= len(job.items[index])
            group.append(taken)
        if group:
            self._embed(group)
        return len(group)

    def _embed(self, group: list[tuple[Job, int]]) -> None:
        try:
            vectors = self._embedder.embed_tokens([job.items[index] for job, index in group], truncate=True)
        except Exception as error:
            jobs = dict.fromkeys(job for job, _ in group)
            if len(jobs) == 1:
                return self._fail(group[0][0], error)
            for suspect in jobs:
                self._embed([each for each in group if each[0] is suspect])
        else:
            for (job, index), vector in zip(group, vectors):
                self._finish(job, index, vector)


class GenerationLane(Lane):
    """Items are `Request`s, which join and leave one running batch."""

    def __init__(self, generator: Generator, batch_size: int) -> None:
        super().__init__()
        # A model that quantizes whole tensors runs as exported, a request at a time. Its answer would still depend
        # on where the other requests made a prompt be cut, so those prompts are fed whole and from their start.
        self._may_cut = generator.model.fallback_reason is None
        prefill_tokens = PREFILL_TOKENS if self._may_cut else sys.maxsize
        self._batch = generator.batch(batch_size, prefill_tokens, isolating=True)
        self._batch_size = batch_size
        self._joined: dict[Request, tuple[Job, int]] = {}
        self._quiet = True  # whether all of those have started, and none is streamed

    @property
    def busy(self) -> bool:
        return bool(self._joined or self._waiting)

    def step(self) -> int:
        joined = self._joined
        while self._waiting and len(joined) < self._batch_size and (taken := self._take()):
            request = taken[0].items[taken[1]]
            self._batch.add(request, reuse=self._may_cut and not self.busy)
            joined[request], self._quiet = taken, False
        for request, (job, _) in joined.items():
            if job.withdrawn:
                request.cancel()
        start, count = perf_counter(), 0
        left = self._batch.step()
        if self._quiet and not left:
            return len(joined)
        for request, (job, index) in list(joined.items()):
            if request in left:
                del joined[request]
            if not job.withdrawn and (request.started or request in left):
                count += 1
                job.started = job.started or start
                try:
                    self._report(request, job, index, request in left)
                except Exception as error:
                    self._fail(job, error)
        self._quiet = all(request.started and not job.streams for request, (job, _) in joined.items())
        return count

    def _report(self, request: Request, job: Job, index: int, over: bool) -> None:
        result = request.result() if over else None
        if job.streams and ((text := request.new_text()) or over):
            self.outbox.append((job, Piece(index, text, over)))
        if over:
            self._finish(job, index, result)
