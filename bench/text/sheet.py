"""A part's figures and verdicts, printed and saved as they come."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from bench.results import Verdict
from bench.text.contest import Run
from bench.text.engines import Entrant
from kinference.cli.display import duration, table

Row = dict[str, Any]

_FORMATS = {
    "time": duration,
    "ratio": "{:.2f}x".format,
    "share": "{:.1%}".format,
    "same": "{:.1%}".format,
    "cosine": "{:.7f}".format,
    "gap": "{:.1e}".format,
    "bytes": lambda size: f"{size / 1e6:.0f} MB",
}  # by the first word of a column's name


class Sheet:
    def __init__(self, stem: Path, about: Mapping[str, Any]) -> None:
        self._stem, self._about = stem, about
        self._rows: list[Row] = []
        self._verdicts: list[Verdict] = []

    def add(self, row: Row) -> None:
        self._rows.append(row)
        click.echo(", ".join(f"{name} {_cell(name, value)}" for name, value in row.items()), err=True)
        self._save()

    def judge(self, subject: object, measure: str, found: str, wanted: str, met: bool) -> None:
        self._verdicts.append(Verdict(str(subject), measure, found, wanted, bool(met)))
        self._save()

    def judge_speed(
        self,
        runs: Mapping[Entrant, Run],
        subject: Entrant,
        rivals: Iterable[Entrant],
        wanted: float,
        case: str = "",
    ) -> None:
        """Against the fastest rival, if both sides took part."""
        if subject in runs and (rival := fastest(runs, rivals)):
            speed = runs[rival].total / runs[subject].total
            self.judge(subject, f"speed over {rival}{case}", f"{speed:.2f}x", f"{wanted:.2f}x", speed >= wanted)

    def text(self) -> str:
        names = list(dict.fromkeys(name for row in self._rows for name in row))
        tables = [table([names, *([_cell(name, row.get(name)) for name in names] for row in self._rows)], 1)]
        if self._verdicts:
            verdicts = [[*verdict[:-1], "met" if verdict.met else "short"] for verdict in self._verdicts]
            tables.append(table([["engine", "measure", "found", "target", ""], *verdicts], right_from=2))
        return "\n\n".join(tables)

    def _save(self) -> None:
        record = {**self._about, "results": self._rows, "targets": [each._asdict() for each in self._verdicts]}
        self._stem.with_suffix(".txt").write_text(self.text() + "\n")
        self._stem.with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n")


def fastest(runs: Mapping[Entrant, Run], among: Iterable[Entrant]) -> Entrant | None:
    return min((entrant for entrant in among if entrant in runs), key=lambda e: runs[e].total, default=None)


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if format := _FORMATS.get(name.split()[0]):
        return format(value)
    return f"{value:.2f}" if isinstance(value, float) else str(value)
