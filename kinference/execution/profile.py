"""Where the time of some runs went, and the ways to show it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kinference.errors import InputError

VIEWS = ("stage", "operator", "node")


class Entry(NamedTuple):
    """A node, or a piece of work outside the graph, for which `operator` and `kernel` are empty.

    `seconds` and `calls` are means over the runs. `seconds` leaves out the entries that ran inside this one.
    """

    name: str
    operator: str
    kernel: str
    stage: str
    seconds: float
    calls: float


class Event(NamedTuple):
    """One call of `entries[entry]`, with all that ran inside it, in seconds since the first run began."""

    entry: int
    start: float
    seconds: float


class Profile:
    """All times are in seconds a run, and every listing has the slowest first."""

    def __init__(self, entries: Sequence[Entry], events: Sequence[Event], runs: int, dropped_events: int) -> None:
        self.entries = list(entries)
        self.events = list(events)
        self.runs = runs
        self.dropped_events = dropped_events

    @property
    def seconds(self) -> float:
        """The time of one run, which the stages add up to."""
        return sum(entry.seconds for entry in self.entries)

    @property
    def nodes(self) -> list[Entry]:
        return sorted((entry for entry in self.entries if entry.operator), key=lambda entry: -entry.seconds)

    @property
    def operators(self) -> dict[str, float]:
        return _totals(self.nodes, lambda entry: entry.operator)

    @property
    def stages(self) -> dict[str, float]:
        return _totals(self.entries, lambda entry: entry.stage)

    def table(self, by: str = "stage", most: int | None = None) -> str:
        """The time by "stage", "operator" or "node". Rows after the first `most` are summed in one."""
        if by not in VIEWS:
            raise InputError(f"a profile is shown by {', '.join(map(repr, VIEWS))}, not by {by!r}")
        heading = [by]
        if by == "node":
            heading += ["operator", "kernel", "stage"]
            rows = [([node.name, node.operator, node.kernel, node.stage], node.seconds) for node in self.nodes]
        else:
            totals = self.stages if by == "stage" else self.operators
            rows = [([name], seconds) for name, seconds in totals.items()]
        blanks, total = [""] * (len(heading) - 1), self.seconds
        if most is not None and (rest := rows[most:]):
            rows[most:] = [([f"{len(rest)} more", *blanks], sum(seconds for _, seconds in rest))]
        if by != "stage":
            outside = sum(entry.seconds for entry in self.entries if not entry.operator)
            rows.append((["outside nodes", *blanks], outside))
        rows.append((["total", *blanks], total))

        cells = [[*heading, "ms", "share"]]
        cells += [[*names, f"{seconds * 1e3:.3f}", f"{seconds / (total or 1):.1%}"] for names, seconds in rows]
        widths = [max(map(len, column)) for column in zip(*cells)]
        sides = "<" * len(heading) + ">>"
        return "\n".join(
            "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths)) for row in cells
        )

    def to_json(self) -> str:
        nodes = [node._asdict() for node in self.nodes]
        totals = {"runs": self.runs, "seconds": self.seconds, "stages": self.stages, "operators": self.operators}
        return _dumps({**totals, "nodes": nodes}, indent=1)

    def to_chrome_trace(self) -> str:
        """JSON for Perfetto or chrome://tracing."""
        events = []
        for index, start, seconds in self.events:
            entry = self.entries[index]
            event = {"name": entry.operator or entry.name, "cat": entry.stage, "ph": "X", "pid": 0, "tid": 0}
            details = {"node": entry.name, "kernel": entry.kernel} if entry.operator else {}
            events.append({**event, "ts": round(start * 1e6, 3), "dur": round(seconds * 1e6, 3), "args": details})
        return _dumps({"traceEvents": events, "otherData": {"dropped_events": self.dropped_events}})

    def __str__(self) -> str:
        return self.table()


def _totals(entries: Sequence[Entry], key: Callable[[Entry], str]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for entry in entries:
        totals[key(entry)] = totals.get(key(entry), 0.0) + entry.seconds
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _dumps(content: Any, indent: int | None = None) -> str:
    import json  # here, to keep it out of `import kinference`

    return json.dumps(content, indent=indent)
