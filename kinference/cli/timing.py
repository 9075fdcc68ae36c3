"""How everything is timed, by `kinference bench` and by the benchmark harness."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Name = TypeVar("Name")

_IDLE_WINDOW = 0.025  # longer than the scheduler tick at which other threads' time is counted
_IDLE_PATIENCE = 1.0


@dataclass(frozen=True)
class Timing:
    """The seconds that each run took, round by round."""

    rounds: list[list[float]]

    @property
    def samples(self) -> list[float]:
        return [seconds for turn in self.rounds for seconds in turn]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range as a share of the median."""
        if len(self.samples) < 2:
            return 0.0
        lower, _, upper = statistics.quantiles(self.samples, n=4, method="inclusive")
        return (upper - lower) / self.median

    def speed_over(self, other: Timing) -> float:
        """The median of the rounds' ratios, in which a drift of the machine's speed cancels out."""
        turns = zip(self.rounds, other.rounds, strict=True)
        return statistics.median(statistics.median(theirs) / statistics.median(own) for own, theirs in turns)


def timed_runs(call: Callable[[], object], seconds: float) -> list[float]:
    """Time `call` for about `seconds`. The first run is the warm-up, unless it fills that time by itself."""
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return samples[1:] or samples


def timed_turn(call: Callable[[], object], seconds: float) -> list[float]:
    """Time `call`, and leave the cores free for another thread pool of this process."""
    samples = timed_runs(call, seconds)
    wait_until_idle()
    return samples


def take_turns(turns: Mapping[Name, Callable[[], list[float]]], rounds: int) -> dict[Name, Timing]:
    """Give each contender one turn a round, so that a noisy moment on the machine hits all alike."""
    samples: dict[Name, list[list[float]]] = {name: [] for name in turns}
    order = list(turns)
    wait_until_idle()
    for _ in range(rounds):
        for name in order:
            samples[name].append(turns[name]())
        order = order[1:] + order[:1]
    return {name: Timing(seconds) for name, seconds in samples.items()}


def wait_until_idle() -> None:
    """Return once this process's threads sleep: BLAS and OpenMP workers spin for a while after a call."""
    deadline = time.perf_counter() + _IDLE_PATIENCE
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(_IDLE_WINDOW)
        if time.process_time() - before < 0.1 * _IDLE_WINDOW:
            return
