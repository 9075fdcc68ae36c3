"""The one thread that runs models, and the queues that it serves.

Every model already uses all cores, so a thread for each would only make their OpenMP teams fight. The models take
turns by steps instead, and the event loop is never held up by one.
"""

from __future__ import annotations

import asyncio
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias


class Piece(NamedTuple):
    """More text of a streamed item. With the last, the item's result is there."""

    item: int
    text: str
    last: bool


Event: TypeAlias = Piece | Exception | None  # None: all results are there


class Job:
    """A request's work: items that run independently, each to a result. Its events belong to the event loop."""

    def __init__(self, items: Sequence[Any], streams: bool = False) -> None:
        self.items = items
        self.streams = streams
        self.results: list[Any] = [None] * len(items)
        self.taken = 0
        self.unfinished = len(items)
        self.withdrawn = False
        self.submitted = perf_counter()
        self.started: float | None = None
        self.ended: float | None = None
        self._events: deque[Event] = deque()
        self._arrival: asyncio.Future[None] | None = None

    def deliver(self, event: Event) -> None:
        self._events.append(event)
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def next_piece(self) -> Piece | None:
        """None once all results are there. Raises what the job failed with."""
        if not self._events:
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        event = self._events.popleft()
        if isinstance(event, Exception):
            raise event
        return event


class Lane(ABC):
    """One model's queue. Jobs take turns item by item, so that a large one does not hold up the small ones."""

    def __init__(self) -> None:
        self.seconds = 0.0  # spent in steps
        self.steps = 0
        self.items_stepped = 0
        self.outbox: list[tuple[Job, Event]] = []
        self._waiting: deque[Job] = deque()
        self._lock = threading.Lock()

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def add(self, job: Job) -> None:
        with self._lock:
            self._waiting.append(job)

    def withdraw(self, job: Job) -> None:
        """No more work is started for the job. Any thread may call this."""
        with self._lock:
            job.withdrawn = True
            if job in self._waiting:
                self._waiting.remove(job)

    @abstractmethod
    def step(self) -> int:
        """Do a short stretch of work, and return on how many items. An error goes to the job that caused it."""

    def _take(self) -> tuple[Job, int] | None:
        with self._lock:
            if not self._waiting:
                return None
            job = self._waiting.popleft()
            job.taken += 1
            if job.taken < len(job.items):
                self._waiting.append(job)
            return job, job.taken - 1

    def _finish(self, job: Job, index: int, result: Any) -> None:
        job.results[index] = result
        job.unfinished -= 1
        if not job.unfinished:
            job.ended = perf_counter()
            self.outbox.append((job, None))

    def _fail(self, job: Job, error: Exception) -> None:
        self.withdraw(job)
        job.ended = perf_counter()
        self.outbox.append((job, error))


class Worker:
    """Calls `load`, which returns the lanes, and then steps them. `failed` is called on the loop if it dies.

    Loading happens on this thread too: a second OpenMP team, even an idle one, makes the first sleep between
    operators rather than spin.
    """

    def __init__(self, load: Callable[[], Sequence[Lane]], failed: Callable[[BaseException], None]) -> None:
        self._load, self._failed = load, failed
        self._called: SimpleQueue[Lane | None] = SimpleQueue()  # those that got a job. None only wakes the thread
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="models", daemon=True)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread.start()

    def submit(self, lane: Lane, job: Job) -> None:
        lane.add(job)
        self._called.put(lane)

    def stop(self, seconds: float) -> bool:
        """Whether the thread ended in that time. A step is never cut short from here."""
        self._stopping = True
        self._called.put(None)
        if self._thread.is_alive():
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def _run(self) -> None:
        try:
            self._serve(self._load())
        except BaseException as error:
            self._post(self._failed, error)

    def _serve(self, lanes: Sequence[Lane]) -> None:
        """The lane that has had the least time goes next. An idle one saves up none."""
        clocks, now = dict.fromkeys(lanes, 0.0), 0.0
        busy: list[Lane] = []
        while not self._stopping:
            if not (busy and self._called.empty()):
                if (called := self._called.get()) and called not in busy:
                    busy.append(called)
                continue
            lane = busy[0] if len(busy) == 1 else min(busy, key=clocks.__getitem__)
            if lane.busy:
                now = max(now, clocks[lane])
                clocks[lane] = now + self._step(lane)
            else:
                busy.remove(lane)

    def _step(self, lane: Lane) -> float:
        start = perf_counter()
        items = lane.step()
        seconds = perf_counter() - start
        lane.seconds += seconds
        lane.steps += items > 0
        lane.items_stepped += items
        if lane.outbox:
            events, lane.outbox = lane.outbox, []
            self._post(_deliver, events)
        return seconds

    def _post(self, function: Callable[[Any], None], argument: Any) -> None:
        try:
            self._loop.call_soon_threadsafe(function, argument)
        except RuntimeError:  # the loop has closed
            self._stopping = True


def _deliver(events: list[tuple[Job, Event]]) -> None:
    for job, event in events:
        job.deliver(event)
