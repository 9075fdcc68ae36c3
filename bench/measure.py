"""Let workers take turns on the cases of a suite."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from bench.cases import Batch, Product, Sentences, Work
from bench.engines import OURS, REFERENCE, Arrays, Predict, open_matmul, open_model
from bench.models import model_file
from bench.results import Ceilings, Entry, Result
from bench.worker import Worker
from kinference.cli.accuracy import relative_error
from kinference.cli.matmul import exact_product
from kinference.cli.timing import take_turns

MODEL_TURN_SECONDS, PRODUCT_TURN_SECONDS = 0.25, 0.04


@dataclass(frozen=True)
class Settings:
    engines: Sequence[str]
    threads: int
    precision: str
    rounds: int
    sentences: Path | None
    ceilings: Ceilings

    @property
    def model_engines(self) -> list[str]:
        return [engine for engine in self.engines if engine != "numpy"]

    def target(self, case: Batch | Sentences | Product) -> float | None:
        return case.target if self.precision == "float32" else None

    def worker(self, open_engine: Callable[..., Predict], *arguments: str) -> Worker:
        return Worker(partial(open_engine, *arguments, self.threads, self.precision))


def measure_models(cases: Sequence[Batch | Sentences], settings: Settings) -> Iterator[Result]:
    for model, its_cases in groupby(cases, lambda case: case.model):
        engines = dict.fromkeys([*settings.model_engines, REFERENCE])
        with _running({e: settings.worker(open_model, e, model_file(model)) for e in engines}) as workers:
            for case in its_cases:
                work = case.work(settings.sentences)
                expected = workers[REFERENCE].start_case(work.feeds)
                timed = {engine: workers[engine] for engine in settings.model_engines}
                entries, failures = _contest(timed, work, expected, MODEL_TURN_SECONDS, settings)
                yield Result(work.label, settings.threads, entries, settings.target(case), failures=failures)


def measure_exports(models: Sequence[str], cases: Sequence[Batch], settings: Settings) -> Iterator[Result]:
    """kinference against itself, on several exports of one checkpoint. The slowest export is the subject."""
    with (
        settings.worker(open_model, REFERENCE, model_file(models[0])) as reference,
        _running({model: settings.worker(open_model, OURS, model_file(model)) for model in models}) as workers,
    ):
        for case in cases:
            work = case.work(settings.sentences)
            entries, failures = _contest(
                workers, work, reference.start_case(work.feeds), MODEL_TURN_SECONDS, settings
            )
            medians = {model: entry.timing.median for model, entry in entries.items()}
            slowest = next(iter(failures), None) or max(medians, key=medians.__getitem__)
            yield Result(work.label, settings.threads, entries, case.target, subject=slowest, failures=failures)


def measure_products(cases: Sequence[Product], settings: Settings) -> Iterator[Result]:
    with _running({engine: settings.worker(open_matmul, engine) for engine in settings.engines}) as workers:
        for case in cases:
            work = case.work()
            expected = [{"product": exact_product(**feed)} for feed in work.feeds]
            entries, failures = _contest(workers, work, expected, PRODUCT_TURN_SECONDS, settings)
            yield Result(work.label, settings.threads, entries, settings.target(case), "numpy", failures=failures)


@contextmanager
def _running(workers: dict[str, Worker]) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(worker) for name, worker in workers.items()}


def _contest(
    workers: Mapping[str, Worker], work: Work, expected: list[Arrays], turn_seconds: float, settings: Settings
) -> tuple[dict[str, Entry], dict[str, str]]:
    """The figures of each contender that can do the work, and the complaint of each that cannot."""
    errors, failures = {}, {}
    for name, worker in workers.items():
        try:
            errors[name] = _worst_error(worker.start_case(work.feeds), expected)
        except RuntimeError as error:
            failures[name] = " ".join(str(error).split())
    timings = take_turns({name: partial(workers[name].turn, turn_seconds) for name in errors}, settings.rounds)
    entries = {}
    for name, timing in timings.items():
        precision = "float32" if name != OURS and name in settings.engines else settings.precision
        share, ceiling = settings.ceilings.share(work, timing.median, precision)
        entries[name] = Entry(timing, errors[name], work.flops / timing.median / 1e9, share, ceiling)
    return entries, failures


def _worst_error(actual: list[Arrays], expected: list[Arrays]) -> float:
    # By position, since exports of one checkpoint name their outputs differently.
    pairs: Iterator[tuple[np.ndarray, np.ndarray]] = (
        pair for got, wanted in zip(actual, expected) for pair in zip(got.values(), wanted.values(), strict=True)
    )
    return max(relative_error(*pair) for pair in pairs)
