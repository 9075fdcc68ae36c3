"""Runs cases in a child process under caps on memory and time, and keeps one case of each kind of fault."""

import argparse
import faulthandler
import itertools
import multiprocessing
import os
import re
import resource
import signal
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    model: bytes
    feed: dict
    step: float = 0.0  # how far a result may move when a value on the edge is quantized the other way

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").write_bytes(self.model)
        np.save(folder / "feed.npy", np.array({"feed": self.feed, "step": self.step}))

    @classmethod
    def load(cls, folder):
        return cls((folder / "model.onnx").read_bytes(), **np.load(folder / "feed.npy", allow_pickle=True).item())


class Fault(Exception):
    """Its first argument names the kind of fault."""


class Overdue(BaseException):
    """No Exception, which the product would report as a node's failure."""


def _interrupt(*_):
    raise Overdue


def _kind(error):
    if isinstance(error, Fault):
        return error.args[0]
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if "kinference/" in frame.filename), frames[-1])
    return f"{type(error).__name__} in {Path(frame.filename).stem}.{frame.name}"


def _child(fuzzer, pipe, options, first):
    def attempt(case):
        pipe.send(case)
        signal.setitimer(signal.ITIMER_REAL, options.case_seconds)
        try:
            verdict = fuzzer.check(case), None
        except (Exception, Overdue) as error:
            verdict = _kind(error), traceback.format_exc()
        signal.setitimer(signal.ITIMER_REAL, 0)
        pipe.send(verdict)

    faulthandler.enable()
    warnings.filterwarnings("error", module="kinference")
    signal.signal(signal.SIGALRM, _interrupt)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if options.gigabytes:
        resource.setrlimit(resource.RLIMIT_AS, (options.gigabytes << 30,) * 2)
    if options.replay:
        attempt(Case.load(options.replay))
    else:
        fuzzer.drive(attempt, options, first)


class Fuzzer:
    """`check(case)` returns a word for the outcome or raises. `generate(seed)` makes a case."""

    def __init__(self, check, generate):
        self.check, self.generate = check, generate

    def drive(self, attempt, options, first):
        for number in itertools.count(first):
            attempt(self.generate([options.seed, number]))


def _verdicts(fuzzer, options):
    """Each case with its outcome and, for a fault, a report. A child that dies or hangs is replaced."""
    context, count = multiprocessing.get_context("fork"), 0
    while True:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_child, args=(fuzzer, theirs, options, count))
        child.start()
        theirs.close()
        try:
            while True:
                case = ours.recv()  # a child that ends here has a fault in the fuzzer, which ends the run
                count += 1
                if not ours.poll(2 * options.case_seconds):
                    yield case, "hang", "the case did not yield to a signal"
                    break
                try:
                    yield case, *ours.recv()
                except EOFError:
                    child.join()
                    yield case, f"crash with status {child.exitcode}", "the stack is on standard error"
                    break
        finally:
            child.kill()
            child.join()


def _options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, help="stop after this many")
    parser.add_argument("--case-seconds", type=float, default=10, help="the cap on one case")
    parser.add_argument("--gigabytes", type=int, default=2, help="the cap on memory; 0 under AddressSanitizer")
    parser.add_argument("--faults", type=Path, help="where reproducers go; by default a new temporary folder")
    parser.add_argument("--replay", type=Path, help="run only the reproducer in this folder")
    options = parser.parse_args()
    options.faults = options.faults or Path(tempfile.mkdtemp(prefix="kinference-fuzz-"))
    return options


def main(fuzzer, description):
    """The exit status: 1 if there was a fault."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    options, outcomes, faults = _options(description), Counter(), Counter()
    end = time.monotonic() + options.seconds
    verdicts = _verdicts(fuzzer, options)
    for number, (case, outcome, report) in enumerate(verdicts, 1):
        (faults if report else outcomes)[outcome] += 1
        # Crashes and hangs cannot be told apart by their cause, so each is kept.
        if report and (faults[outcome] == 1 or outcome.startswith(("crash", "hang"))):
            folder = options.faults / re.sub(r"\W+", "-", f"{options.seed} {number} {outcome}")[:100]
            case.save(folder)
            (folder / "report.txt").write_text(report)
            print(f"{outcome}: {folder}", flush=True)
        if options.replay or number == options.cases or time.monotonic() > end:
            verdicts.close()
    print(f"{outcomes.total() + faults.total()} cases: {dict(outcomes)}\n{faults.total()} faults: {dict(faults)}")
    return int(bool(faults))
