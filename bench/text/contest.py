"""Let engines take turns on the slices of a piece of work."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from bench.engines import OURS
from bench.first_result import peak_bytes
from bench.text.encoder_engines import EMBEDDER, TAGGER, open_encoder
from bench.text.engines import CTRANSLATE2, OPTIMUM, TRANSLATOR, Engine, Entrant, Generate, Job, open_engine
from bench.worker import Worker
from kinference.cli.timing import take_turns


@dataclass(frozen=True)
class Settings:
    sentences: Path
    references: Path | None
    every: int
    engines: Sequence[str]
    precisions: Sequence[str]
    threads: int
    rounds: int | None
    beams: Sequence[int]
    batch_sizes: Sequence[int]
    peers: Path | None  # an environment with the peers of the parts that embed and tag

    def ours(self, model: str = TRANSLATOR) -> list[Entrant]:
        return [Entrant(OURS, precision, model) for precision in self.precisions]

    def entrants(self, model: str = TRANSLATOR, peers_in: Sequence[str] = ("float32",)) -> list[Entrant]:
        """Ours, and the peers in each of the precisions `peers_in` that they have."""
        peers = [Entrant(CTRANSLATE2, precision, model) for precision in peers_in]
        peers += [Entrant(OPTIMUM, model=model)] if "float32" in peers_in else []
        return [entrant for entrant in [*self.ours(model), *peers] if entrant.engine in self.engines]

    def worker(self, entrant: Entrant) -> Worker:
        if entrant.model in (EMBEDDER, TAGGER):
            return Worker(partial(open_encoder, entrant, self.threads, self.peers))
        return Worker(partial(open_engine, entrant, self.threads))


class Run(NamedTuple):
    """One entrant's time for each slice, and the outputs of all slices."""

    seconds: list[float]
    outputs: list[Any]

    @property
    def total(self) -> float:
        return sum(self.seconds)


def timed(engine: Engine, job: Job) -> tuple[float, list[Any]]:
    start = time.perf_counter()
    outputs = engine(job)
    return time.perf_counter() - start, outputs


def peak_after(engine: Engine, job: Job) -> int:
    engine(job)
    return peak_bytes()


def contest(entrants: Sequence[Entrant], jobs: Sequence[Job], settings: Settings) -> dict[Entrant, Run]:
    """Every entrant does one job before any does the next, since the machine's speed drifts."""
    runs = {entrant: Run([], []) for entrant in entrants}
    with ExitStack() as stack:
        progress = stack.enter_context(tqdm(total=len(runs) * len(jobs), unit=" turns", leave=False, disable=None))
        workers = {entrant: stack.enter_context(settings.worker(entrant)) for entrant in runs}
        for worker in workers.values():
            worker.call(timed, _warm_up(jobs[0]))

        def turn(entrant: Entrant) -> list[float]:
            run = runs[entrant]
            seconds, outputs = workers[entrant].call(timed, jobs[len(run.seconds)])
            run.seconds.append(seconds)
            run.outputs.extend(outputs)
            progress.update()
            return [seconds]

        take_turns({entrant: partial(turn, entrant) for entrant in runs}, len(jobs))
    return runs


def _warm_up(job: Job) -> Job:
    return job._replace(tokens=4) if isinstance(job, Generate) else job._replace(lines=job.lines[:2])
