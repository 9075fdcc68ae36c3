"""Peak memory of a process that loads a model and uses it, beside the size of the distinct weights."""

from bench.engines import OURS
from bench.models import packed_weight_bytes
from bench.news import passages
from bench.targets import MEMORY_ALLOWANCE
from bench.text.completion import NEW_TOKENS, PROMPT_TOKENS, SPEEDS
from bench.text.contest import Settings, peak_after
from bench.text.corpus import Corpus
from bench.text.engines import TRANSLATOR, Generate, Job, Translate
from bench.text.sheet import Sheet
from bench.text.translation import BATCH_SIZE, BEAMS


def memory(settings: Settings, sheet: Sheet) -> None:
    """Peak memory of translation and generation. Only a batch has a cache too large for the allowance."""
    lines = Corpus(settings).lines
    sample = lines[:: max(len(lines) // BATCH_SIZE, 1)][:BATCH_SIZE]
    batch = Translate(sample, BEAMS, BATCH_SIZE)
    cases: list[tuple[str, str, Job]] = [
        (TRANSLATOR, "longest sentence", Translate(lines[:1], BEAMS, 1)),
        (TRANSLATOR, f"batch of {len(sample)}", batch),
    ]
    for model in SPEEDS:
        prompts = passages(model, settings.sentences, [PROMPT_TOKENS])
        cases.append((model, f"{NEW_TOKENS} tokens", Generate(prompts, NEW_TOKENS)))
    for model, work, job in cases:
        for entrant in settings.entrants(model):
            with settings.worker(entrant) as worker:
                peak = worker.call(peak_after, job)
            case, weights = f"{model}, {work}", packed_weight_bytes(model, entrant.precision)
            sheet.add({"engine": str(entrant), "case": case, "bytes at peak": peak, "bytes of weights": weights})
            if entrant.engine == OURS and job is not batch:
                allowed = weights + MEMORY_ALLOWANCE
                sheet.judge(entrant, case, f"{peak / 1e6:.0f} MB", f"{allowed / 1e6:.0f} MB", peak <= allowed)
