"""Results as a bar chart."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench.results import Result
from kinference.cli.display import counted, duration


def draw_chart(results: Sequence[Result], title: str, path: Path) -> None:
    """A group of bars for each case: speed over the fastest float32 peer's, labelled with the time."""
    names = list(dict.fromkeys(name for result in results for name in result.entries))
    if not names:
        return
    figure = Figure(figsize=(9, 1.6 + 0.22 * len(results) * (len(names) + 1)), layout="constrained")
    axes = figure.subplots()
    height = 1 / (len(names) + 1)
    for slot, name in enumerate(names):
        ran = {row: result for row, result in enumerate(results) if name in result.entries}
        positions = [row + (slot - (len(names) - 1) / 2) * height for row in ran]
        bars = axes.barh(positions, [result.speed(name) for result in ran.values()], height, label=str(name))
        times = [duration(result.entries[name].timing.median) for result in ran.values()]
        axes.bar_label(bars, times, padding=3, fontsize=8)
        for position, result in zip(positions, ran.values()):
            for target in result.targets:
                if target.subject == name and (rival := result.fastest(target.against)):
                    axes.vlines(
                        target.speed * result.speed(rival), position - height / 2, position + height / 2, "k"
                    )
    axes.set_yticks(range(len(results)), [f"{r.case}\n{counted(r.threads, 'thread')}" for r in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.margins(x=0.12)
    axes.set(title=title, xlabel="relative speed (longer is faster; black marks are targets)")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)
