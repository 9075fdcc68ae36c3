"""Taking a profile: timed stand-ins for the steps of every program that one thread runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from kinference.errors import InputError
from kinference.execution.executor import OBSERVER, Program
from kinference.execution.profile import Entry, Event, Profile
from kinference.execution.stages import OTHER, find_stages
from kinference.graph import Node

DISPATCH = "dispatch"
MOST_EVENTS = 200_000


@dataclass(eq=False, slots=True)
class _Account:
    label: tuple[str, str, str, str]  # the first fields of an Entry
    seconds: float = 0.0
    calls: int = 0


class Recorder:
    """Makes one profile. Each moment counts for the innermost timed function that is running."""

    def __init__(self, runs: int) -> None:
        if isinstance(runs, bool) or not isinstance(runs, int | np.integer) or runs < 1:
            raise InputError(f"runs must be a positive integer, not {runs!r}")
        self._runs = int(runs)
        self._accounts: dict[object, _Account] = {}
        self._programs: dict[Program, Callable[..., list[Any]]] = {}
        self._events: list[Any] = []  # account, start, seconds...: tuples would wake the garbage collector
        self._spent = 0.0  # the sum of all accounts, and of the time that went into making stand-ins

    def record(self, work: Callable[[], object]) -> Profile:
        run = self.timed(work, OTHER, "run")
        token = OBSERVER.set(self.observe)
        origin = perf_counter()
        try:
            for _ in range(self._runs):
                run()
        finally:
            OBSERVER.reset(token)
        used = [account for account in self._accounts.values() if account.calls]
        entries = [Entry(*each.label, each.seconds / self._runs, each.calls / self._runs) for each in used]
        places = {account: place for place, account in enumerate(used)}
        kept = zip(self._events[::3], self._events[1::3], self._events[2::3])
        events = [Event(places[account], start - origin, seconds) for account, start, seconds in kept]
        events.sort(key=lambda event: event.start)
        return Profile(entries, events, self._runs, sum(account.calls for account in used) - len(events))

    def timed(self, function: Callable[..., Any], stage: str, name: str = "") -> Callable[..., Any]:
        """A stand-in for work outside the graph."""
        label = (name or stage, "", "", stage)
        return self._timed(function, self._accounts.setdefault(label, _Account(label)))

    def stages(self, program: Program) -> dict[Node, str]:
        return find_stages(program.graph.nodes)

    def observe(self, program: Program, arguments: Sequence[Any]) -> list[Any]:
        run = self._programs.get(program)
        if run is None:
            start = perf_counter()
            run = self._programs[program] = self._stand_in(program)
            self._spent += perf_counter() - start
        return run(arguments)

    def _stand_in(self, program: Program) -> Callable[..., list[Any]]:
        stages = self.stages(program)
        kernels = {node: operator.kernel for node, operator in zip(program.graph.nodes, program.operators)}
        steps = []
        for step in program.steps:
            node = step.node
            name = node.name or next((value.name for value in node.outputs if value.name), "")
            label = (name or f"{node.op} {len(self._accounts)}", node.op, kernels[node], stages.get(node, OTHER))
            account = self._accounts.setdefault(node, _Account(label))
            steps.append(step._replace(run=self._timed(step.run, account)))
        return self.timed(partial(program.run_steps, steps), DISPATCH)

    def _timed(self, function: Callable[..., Any], account: _Account) -> Callable[..., Any]:
        events = self._events

        def timed(*arguments: Any, **keywords: Any) -> Any:
            spent, start = self._spent, perf_counter()
            try:
                return function(*arguments, **keywords)
            finally:
                seconds = perf_counter() - start
                account.seconds += seconds - (self._spent - spent)
                account.calls += 1
                self._spent = spent + seconds
                if len(events) < 3 * MOST_EVENTS:
                    events.extend((account, start, seconds))

        return timed
