"""Translation with t5-small: against the peers, by vocabulary and by beam size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bench.engines import OURS
from bench.text.contest import Run, Settings, contest
from bench.text.corpus import Corpus
from bench.text.engines import BATCH_A_THREAD, CTRANSLATE2, SHORTLIST, SUBSET, Entrant
from bench.text.sheet import Row, Sheet, fastest

BEAMS, BATCH_SIZE = 5, 32
FLOAT32, INT16, INT8 = (Entrant(OURS, precision) for precision in ("float32", "int16", "int8"))


def single(settings: Settings, sheet: Sheet) -> None:
    """Beam 5, one sentence at a time, against the float32 peers."""
    corpus = Corpus(settings)
    runs = contest(settings.entrants(), corpus.slices(BEAMS, 1), settings)
    _against_float32_peers(runs, corpus, sheet, speed=2.5)


def batches(settings: Settings, sheet: Sheet) -> None:
    """Beam 5 in batches of 32, against the float32 and int8 peers."""
    corpus = Corpus(settings)
    entrants = settings.entrants(peers_in=[name for name in ("float32", "int8") if name in settings.precisions])
    if settings.threads > 1:
        entrants += [replace(each, variant=BATCH_A_THREAD) for each in entrants if each.engine == CTRANSLATE2]
    runs = contest(entrants, corpus.slices(BEAMS, BATCH_SIZE), settings)
    _against_float32_peers(runs, corpus, sheet, speed=2)
    sheet.judge_speed(runs, INT8, _peers(runs, "int8"), 3)
    sheet.judge_speed(runs, INT8, [INT16], 1.4)
    _judge_bleu(runs, INT8, FLOAT32, 0.5, corpus, sheet)


def vocabulary(settings: Settings, sheet: Sheet) -> None:
    """The full vocabulary, the automatic shortlist and a fixed subset, for each of --batch-sizes."""
    corpus = Corpus(settings)
    tokens = corpus.other_tokens()
    for full in settings.ours():
        shortlist, subset = replace(full, variant=SHORTLIST), replace(full, variant=SUBSET, vocabulary=tokens)
        for batch_size in settings.batch_sizes:
            runs = contest([full, shortlist, subset], corpus.slices(BEAMS, batch_size), settings)
            for entrant in runs:
                size = {"tokens": len(tokens)} if entrant == subset else {}
                sheet.add(_row(runs, entrant, full, corpus) | {"batch": batch_size} | size)
            if full == FLOAT32:
                sheet.judge_speed(runs, shortlist, [full], 1.15, f", batch {batch_size}")
                _judge_bleu(runs, shortlist, full, 0.1, corpus, sheet)


def beams(settings: Settings, sheet: Sheet) -> None:
    """Time and BLEU for each of --beams, in batches of 32."""
    corpus = Corpus(settings)
    for count in settings.beams:
        runs = contest(settings.ours(), corpus.slices(count, BATCH_SIZE), settings)
        for entrant in runs:
            sheet.add(_row(runs, entrant, None, corpus) | {"beams": count})


def _peers(runs: Mapping[Entrant, Run], precision: str) -> Sequence[Entrant]:
    return [entrant for entrant in runs if entrant.engine != OURS and entrant.precision == precision]


def _against_float32_peers(runs: Mapping[Entrant, Run], corpus: Corpus, sheet: Sheet, speed: float) -> None:
    peers = _peers(runs, "float32")
    rival = fastest(runs, peers)
    for entrant in runs:
        sheet.add(_row(runs, entrant, rival or next(iter(runs)), corpus))
    sheet.judge_speed(runs, FLOAT32, peers, speed)
    _judge_bleu(runs, FLOAT32, rival, 0.3, corpus, sheet)


def _row(runs: Mapping[Entrant, Run], entrant: Entrant, rival: Entrant | None, corpus: Corpus) -> Row:
    run = runs[entrant]
    row = {
        "engine": str(entrant),
        "sentences": len(run.outputs),
        "time": run.total,
        "BLEU by word": corpus.bleu(run.outputs),
        "BLEU by token": corpus.token_bleu(run.outputs),
    }
    if rival:
        same = sum(ours == theirs for ours, theirs in zip(run.outputs, runs[rival].outputs, strict=True))
        row |= {"ratio": runs[rival].total / run.total, "same lines": same / len(run.outputs)}
    return row


def _judge_bleu(
    runs: Mapping[Entrant, Run], subject: Entrant, rival: Entrant | None, loss: float, corpus: Corpus, sheet: Sheet
) -> None:
    if subject in runs and rival is not None and rival in runs:
        change = corpus.bleu(runs[subject].outputs) - corpus.bleu(runs[rival].outputs)
        sheet.judge(subject, f"BLEU beside {rival}", f"{change:+.2f}", f"within {loss}", abs(change) <= loss)
