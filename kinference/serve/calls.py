"""Calls for tensors, which end when their client leaves and take turns if they loop."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from time import perf_counter
from typing import Any, NamedTuple

from kinference.execution.loop import CHECKPOINT
from kinference.serve.worker import Job, Lane

_TURN_SECONDS = 0.01


class Call(NamedTuple):
    function: Callable[[], Any]
    loops: bool = False  # whether a small feed can make it take any time


class _Withdrawn(BaseException):
    """Not an `Exception`, so that nothing takes it for a node's failure."""


class _Run:
    """A call on the models' thread, all in one turn."""

    def __init__(self, job: Job, index: int) -> None:
        self.job, self.index = job, index
        self.result: Any = None
        self.error: Exception | None = None

    def advance(self) -> bool:
        """Take a turn, and return whether it was the last."""
        self._call()
        return True

    def _call(self) -> None:
        token = CHECKPOINT.set(self._check)
        try:
            self.result = self.job.items[self.index].function()
        except _Withdrawn:
            pass
        except Exception as error:
            self.error = error
        finally:
            CHECKPOINT.reset(token)

    def _check(self) -> None:
        if self.job.withdrawn:
            raise _Withdrawn


class _PausingRun(_Run):
    """A thread keeps the call's stack between turns. It runs only while the models' thread waits for it."""

    def __init__(self, job: Job, index: int) -> None:
        super().__init__(job, index)
        self._thread = threading.Thread(target=self._take_turns, name="looping call", daemon=True)
        self._turn_ends = 0.0
        self._turns: SimpleQueue[None] = SimpleQueue()
        self._over: SimpleQueue[bool] = SimpleQueue()

    def advance(self) -> bool:
        self._turn_ends = perf_counter() + _TURN_SECONDS
        if self._thread.ident is not None:
            self._turns.put(None)
        else:
            try:
                self._thread.start()
            except RuntimeError:
                self.error = MemoryError("no thread can be started")
                return True
        return self._over.get()

    def _take_turns(self) -> None:
        try:
            self._call()
        finally:
            self._over.put(True)

    def _check(self) -> None:
        if perf_counter() > self._turn_ends:
            self._over.put(False)
            self._turns.get()
        if self.job.withdrawn:
            raise _Withdrawn


class CallLane(Lane):
    """Items are `Call`s. A step is one turn, and up to `most` calls are under way."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most
        self._runs: deque[_Run] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._runs or self._waiting)

    def step(self) -> int:
        runs = self._runs
        if len(runs) < self._most and (taken := self._take()):
            job, index = taken
            runs.append((_PausingRun if job.items[index].loops else _Run)(job, index))
        if not runs:
            return 0
        run = runs.popleft()
        job = run.job
        job.started = job.started or perf_counter()
        if not run.advance():
            runs.append(run)
        elif run.error:
            self._fail(job, run.error)
            run.error = None  # Its frames hold the run, in a cycle.
        elif not job.withdrawn:
            self._finish(job, run.index, run.result)
        return 1
