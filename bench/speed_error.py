"""`python -m bench.speed_error`: speed against error for every engine and precision, from the harness's JSON."""

import json
from pathlib import Path
from typing import Any

import click
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from bench.engines import OURS, REFERENCE
from kinference.cli.display import counted

CASES = ("bert 1x128", "gpt2 1x100", "minilm 200")
STYLES = {OURS: ("#c2410c", "o"), REFERENCE: ("#1d4ed8", "s"), "openvino": ("#047857", "^")}
NAMES = {OURS: "kinference", REFERENCE: "onnxruntime", "openvino": "OpenVINO"}
NO_ERROR = 1e-7  # where the reference, whose error is 0, is drawn
_PLACES = [
    (0, 7, "center", "bottom"),
    (0, -8, "center", "top"),
    (7, 0, "left", "center"),
    (-7, 0, "right", "center"),
]


def _draw_case(axes: Axes, result: dict[str, Any]) -> None:
    for engine, (color, marker) in STYLES.items():
        points = sorted(_point(entry) for entry in result["entries"].values() if entry["engine"] == engine)
        if points:
            axes.plot(*zip(*points), color=color, alpha=0.3, linewidth=1.5)
            axes.plot(*zip(*points), color=color, marker=marker, markersize=7, linestyle="", zorder=3)
    axes.axhline(1, color="0.6", linewidth=0.8, linestyle="dotted")
    axes.set(title=result["case"], xscale="log", xlim=(NO_ERROR / 12, 5))
    axes.set_xticks([NO_ERROR, 1e-5, 1e-3, 1e-1], ["0", "1e-5", "1e-3", "0.1"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)


def _point(entry: dict[str, Any]) -> tuple[float, float]:
    return max(entry["error"], NO_ERROR), entry["ratio"]


def _label_points(axes: Axes, result: dict[str, Any]) -> None:
    """Put each label on the side of its point where it covers least."""
    entries = sorted(result["entries"].values(), key=lambda entry: entry["engine"] != OURS)
    centres = axes.transData.transform([_point(entry) for entry in entries])
    taken = [Bbox([centre, centre]).padded(6) for centre in centres]
    for entry in entries:
        text = f"{entry['precision'].replace('bfloat', 'bf')}\n{entry['ratio']:.1f}x"
        style: dict[str, Any] = {"color": STYLES[entry["engine"]][0], "fontsize": 9, "in_layout": False}
        labels = [
            axes.annotate(text, _point(entry), (x, y), textcoords="offset points", ha=ha, va=va, **style)
            for x, y, ha, va in _PLACES
        ]
        best = min(labels, key=lambda label: _covered(label.get_window_extent(), taken, axes.bbox))
        taken.append(best.get_window_extent())
        for label in labels:
            if label is not best:
                label.remove()


def _covered(box: Bbox, taken: list[Bbox], frame: Bbox) -> int:
    """The area of `box` that lies on other boxes or outside the frame."""

    def shared(other: Bbox) -> float:
        both = Bbox.intersection(box, other)
        return both.width * both.height if both else 0

    return round(sum(map(shared, taken)) + shared(box) - shared(frame))


def draw(results: list[dict[str, Any]], caption: str, path: Path) -> None:
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, result in zip(panels, results):
        _draw_case(axes, result)
    fastest = max(entry["ratio"] for result in results for entry in result["entries"].values())
    panels[0].set(ylim=(0, 1.18 * fastest), ylabel="speed over the fastest float32 peer")
    figure.supxlabel(f"relative L2 error against onnxruntime in float32 ({caption})", fontsize=10)
    keys = [Line2D([], [], color=c, marker=m, linestyle="", label=NAMES[e]) for e, (c, m) in STYLES.items()]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False, fontsize=11)
    figure.draw_without_rendering()
    for axes, result in zip(panels, results):
        _label_points(axes, result)
    with matplotlib.rc_context({"svg.hashsalt": "kinference"}):  # the same figures give the same file
        figure.savefig(path, dpi=160, metadata={"Date": None})


@click.command()
@click.argument("picture", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--case", "cases", multiple=True, default=CASES, show_default=True, help="A panel; repeatable.")
@click.option("--threads", type=click.IntRange(min=1), help="Default: the most that were measured.")
@click.option(
    "--results",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=Path(__file__).parent / "results",
    help="Where `python -m bench --precision all` wrote. Default: bench/results.",
)
def main(picture: Path, cases: tuple[str, ...], threads: int | None, folder: Path) -> None:
    """Write PICTURE, an .svg or .png file. A case may be named by its first words."""
    files = [folder / f"{suite}-all.json" for suite in ("bert", "gpt2", "minilm", "others")]
    records = [json.loads(file.read_bytes()) for file in files if file.exists()]
    measured = [result for record in records for result in record["results"]]
    threads = threads or max((result["threads"] for result in measured), default=1)
    results = []
    for case in cases:
        found = [r for r in measured if r["threads"] == threads and f"{r['case']} ".startswith(f"{case} ")]
        if not found:
            raise click.ClickException(
                f"{folder} has no {case!r} on {counted(threads, 'thread')}: run its suite with --precision all"
            )
        results.append(found[0])
    draw(results, f"{records[0]['machine']['cpu']}, {counted(threads, 'thread')}", picture)


if __name__ == "__main__":
    main()
