"""Embedding with all-MiniLM-L6-v2, and tagging with bert-base-NER."""

from statistics import median

import click
import numpy as np

from bench.engines import OURS
from bench.text.contest import Run, Settings, contest
from bench.text.corpus import lines_of
from bench.text.encoder_engines import EMBEDDER, FASTEMBED, PIPELINE, SENTENCE_TRANSFORMERS, SORTED, TAGGER
from bench.text.engines import Encode, Entrant
from bench.text.sheet import Sheet, fastest

_PASSES, _LINES_A_SLICE = 3, 96
_SPEEDS, _LEAST_COSINE = {"float32": 1.5, "int16": 2.5}, 0.99999


def embedding(settings: Settings, sheet: Sheet) -> None:
    """All the sentences in one call, against fastembed and sentence-transformers. Needs --peers."""
    lines, reference = _sentences(settings), Entrant(SENTENCE_TRANSFORMERS, model=EMBEDDER)
    peers = [reference, Entrant(FASTEMBED, model=EMBEDDER), Entrant(FASTEMBED, model=EMBEDDER, variant=SORTED)]
    passes = contest([*settings.ours(EMBEDDER), *peers], [Encode(lines)] * (settings.rounds or _PASSES), settings)
    runs = {entrant: Run([median(run.seconds)], run.outputs[:1]) for entrant, run in passes.items()}
    rival = fastest(runs, peers) or reference
    for entrant, run in runs.items():
        cosines = _cosines(run.outputs[0], runs[reference].outputs[0])
        row = {"engine": str(entrant), "sentences": len(lines), "time": run.total}
        row |= {"ratio": runs[rival].total / run.total}
        sheet.add(row | {"cosine mean": float(cosines.mean()), "cosine least": float(cosines.min())})
        if entrant.engine == OURS and entrant.precision in _SPEEDS:
            sheet.judge_speed(runs, entrant, peers, _SPEEDS[entrant.precision])
        if entrant == Entrant(OURS, model=EMBEDDER):
            least = cosines.min()
            sheet.judge(
                entrant, f"cosine with {reference}", f"{least:.7f}", f"{_LEAST_COSINE}", least >= _LEAST_COSINE
            )


def tagging(settings: Settings, sheet: Sheet) -> None:
    """The entities of every Nth sentence, against transformers' pipeline. Needs --peers."""
    lines, reference = sorted(_sentences(settings)[:: settings.every], key=len), Entrant(PIPELINE, model=TAGGER)
    slices = [Encode(lines[start : start + _LINES_A_SLICE]) for start in range(0, len(lines), _LINES_A_SLICE)]
    runs = contest([*settings.ours(TAGGER), reference], slices, settings)
    for entrant, run in runs.items():
        pairs = list(zip(run.outputs, runs[reference].outputs, strict=True))
        same = sum(found.keys() == wanted.keys() for found, wanted in pairs)
        gaps = [abs(found[key] - wanted[key]) for found, wanted in pairs for key in found.keys() & wanted.keys()]
        row = {"engine": str(entrant), "sentences": len(lines), "entities": sum(map(len, run.outputs))}
        row |= {"time": run.total, "ratio": runs[reference].total / run.total}
        sheet.add(row | {"same lines": same / len(lines), "gap in score, most": max(gaps, default=0.0)})
        if entrant == Entrant(OURS, model=TAGGER):
            sheet.judge(entrant, f"lines as from {reference}", str(same), str(len(lines)), same == len(lines))


def _sentences(settings: Settings) -> list[str]:
    if settings.peers is None or not (settings.peers / "bin" / "python").exists():
        raise click.UsageError(
            "this part needs --peers: a virtual environment with fastembed and sentence-transformers"
        )
    return lines_of(settings.sentences)


def _cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a.astype(np.float64), b.astype(np.float64)
    return (a * b).sum(1) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))
