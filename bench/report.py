"""Results as a table and as JSON."""

from collections.abc import Sequence
from typing import Any

from bench.contenders import Contender
from bench.results import Entry, Result
from kinference.cli.display import duration, table

_HEADER = ["case", "engine", "threads", "median", "spread", "error", "GFLOP/s", "ceiling", "memory", "ratio"]
_TARGET_HEADER = ["case", "engine", "measure", "threads", "found", "target", ""]


def results_table(results: Sequence[Result]) -> str:
    """The figures, then the targets."""
    rows = [_row(result, name, entry) for result in results for name, entry in result.entries.items()]
    filled = [column for column in zip(_HEADER, *rows) if any(column[1:])]
    lines = [table(zip(*filled), right_from=2)]
    lines += [f"{r.case}: {name} failed: {why[:300]}" for r in results for name, why in r.failures.items()]
    verdicts = [
        [result.case, v.subject, v.measure, str(result.threads), v.found, v.wanted, "met" if v.met else "short"]
        for result in results
        for v in result.verdicts()
    ]
    if verdicts:
        lines += ["", table([_TARGET_HEADER, *verdicts], right_from=3)]
    return "\n".join(lines)


def result_record(result: Result) -> dict[str, Any]:
    entries = {
        str(name): {
            "engine": name.engine,
            "precision": name.precision,
            "median_seconds": entry.timing.median,
            "spread": entry.timing.spread,
            "runs": len(entry.timing.samples),
            "ratio": result.speed(name),
            **{key: value for key, value in vars(entry).items() if key != "timing" and value is not None},
        }
        for name, entry in result.entries.items()
    }
    return {
        "case": result.case,
        "threads": result.threads,
        "entries": entries,
        "targets": [verdict._asdict() for verdict in result.verdicts()],
        "failures": {str(name): why for name, why in result.failures.items()},
    }


def _row(result: Result, name: Contender, entry: Entry) -> list[str]:
    return [
        result.case,
        str(name),
        str(result.threads),
        duration(entry.timing.median),
        f"{entry.timing.spread:.1%}",
        _optional("{:.1e}", entry.error),
        _optional("{:.0f}", entry.gflops),
        _optional(f"{{:.0%}} of {entry.ceiling}", entry.ceiling_share),
        _optional("{:.0f} MB", entry.peak_bytes and entry.peak_bytes / 1e6),
        f"{result.speed(name):.2f}x",
    ]


def _optional(template: str, figure: float | None) -> str:
    return "" if figure is None else template.format(figure)
