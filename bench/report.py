"""Results as a table and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bench.results import Entry, Result
from kinference.cli.display import duration, table

_HEADER = [
    "case",
    "engine",
    "threads",
    "median",
    "spread",
    "error",
    "GFLOP/s",
    "ceiling",
    "memory",
    "ratio",
    "target",
]


def results_table(results: Sequence[Result]) -> str:
    """`ratio` is the speed over that of the fastest peer."""
    rows = [_row(result, name, entry) for result in results for name, entry in result.entries.items()]
    filled = [column for column in zip(_HEADER, *rows) if any(column[1:])]
    failures = [f"{r.case}: {name} failed: {why[:300]}" for r in results for name, why in r.failures.items()]
    return "\n".join([table(zip(*filled), right_from=2), *failures])


def result_record(result: Result) -> dict[str, Any]:
    entries = {
        name: {
            "median_seconds": entry.timing.median,
            "spread": entry.timing.spread,
            "runs": len(entry.timing.samples),
            "ratio": result.speed(name),
            **{key: value for key, value in vars(entry).items() if key != "timing" and value is not None},
        }
        for name, entry in result.entries.items()
    }
    verdicts = {"target_ratio": result.target_ratio, "met": result.met, "memory_met": result.memory_met}
    return asdict(result) | {"entries": entries} | verdicts


def _row(result: Result, name: str, entry: Entry) -> list[str]:
    memory = _optional("{:.0f} MB", entry.peak_bytes and entry.peak_bytes / 1e6)
    target = ""
    if name == result.subject:
        if result.allowed_bytes is not None:
            memory = f"(at most {result.allowed_bytes / 1e6:.0f}: {_verdict(result.memory_met)}) {memory}"
        if result.met is not None:
            against = f" {result.against} (is {result.target_ratio:.2f}x)" if result.against else ""
            target = f"{result.target:.2f}x{against}: {_verdict(result.met)}"
    return [
        result.case,
        name,
        str(result.threads),
        duration(entry.timing.median),
        f"{entry.timing.spread:.1%}",
        _optional("{:.1e}", entry.error),
        _optional("{:.0f}", entry.gflops),
        _optional(f"{{:.0%}} of {entry.ceiling}", entry.ceiling_share),
        memory,
        _optional("{:.2f}x", result.speed(name)),
        target,
    ]


def _optional(template: str, figure: float | None) -> str:
    return "" if figure is None else template.format(figure)


def _verdict(met: bool | None) -> str:
    return "met" if met else "short"
