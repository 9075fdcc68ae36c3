"""What a worker's process does."""

import warnings
from typing import Any

from bench.dropin.libraries import CASES, Answer, Job
from kinference.cli.timing import timed_runs
from kinference.compat import install

_TURN_SECONDS = 0.3


def open_job(name: str, threads: int, precision: str | None) -> Job:
    """Through the drop-in in that precision, or without one on onnxruntime."""
    if precision is not None:
        # Its warning would mean that a library already has onnxruntime, and both sides would run that.
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            install(precision)
    return CASES[name].open(threads)


def answer(job: Job, given: Any) -> Answer:
    return job(given)


def turn(job: Job, given: Any) -> list[float]:
    return timed_runs(lambda: job(given), _TURN_SECONDS)
