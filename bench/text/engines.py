"""Each text engine behind one small interface, in its best fair configuration.

A translator turns lines into lines, tokenizing included, and a generator turns token ids into new token ids.
Every peer is imported only when it is opened, so a process pays for its own alone.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bench.engines import OURS, onnxruntime_options
from bench.zoo import exporter_python, model_folder
from kinference.text.tokenizer import Tokenizer

CTRANSLATE2, OPTIMUM = "ctranslate2", "optimum"
ENGINES = (OURS, CTRANSLATE2, OPTIMUM)
TRANSLATOR = "t5-small"
SHORTLIST, SUBSET, BATCH_A_THREAD = "shortlist", "fixed subset", "a batch a thread"


@dataclass(frozen=True)
class Entrant:
    """An engine on a zoo model."""

    engine: str
    precision: str = "float32"
    model: str = TRANSLATOR
    variant: str = ""
    vocabulary: Sequence[int] | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.engine} {self.precision}" + (f", {self.variant}" if self.variant else "")


class Translate(NamedTuple):
    lines: Sequence[str]
    beams: int
    batch_size: int


class Generate(NamedTuple):
    """Exactly `tokens` new tokens for each prompt. Only kinference takes text, and only it can reuse a prefix."""

    prompts: Sequence[Any]
    tokens: int
    beams: int = 1
    reuse: bool = False


class Encode(NamedTuple):
    """Embed or tag these, by the model."""

    lines: Sequence[str]


Job = Translate | Generate | Encode
Engine = Callable[[Any], list[Any]]


def open_engine(entrant: Entrant, threads: int) -> Engine:
    translates = entrant.model == TRANSLATOR
    openers = {
        OURS: _our_translator if translates else _our_generator,
        CTRANSLATE2: _ctranslate2_translator if translates else _ctranslate2_generator,
        OPTIMUM: _optimum_translator if translates else _optimum_generator,
    }
    return openers[entrant.engine](entrant, threads)


def tokenizer(model: str) -> Tokenizer:
    """The same for every engine."""
    return Tokenizer(model_folder(model) / "tokenizer.json")


def our_translator(entrant: Entrant, threads: int) -> Any:
    from kinference.text.translator import Translator

    return Translator(
        model_folder(entrant.model), source="en", target="de", precision=entrant.precision, threads=threads,
        vocabulary=entrant.vocabulary, shortlist=entrant.variant == SHORTLIST,
    )  # fmt: skip


def _our_translator(entrant: Entrant, threads: int) -> Engine:
    translator = our_translator(entrant, threads)
    return lambda job: list(translator.translate(job.lines, num_beams=job.beams, batch_size=job.batch_size))


def _our_generator(entrant: Entrant, threads: int) -> Engine:
    from kinference.text import Generator

    generator = Generator(model_folder(entrant.model), precision=entrant.precision, threads=threads)

    def generate(job: Generate) -> list[list[int]]:
        results = generator.generate(
            job.prompts, max_new_tokens=job.tokens, min_new_tokens=job.tokens, num_beams=job.beams,
            batch_size=len(job.prompts), reuse=job.reuse,
        )  # fmt: skip
        return [list(result.tokens) for result in results]

    return generate


def _task(model: str) -> dict[str, Any]:
    """The prefix and limits that kinference reads from the config, for the peers to use too."""
    config = json.loads((model_folder(model) / "config.json").read_bytes())
    return config["task_specific_params"]["translation_en_to_de"]


def _ctranslate2(kind: str, entrant: Entrant, threads: int) -> tuple[Any, list[str]]:
    """The model, and the name by which it takes each token. It picks its matrix library for the CPU itself."""
    import ctranslate2

    folder = model_folder(f"{entrant.model}-ct2")
    (vocabulary,) = folder.glob("*vocabulary.json")
    batches_at_once, threads_each = (threads, 1) if entrant.variant == BATCH_A_THREAD else (1, threads)
    model = getattr(ctranslate2, kind)(
        str(folder), compute_type=entrant.precision, inter_threads=batches_at_once, intra_threads=threads_each
    )
    return model, json.loads(vocabulary.read_bytes())


def _ctranslate2_translator(entrant: Entrant, threads: int) -> Engine:
    translator, names = _ctranslate2("Translator", entrant, threads)
    pieces, task = tokenizer(entrant.model), _task(entrant.model)
    ids = {name: token for token, name in enumerate(names)}

    def translate(job: Translate) -> list[str]:
        sources = [[names[token] for token in pieces.encode(task["prefix"] + line)] for line in job.lines]
        # It sorts by length itself, and stops as `early_stopping` does. Its limit leaves out the start token.
        results = translator.translate_batch(
            sources, max_batch_size=job.batch_size, beam_size=job.beams, length_penalty=1,
            max_decoding_length=task["max_length"] - 1,
        )  # fmt: skip
        return [pieces.decode([ids[name] for name in result.hypotheses[0]]) for result in results]

    return translate


def _ctranslate2_generator(entrant: Entrant, threads: int) -> Engine:
    generator, names = _ctranslate2("Generator", entrant, threads)

    def generate(job: Generate) -> list[list[int]]:
        # Left out of the result, the prompt is computed in one pass instead of token by token.
        results = generator.generate_batch(
            [[names[token] for token in prompt] for prompt in job.prompts], beam_size=job.beams,
            max_length=job.tokens, min_length=job.tokens, include_prompt_in_result=False,
        )  # fmt: skip
        return [result.sequences_ids[0] for result in results]

    return generate


def import_from(python: Path) -> None:
    """From here on this process prefers the packages of that interpreter's environment."""
    query = [str(python), "-I", "-c", "import json, sys; print(json.dumps(sys.path))"]
    sys.path[:0] = [path for path in json.loads(subprocess.check_output(query)) if path not in sys.path]


def _optimum(kind: str, folder: Path, threads: int) -> Any:
    import_from(exporter_python())  # where torch is
    options = onnxruntime_options(threads)
    import optimum.onnxruntime
    import torch

    torch.set_num_threads(1)  # a second pool would fight onnxruntime's, which spins between steps
    return getattr(optimum.onnxruntime, kind).from_pretrained(folder, session_options=options)


def _optimum_translator(entrant: Entrant, threads: int) -> Engine:
    model = _optimum("ORTModelForSeq2SeqLM", model_folder(entrant.model), threads)
    import torch
    from torch.nn.utils.rnn import pad_sequence

    pieces, task = tokenizer(entrant.model), _task(entrant.model)

    def translate(job: Translate) -> list[str]:  # the harness hands over lines in order of length
        translations: list[str] = []
        for start in range(0, len(job.lines), job.batch_size):
            lines = job.lines[start : start + job.batch_size]
            sources = [torch.tensor(pieces.encode(task["prefix"] + line)) for line in lines]
            batch = pad_sequence(sources, batch_first=True, padding_value=model.config.pad_token_id)
            tokens = model.generate(
                input_ids=batch, attention_mask=(batch != model.config.pad_token_id).long(),
                num_beams=job.beams, max_length=task["max_length"], early_stopping=task["early_stopping"],
            )  # fmt: skip
            translations += map(pieces.decode, tokens.tolist())
        return translations

    return translate


def _optimum_generator(entrant: Entrant, threads: int) -> Engine:
    model = _optimum("ORTModelForCausalLM", model_folder(entrant.model), threads)
    import torch

    def generate(job: Generate) -> list[list[int]]:
        prompts = torch.tensor(job.prompts)
        tokens = model.generate(
            input_ids=prompts, attention_mask=torch.ones_like(prompts), num_beams=job.beams, do_sample=False,
            max_new_tokens=job.tokens, min_new_tokens=job.tokens, pad_token_id=model.config.eos_token_id,
        )  # fmt: skip
        return tokens[:, prompts.shape[1] :].tolist()

    return generate
