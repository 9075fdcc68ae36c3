"""Each library as its users call it. Nothing here knows which engine `onnxruntime` is."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.dropin import inputs
from bench.zoo import model_folder

_NEW_TOKENS = 32


class Answer(NamedTuple):
    numbers: np.ndarray  # compared by their relative error
    items: list[Any]  # what the user reads, compared for equality


Job = Callable[[Any], Answer]


class Case(NamedTuple):
    open: Callable[[int], Job]  # from the number of threads
    given: Callable[[Path], Any]  # from the file of sentences
    items: str  # what they are


def _fastembed(threads: int) -> Job:
    from fastembed import TextEmbedding

    with tempfile.TemporaryDirectory() as folder:
        for name in ("model.onnx", "tokenizer.json", "config.json"):
            Path(folder, name).symlink_to(model_folder("minilm") / name)
        settings = {"model_max_length": 256, "pad_token": "[PAD]"}  # the zoo's folder lacks this file
        Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
        name = "sentence-transformers/all-MiniLM-L6-v2"
        model = TextEmbedding(name, cache_dir=folder, threads=threads, specific_model_path=folder)
    return lambda lines: _neighbours(np.stack(list(model.embed(lines))))


def _neighbours(vectors: np.ndarray) -> Answer:
    products = np.einsum("ik,jk->ij", vectors, vectors)  # not BLAS, whose threads would go on spinning
    np.fill_diagonal(products, -np.inf)
    return Answer(vectors, products.argmax(1).tolist())


def _rapidocr(threads: int, models: dict[str, str] | None = None) -> Job:
    """On the models that come with the library, or on those of the zoo."""
    from rapidocr import RapidOCR

    files = {
        f"{stage}.model_path": str(model_folder(name) / "model.onnx") for stage, name in (models or {}).items()
    }
    settings = {"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": threads}
    engine = RapidOCR(params=settings | files)

    def read(page: np.ndarray) -> Answer:
        found = engine(page)
        return Answer(np.array(found.scores), list(found.txts))

    return read


def _voice_detector(threads: int) -> Job:
    """The library sets one thread itself. Its two calls each run the model."""
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    options = VadOptions(min_silence_duration_ms=500)
    return lambda audio: Answer(get_vad_model()(audio.copy()), get_speech_timestamps(audio, options))


def _optimum(kind: str, name: str, threads: int, bound: bool = False) -> tuple[Any, Any]:
    import onnxruntime
    import optimum.onnxruntime
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    torch.set_num_threads(threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    folder = model_folder(name)
    model = getattr(optimum.onnxruntime, kind).from_pretrained(
        folder, session_options=options, use_io_binding=bound
    )
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def _features(threads: int) -> Job:
    model, tokenizer = _optimum("ORTModelForFeatureExtraction", "minilm", threads)

    def embed(lines: list[str]) -> Answer:
        states = (model(**tokenizer(line, return_tensors="np")).last_hidden_state for line in lines)
        return _neighbours(np.concatenate([each.mean(1) for each in states]))

    return embed


def _entities(threads: int) -> Job:
    from optimum.onnxruntime import pipeline

    model, tokenizer = _optimum("ORTModelForTokenClassification", "bert-ner", threads)
    tagger = pipeline("token-classification", model=model, tokenizer=tokenizer, aggregation_strategy="simple")

    def tag(lines: list[str]) -> Answer:
        found = [entity for line in tagger(lines) for entity in line]
        spans = [(entity["entity_group"], entity["start"], entity["end"]) for entity in found]
        return Answer(np.array([entity["score"] for entity in found]), spans)

    return tag


def _generating(kind: str, name: str, prompt: Callable[[str], str], beams: int, bound: bool, threads: int) -> Job:
    model, tokenizer = _optimum(kind, name, threads, bound)

    def generate(lines: list[str]) -> Answer:
        results = [
            model.generate(
                **tokenizer(prompt(line), return_tensors="pt"),
                max_new_tokens=_NEW_TOKENS,
                num_beams=beams,
                do_sample=False,
                output_logits=True,
                return_dict_in_generate=True,
            )
            for line in lines
        ]
        first_logits = np.stack([result.logits[0][0].numpy() for result in results])
        return Answer(first_logits, [tokenizer.decode(result.sequences[0]) for result in results])

    return generate


_completing = partial(_generating, "ORTModelForCausalLM", "distilgpt2", lambda line: line[: len(line) // 2], 1)
_translating = partial(
    _generating, "ORTModelForSeq2SeqLM", "t5-small", "translate English to German: {}".format, 4
)
_OCR_V4 = {"Det": "ocr-detect", "Cls": "ocr-angle", "Rec": "ocr-read"}

CASES = {
    "fastembed": Case(_fastembed, partial(inputs.sentences, count=256), "neighbours"),
    "rapidocr": Case(_rapidocr, inputs.page, "lines"),
    "rapidocr-v4": Case(partial(_rapidocr, models=_OCR_V4), inputs.page, "lines"),
    "faster-whisper": Case(_voice_detector, lambda _: inputs.speech(), "segments"),
    "optimum-features": Case(_features, partial(inputs.sentences, count=64), "neighbours"),
    "optimum-tokens": Case(_entities, partial(inputs.sentences, count=16), "entities"),
    "optimum-causal": Case(partial(_completing, False), partial(inputs.sentences, count=2), "texts"),
    "optimum-causal-bound": Case(partial(_completing, True), partial(inputs.sentences, count=2), "texts"),
    "optimum-seq2seq": Case(partial(_translating, False), partial(inputs.sentences, count=2), "texts"),
    "optimum-seq2seq-bound": Case(partial(_translating, True), partial(inputs.sentences, count=2), "texts"),
}
