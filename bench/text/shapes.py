"""How time grows with each dimension of an encoder-decoder."""

import numpy as np

from bench.engines import OURS
from bench.text.contest import Settings, contest
from bench.text.engines import Entrant, Generate
from bench.text.sheet import Sheet
from bench.text.translation import BEAMS
from bench.zoo import RANDOM_VOCABULARY, SHAPES

_TOKENS, _BATCH_SIZE = 32, 8
_SPECIAL_TOKENS = 3


def shapes(settings: Settings, sheet: Sheet) -> None:
    """Random-weight T5s that differ in one dimension: 32 tokens from 32, beam 5, batches of 8."""
    size = (settings.rounds or 5, _BATCH_SIZE, _TOKENS)
    sources = np.random.default_rng(0).integers(_SPECIAL_TOKENS, RANDOM_VOCABULARY, size).tolist()
    for precision in settings.precisions:
        entrants = [Entrant(OURS, precision, shape.name) for shape in SHAPES]
        runs = contest(entrants, [Generate(batch, _TOKENS, BEAMS) for batch in sources], settings)
        for shape, (entrant, run) in zip(SHAPES, runs.items()):
            times = {"time": float(np.median(run.seconds)), "ratio": runs[entrants[0]].total / run.total}
            sheet.add({"engine": str(entrant), **shape._asdict(), **times})
