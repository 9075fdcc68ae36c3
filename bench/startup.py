"""From a new process to its first result: wall time, imports included, and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bench.cases import Batch
from bench.contenders import ONNXRUNTIME, OPENVINO, Contender
from bench.engines import OURS
from bench.measure import Settings
from bench.models import model_file, packed_weight_bytes
from bench.results import Entry, Result
from bench.targets import MEMORY_ALLOWANCE
from kinference.cli.timing import take_turns

CHECKOUT = Path(__file__).resolve().parents[1]


class _Launcher:
    def __init__(self, contender: Contender, model: str, feed: Path, settings: Settings) -> None:
        arguments = [contender.engine, model_file(model), str(settings.threads), contender.precision, str(feed)]
        self.command = [sys.executable, "-m", "bench.first_result", *arguments]
        # One scratch cache gives every engine bytecode, however it was installed.
        self.environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(feed.parent / "bytecode")}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self.peak_bytes = 0

    def launch(self) -> list[float]:
        with tempfile.TemporaryFile("w+") as complaints:
            start = time.perf_counter()
            with subprocess.Popen(
                self.command, cwd=CHECKOUT, env=self.environment, stdout=subprocess.PIPE, stderr=complaints
            ) as process:
                assert process.stdout is not None
                line = process.stdout.readline()
                seconds = time.perf_counter() - start  # before the process spends time on exiting
            if process.returncode:
                complaints.seek(0)
                raise RuntimeError(complaints.read().strip().rpartition("\n")[2] or f"exit {process.returncode}")
        self.peak_bytes = int(line)
        return [seconds]


def measure_startup(cases: Sequence[Batch], settings: Settings) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        feed = Path(scratch, "feed.npz")
        for case in cases:
            work = case.work(settings.sentences)
            np.savez(feed, allow_pickle=False, **work.feeds[0])
            launchers, failures = {}, {}
            for contender in settings.chosen([*settings.ours(), ONNXRUNTIME, OPENVINO]):
                launcher = _Launcher(contender, case.model, feed, settings)
                try:
                    launcher.launch()  # writes the bytecode and brings the files into the page cache
                    launchers[contender] = launcher
                except RuntimeError as error:
                    failures[contender] = str(error)
            timings = take_turns({name: launcher.launch for name, launcher in launchers.items()}, settings.rounds)
            entries = {
                name: Entry(timing, peak_bytes=launchers[name].peak_bytes) for name, timing in timings.items()
            }
            for name, entry in entries.items():
                if name.engine == OURS:
                    entry.allowed_bytes = packed_weight_bytes(case.model, name.precision) + MEMORY_ALLOWANCE
            yield Result(work.label, settings.threads, entries, case.targets, failures)
