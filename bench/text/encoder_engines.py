"""The engines that embed and tag, tokenizing and pooling included. A peer is imported only when it is opened."""

# mypy: disable-error-code="import-not-found, import-untyped"

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench.engines import OURS
from bench.text.engines import Engine, Entrant, import_from
from bench.zoo import model_folder

FASTEMBED, SENTENCE_TRANSFORMERS, PIPELINE = "fastembed", "sentence-transformers", "transformers"
EMBEDDER, TAGGER = "minilm", "bert-ner"
SORTED = "sorted by length"
_CHECKPOINTS = {EMBEDDER: "sentence-transformers/all-MiniLM-L6-v2", TAGGER: "dslim/bert-base-NER"}
_SORTED_BATCH = 32


def open_encoder(entrant: Entrant, threads: int, peers: Path | None) -> Engine:
    if entrant.engine == OURS:
        return (_our_embedder if entrant.model == EMBEDDER else _our_tagger)(entrant, threads)
    assert peers is not None
    import_from(peers / "bin" / "python")
    os.environ["RAYON_NUM_THREADS"] = str(threads)  # the tokenizer's
    openers = {FASTEMBED: _fastembed, SENTENCE_TRANSFORMERS: _sentence_transformers, PIPELINE: _pipeline}
    return openers[entrant.engine](entrant, threads)


def _our_embedder(entrant: Entrant, threads: int) -> Engine:
    from kinference.text import Embedder

    embedder = Embedder(model_folder(EMBEDDER), precision=entrant.precision, threads=threads)
    return lambda job: [embedder.embed(job.lines, truncate=True)]


def _fastembed(entrant: Entrant, threads: int) -> Engine:
    """On the same ONNX file. It batches texts as they come, so one variant is given them in order of length."""
    from fastembed import TextEmbedding

    source = model_folder(EMBEDDER)
    limit = json.loads((source / "sentence_bert_config.json").read_bytes())["max_seq_length"]
    tokenizer = json.loads((source / "tokenizer.json").read_bytes()) | {"padding": None}  # not always to 128
    with tempfile.TemporaryDirectory() as folder:
        for name in ("model.onnx", "config.json"):
            Path(folder, name).symlink_to(source / name)
        Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))
        Path(folder, "tokenizer_config.json").write_text(
            json.dumps({"model_max_length": limit, "pad_token": "[PAD]"})
        )
        model = TextEmbedding(_CHECKPOINTS[EMBEDDER], threads=threads, specific_model_path=folder)

    def in_order_of_length(job: Any) -> list[np.ndarray]:
        order = np.argsort([len(line) for line in job.lines])
        vectors = np.stack(list(model.embed([job.lines[place] for place in order], _SORTED_BATCH)))
        return [vectors[np.argsort(order)]]

    return (
        in_order_of_length if entrant.variant == SORTED else lambda job: [np.stack(list(model.embed(job.lines)))]
    )


def _quiet_torch(threads: int) -> None:
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def _sentence_transformers(entrant: Entrant, threads: int) -> Engine:
    """It sorts by length itself."""
    _quiet_torch(threads)
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(_CHECKPOINTS[EMBEDDER], device="cpu")
    return lambda job: [model.encode(list(job.lines), show_progress_bar=False)]


def _our_tagger(entrant: Entrant, threads: int) -> Engine:
    from kinference.text import Tagger

    tagger = Tagger(model_folder(TAGGER), precision=entrant.precision, threads=threads)
    return lambda job: [
        {(each.start, each.end, each.label): each.score for each in found} for found in tagger.entities(job.lines)
    ]


def _pipeline(entrant: Entrant, threads: int) -> Engine:
    """The harness hands over lines in order of length."""
    _quiet_torch(threads)
    from transformers import pipeline

    tagger = pipeline("token-classification", _CHECKPOINTS[TAGGER], device="cpu", aggregation_strategy="first")
    return lambda job: [
        {(int(each["start"]), int(each["end"]), each["entity_group"]): float(each["score"]) for each in found}
        for found in tagger(list(job.lines), batch_size=_SORTED_BATCH)
    ]
