"""Writes encoder_references.json: what sentence-transformers and transformers' pipeline give for the tiny BERTs.

    python tests/text/make_encoder_references.py CHECKPOINTS

It needs those two packages. `tests/fixtures/make_fixtures.py --checkpoints CHECKPOINTS` writes the models.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import sentence_transformers
import transformers
from encoder_folders import EMBEDDERS, LABELS, LONG_TEXT, TEXTS, embedder_folder, tagger_folder


def with_checkpoint(folder, name):
    return str(shutil.copytree(Path(sys.argv[1], "plain", name), folder, dirs_exist_ok=True))


def references(scratch):
    yield "versions", {package.__name__: package.__version__ for package in (sentence_transformers, transformers)}
    for name, arguments in EMBEDDERS.items():
        folder = with_checkpoint(embedder_folder(scratch / name, **arguments), "bert")
        vectors = sentence_transformers.SentenceTransformer(folder, device="cpu").encode([*TEXTS, LONG_TEXT])
        yield name, vectors.astype(float).round(5).tolist()
    pipeline = transformers.pipeline("ner", with_checkpoint(tagger_folder(scratch / "tagger"), "bert-ner"))
    pipeline.model.config.id2label = dict(enumerate(LABELS))
    for strategy in ("first", "average", "max"):
        found = pipeline(TEXTS, aggregation_strategy=strategy)
        yield (
            strategy,
            [
                [
                    [each["entity_group"], round(float(each["score"]), 5), each["start"], each["end"]]
                    for each in text
                ]
                for text in found
            ],
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = [
            f'"{name}":{json.dumps(value, separators=(",", ":"))}' for name, value in references(Path(scratch))
        ]
    Path(__file__).with_name("encoder_references.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
