"""One suite: `python -m bench.gpu.contest SUITE full|small MODELS RECORDS`. Each case is reported as it ends."""

import json
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.cases import Work
from bench.contenders import Contender
from bench.engines import Arrays
from bench.gpu.engines import CPU, GPU, Generating, open_engine, why_absent
from bench.gpu.models import FULL_SIZES, SMALL_SIZES, write_model
from bench.gpu.suites import H100_SECONDS, SEARCH_SHARE, SUITES, Suite
from bench.report import result_record, results_table
from bench.results import Entry, Result, Verdict
from bench.targets import MODEL_ERRORS
from bench.worker import Worker
from kinference.cli.accuracy import relative_error
from kinference.cli.display import duration
from kinference.cli.matmul import exact_product
from kinference.cli.timing import take_turns
from kinference.cpu.machine import default_threads
from kinference.cuda.runtime import cupy
from kinference.text.profiling import SEARCH_STAGES

ERRORS = {"float32": 1e-4, **{name.precision: error for name, error in MODEL_ERRORS.items()}}
_REFERENCE = Contender(CPU)
_WARM_UP_CALLS = 3  # kernels compile in the first, and a graph is captured in a later one


@dataclass
class GpuResult(Result):
    others: list[Verdict] = field(default_factory=list)  # on the targets that are not speeds over a peer

    def speed(self, name: Contender, rival: Contender | None = None) -> float:
        return super().speed(name, rival or self.fastest([_REFERENCE]))

    def verdicts(self) -> list[Verdict]:
        return list(dict.fromkeys(super().verdicts())) + self.others

    def is_sound(self) -> bool:
        """Whether kinference ran, and within its error bounds."""
        failed = any(name.engine in (CPU, GPU) for name in self.failures)
        return not failed and all(verdict.met for verdict in self.others if verdict.measure == "error")


class Contest:
    """Each contender has a process. A failed one gets another for the next case, as a CUDA error may last."""

    def __init__(self, suite: Suite, models: Path, rounds: int, turn_seconds: float, stack: ExitStack) -> None:
        self._suite, self._models, self._stack = suite, models, stack
        self._rounds, self._turn_seconds = rounds, turn_seconds
        self._targets = list(suite.targets())
        ours, peers = (t.subject for t in self._targets), (peer for t in self._targets for peer in t.against)
        self._names = [name for name in dict.fromkeys([_REFERENCE, *ours, *peers]) if not why_absent(name.engine)]
        self._workers: dict[Contender, Worker] = {}
        self._failures: dict[Contender, str] = {}

    def measure(self, work: Work) -> GpuResult:
        self._failures = {}
        for name in (name for name in self._names if name not in self._workers):
            opening = partial(open_engine, name, self._suite.folder(self._models), self._suite.search)
            self._workers[name] = self._stack.enter_context(Worker(opening))
        with ThreadPoolExecutor(len(self._names)) as pool:  # nothing is timed yet, so they may load side by side
            started = pool.map(lambda name: self._attempt(name, _warmed_up, work), self._names)
            outputs = dict(zip(self._names, started))
        turns = {name: partial(self._attempt, name, Worker.turn, self._turn_seconds) for name in self._names}
        timings = take_turns(turns, self._rounds)
        expected = outputs[_REFERENCE] if self._suite.model else [exact_product(**work.feeds[0])]
        entries = {
            name: Entry(timing, _error(outputs[name], expected), work.flops / timing.median / 1e9 or None)
            for name, timing in timings.items()
            if name not in self._failures
        }
        result = GpuResult(work.label, default_threads().value, entries, self._targets, self._failures)
        for name in (name for name in entries if name.engine == GPU):
            result.others += self._other_verdicts(name, entries[name], work)
        return result

    def _other_verdicts(self, name: Contender, entry: Entry, work: Work) -> Iterable[Verdict]:
        search = self._suite.search
        if not search and entry.error is not None:  # a token may differ by rounding, and all after it then do
            bound = ERRORS[name.precision]
            yield Verdict(str(name), "error", f"{entry.error:.1e}", f"{bound:.1e}", entry.error <= bound)
        if name.precision == "int16" and work.label in H100_SECONDS and "H100" in gpu_name():
            found, most = entry.timing.median, H100_SECONDS[work.label]
            yield Verdict(str(name), "time", duration(found), duration(most), found < most)
        if search and (stages := self._attempt(name, Worker.call, Generating.stages, work.feeds[0])):
            table, seconds = stages
            if search["num_beams"] > 1:
                print(f"\nstages of {work.label}: {name}\n{table}")
            # Of a plain call: under the profiler the model's steps are slower, which would flatter the search.
            share = sum(seconds.get(stage, 0) for stage in SEARCH_STAGES) / entry.timing.median
            yield Verdict(str(name), "search's share", f"{share:.0%}", f"{SEARCH_SHARE:.0%}", share < SEARCH_SHARE)

    def _attempt(self, name: Contender, action: Callable[..., Any], *arguments: object) -> Any:
        """`action(worker, *arguments)`, or None once the contender has failed on this case."""
        if name in self._failures:
            return None
        try:
            return action(self._workers[name], *arguments)
        except Exception as error:
            self._failures[name] = " ".join(str(error).split())
            del self._workers[name]
            return None


def gpu_name() -> str:
    runtime = cupy().cuda.runtime
    return runtime.getDeviceProperties(runtime.getDevice())["name"].decode()


def _warmed_up(worker: Worker, work: Work) -> list[np.ndarray]:
    """The first call's output and the last's, which may come from a replayed graph."""
    calls: list[list[Arrays]] = [worker.start_case(work.feeds) for _ in range(_WARM_UP_CALLS + 1)]
    return [array for (outputs,) in (calls[0], calls[-1]) for array in outputs.values()]


def _error(outputs: list[np.ndarray], expected: list[np.ndarray] | None) -> float | None:
    """The worst relative error or, of tokens, the share that differ."""
    if expected is None:
        return None
    if expected[0].dtype.kind == "f":
        return max(relative_error(output, expected[0]) for output in outputs)
    return max(float(np.mean(x != expected[0])) if x.shape == expected[0].shape else 1.0 for x in outputs)


def run_suite(name: str, small: bool, models: Path, records: Path) -> bool:
    """Whether every case was sound."""
    suite, sizes, sound = SUITES[name].small() if small else SUITES[name], None, True
    if suite.model:
        sizes = SMALL_SIZES if small else FULL_SIZES[suite.model]
        if not (models / suite.model / "config.json").exists():  # the last file to be written
            write_model(suite.model, sizes, models / suite.model)
    for peer in (peer for peers in suite.speeds for peer in peers):
        if reason := why_absent(peer):
            print(f"no {peer}, so no target is judged against it: {reason}")
    with ExitStack() as stack:
        contest = Contest(suite, models, *((1, 0.001) if small else (5, 0.1)), stack)
        for shape in suite.shapes:
            result = contest.measure(suite.work(shape, sizes))
            print(f"\n{results_table([result])}", flush=True)
            with records.open("a") as file:
                print(json.dumps(result_record(result)), file=file)
            sound &= result.is_sound()
    return sound


if __name__ == "__main__":
    sys.exit(not run_suite(sys.argv[1], sys.argv[2] == "small", *map(Path, sys.argv[3:])))
