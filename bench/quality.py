"""`python -m bench.quality --sentences FILE`: what each precision costs in accuracy on real text."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import kinference as ki
from bench import news, scores
from bench.contenders import FLOAT32, FLOAT32_PEERS, Contender, model_contenders, on_quantized
from bench.engines import OURS, REFERENCE, Arrays, Predict, open_model
from bench.models import declared_inputs, model_file
from bench.targets import MODEL_ERRORS, QUANTIZED_ERROR_RATIO
from kinference.cli.display import table
from kinference.cli.feeds import complete_feed, token_feed
from kinference.cpu.machine import default_threads

PASSAGES = 64
_TURN = 8  # the inputs that an engine runs in a row: its threads spin on into the next one's turn


class Study(NamedTuple):
    sentences: int
    passage_tokens: tuple[int, int] | None = None  # the shortest and the longest
    score: scores.Score | None = None
    quantized: tuple[str, ...] = ()
    bounded: bool = True  # whether the error targets apply


STUDIES = {
    "minilm": Study(256, score=scores.EMBEDDINGS, quantized=("minilm-int8",)),
    "bert": Study(64, (32, 512), quantized=("bert-int8", "bert-contrib-int8")),
    "gpt2": Study(64, (50, 256), scores.NEXT_TOKENS),
    "bert-ner": Study(256, score=scores.TAGS, bounded=False),
    "smollm2": Study(64, score=scores.NEXT_TOKENS, bounded=False),
}


def _open_engines(model: str, threads: int) -> dict[Contender, Predict]:
    contenders = [c for c in model_contenders(model, ki.PRECISIONS) if c not in FLOAT32_PEERS and not c.export]
    contenders += [on_quantized(e, export) for export in STUDIES[model].quantized for e in (OURS, REFERENCE)]
    engines = {}
    for contender in contenders:
        try:
            file = model_file(contender.export or model)
            engines[contender] = open_model(contender.engine, file, threads, contender.load_precision)
        except ki.KInferenceError as error:
            if contender == FLOAT32:
                raise
            click.echo(f"{contender} failed: {error}")
    return engines


def _first_output(predict: Predict, feed: Arrays) -> np.ndarray:
    return np.array(next(iter(predict(feed).values()))[0], np.float32)


def _compare(model: str, engines: Mapping[Contender, Predict], sequences: list[list[int]]) -> str:
    study, inputs = STUDIES[model], declared_inputs(model)
    squares, measures = defaultdict(list), defaultdict(list)
    for start in range(0, len(sequences), _TURN):
        rows = sequences[start : start + _TURN]
        feeds = [complete_feed(inputs, token_feed(inputs, [row])) for row in rows]
        exact = [_first_output(engines[FLOAT32], feed) for feed in feeds]
        for name, predict in engines.items():
            for row, feed, expected in zip(rows, feeds, exact):
                actual = expected if name == FLOAT32 else _first_output(predict, feed)
                squares[name].append(scores.squares(actual, expected))
                if study.score:
                    measures[name].append(study.score.measure(row, actual, expected))

    errors = {name: scores.pooled_and_worst(sums) for name, sums in squares.items()}
    bounds = dict(MODEL_ERRORS) if study.bounded else {}
    for export in study.quantized:
        bounds[on_quantized(OURS, export)] = QUANTIZED_ERROR_RATIO * errors[on_quantized(REFERENCE, export)][0]
    lines = [["engine", "error", "worst", "target", "task" if study.score else ""]]
    for name, (pooled, worst) in errors.items():
        target = f"{bounds[name]:.1e}: {'met' if pooled <= bounds[name] else 'short'}" if name in bounds else ""
        task = study.score.summarize(np.array(measures[name])) if study.score else ""
        lines.append([str(name), f"{pooled:.2e}", f"{worst:.2e}", target, task])
    return table(lines, indent="  ")


def _study(model: str, file: Path, threads: int) -> None:
    study, engines = STUDIES[model], _open_engines(model, threads)
    sets = {"sentences": news.sentences(model, file, study.sentences)}
    if study.passage_tokens:
        lengths = np.geomspace(*study.passage_tokens, PASSAGES).round().astype(int).tolist()
        sets["passages"] = news.passages(model, file, lengths)
    for kind, sequences in sets.items():
        sizes = list(map(len, sequences))
        click.echo(f"{model}: {len(sizes)} {kind} of {min(sizes)} to {max(sizes)} tokens, {sum(sizes)} in all")
        click.echo(_compare(model, engines, sequences) + "\n")


@click.command()
@click.argument("models", type=click.Choice(list(STUDIES)), nargs=-1)
@click.option(
    "--sentences",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    required=True,
    help="News sentences, one a line.",
)
@click.option("--threads", type=click.IntRange(min=1), help="Default: as `kinference info` shows.")
def main(models: tuple[str, ...], sentences: Path, threads: int | None) -> None:
    """Compare the named models, or all, with kinference in float32. Nothing is timed.

    Error is the relative L2 error of the first output, pooled over the inputs; worst is that of one input.
    """
    for model in models or STUDIES:
        _study(model, sentences, threads or default_threads().value)


if __name__ == "__main__":
    main()
