"""Where the time of translation goes."""

from functools import partial

from bench.text.contest import Settings
from bench.text.corpus import Corpus
from bench.text.engines import Translate, our_translator
from bench.text.sheet import Sheet
from bench.text.translation import BEAMS
from bench.worker import Worker
from kinference.text.profiling import SEARCH_STAGES, profile
from kinference.text.translator import Translator

SEARCH_SHARE = 0.05


def stages(settings: Settings, sheet: Sheet) -> None:
    """Time by stage at beam 5 and the search's share of it, for each of --batch-sizes."""
    lines = Corpus(settings).lines
    for entrant in settings.ours():
        with Worker(partial(our_translator, entrant, settings.threads)) as worker:
            for batch_size in settings.batch_sizes:
                seconds = worker.call(_seconds_by_stage, Translate(lines, BEAMS, batch_size))
                total, search = sum(seconds.values()), sum(seconds.get(stage, 0) for stage in SEARCH_STAGES)
                case = {"engine": str(entrant), "sentences": len(lines), "batch": batch_size}
                for stage, spent in {**seconds, "all of the search": search, "total": total}.items():
                    sheet.add(case | {"stage": stage, "time": spent, "share": spent / total})
                if entrant.precision == "float32":
                    figures = f"{search / total:.1%}", f"under {SEARCH_SHARE:.0%}"
                    sheet.judge(entrant, f"search, batch {batch_size}", *figures, search / total < SEARCH_SHARE)


def _seconds_by_stage(translator: Translator, job: Translate) -> dict[str, float]:
    translate = partial(translator.translate, num_beams=job.beams, batch_size=job.batch_size)
    translate(job.lines[:2])
    return profile(partial(translate, job.lines), translator).stages
