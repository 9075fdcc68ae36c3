"""The served models: their names, and what each can do."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from time import time
from typing import Any, Literal, TypeAlias

from kinference.engine import load
from kinference.errors import InputError, KInferenceError, ModelError
from kinference.loading.export_folder import ExportFolder
from kinference.loading.hub import is_hub_address
from kinference.model import Model
from kinference.serve.calls import CallLane
from kinference.serve.lanes import EmbeddingLane, GenerationLane
from kinference.serve.options import Limits, Loading
from kinference.serve.refusal import Refusal, log
from kinference.serve.worker import Lane
from kinference.text import Embedder, Generator, Translator
from kinference.text.languages import named_tasks

Task: TypeAlias = Literal["infer", "complete", "chat", "translate", "embed"]

_NAME = re.compile(r"\w[\w.:-]*(/\w[\w.:-]*)?")
_LOOPS = {"Loop", "Scan", "SequenceMap"}
_GENERATING = ("ForCausalLM", "LMHeadModel")  # how the names of transformers' classes end


def named_sources(arguments: Sequence[str]) -> dict[str, str]:
    """From `[NAME=]MODEL`. The default name is that of the folder, repository or file."""
    sources: dict[str, str] = {}
    for argument in arguments:
        name, _, source = argument.partition("=")
        if not (source and _NAME.fullmatch(name)) or os.path.exists(argument):
            name, source = _default_name(argument), argument
        if name in sources:
            raise InputError(f"two models have the name {name!r}; give one another with NAME=MODEL")
        sources[name] = source
    return sources


def _default_name(source: str) -> str:
    path = PurePath(source if is_hub_address(source) else os.path.abspath(source))
    names = [path.stem if path.suffix.lower() == ".onnx" else path.name, *(each.name for each in path.parents)]
    return next((name for name in names if name not in ("model", "onnx", "")), "model")


class Served:
    """One model under its name. `places` counts what its requests take of the queue, on the event loop."""

    generator: Generator
    embedder: Embedder

    def __init__(self, name: str, source: str, loading: Loading, limits: Limits) -> None:
        self.name, self.created, self.places = name, int(time()), 0
        self.translators: list[Translator] = []
        self.lanes: dict[Task, Lane] = {}
        self.tensor_model: Model | None = None
        self.loops = False  # whether that model has a loop
        self._source = source
        self._arguments: dict[str, Any] = {
            "device": loading.device,
            "precision": loading.precision,
            "threads": loading.threads,
        }
        is_folder = not source.lower().endswith(".onnx") if is_hub_address(source) else os.path.isdir(source)
        if is_folder:
            self._open_text(ExportFolder(source), loading, limits)
        if not self.lanes:
            self.open_tensor_model()
        if not ("complete" in self.lanes and self.generator.model.is_encoder_decoder):
            self.lanes["infer"] = CallLane(limits.batch_size)

    def open_tensor_model(self) -> Model:
        """A text model's graph as it was exported takes as much memory again, so it is loaded on first use."""
        if self.tensor_model is None:
            model = load(self._source, **self._arguments)
            self.loops = not _LOOPS.isdisjoint(model.operator_counts)
            self.tensor_model = model
        return self.tensor_model

    def _open_text(self, folder: ExportFolder, loading: Loading, limits: Limits) -> None:
        config = folder.settings("config.json") or {}
        classes = [str(each) for each in config.get("architectures") or ()]
        if folder.file("modules.json"):
            self._open_embedder(loading)
        elif config.get("is_encoder_decoder") or any(each.endswith(_GENERATING) for each in classes):
            self._open_generator(loading, limits)
        elif folder.file("tokenizer.json") and (loading.pooling or any(c.endswith("Model") for c in classes)):
            try:
                self._open_embedder(loading)
            except KInferenceError as error:  # It was only a guess that this is an encoder.
                log.warning("%s gives no embeddings: %s", self.name, error)

    def _open_embedder(self, loading: Loading) -> None:
        self.embedder = Embedder(
            self._source,
            loading.pooling,
            normalize=loading.normalize,
            max_length=loading.max_length,
            **self._arguments,
        )
        self.lanes["embed"] = EmbeddingLane(self.embedder)

    def _open_generator(self, loading: Loading, limits: Limits) -> None:
        self.generator = Generator(self._source, **self._arguments)
        model = self.generator.model
        if not model.has_tokenizer:
            raise ModelError(
                f"{self._source}: has no tokenizer.json; add it, or name an .onnx file to serve tensors"
            )
        self.lanes["complete"] = lane = GenerationLane(self.generator, limits.batch_size)
        if model.chat_template:
            self.lanes["chat"] = lane
        if model.is_encoder_decoder:
            self.translators = _translators(self.generator, loading)
        if self.translators:
            self.lanes["translate"] = lane


def _translators(generator: Generator, loading: Loading) -> list[Translator]:
    """One for each pair that the model names, or for the one that the operator does."""
    model = generator.model
    tasks = named_tasks(model.config, model.tokenizer_config)
    if (loading.source, loading.target, loading.prefix) == (None, None, None):
        return [Translator.sharing(generator, task.source, task.target) for task in tasks]
    prefix = loading.prefix if tasks or loading.prefix is not None else model.config.get("prefix") or ""
    translator = Translator.sharing(generator, loading.source, loading.target, prefix)
    if translator.source is None or translator.target is None:
        raise InputError("the model does not name these languages, so give both --from and --to")
    return [translator]


class Catalog:
    """Empty until all models are loaded."""

    def __init__(self) -> None:
        self.models: dict[str, Served] = {}

    def load(self, sources: dict[str, str], loading: Loading, limits: Limits) -> list[Lane]:
        self.models = {name: Served(name, source, loading, limits) for name, source in sources.items()}
        return list(dict.fromkeys(lane for served in self.models.values() for lane in served.lanes.values()))

    def able_to(self, task: Task) -> list[Served]:
        return [served for served in self.models.values() if task in served.lanes]

    def find(self, name: str | None, task: Task | None = None) -> Served:
        """The name may be left out if only one model fits."""
        served = self.models.get(name or "")
        if served and (task is None or task in served.lanes):
            return served
        fitting = self.able_to(task) if task else list(self.models.values())
        if name is None and len(fitting) == 1:
            return fitting[0]
        names = ", ".join(repr(each.name) for each in fitting)
        advice = f"this endpoint serves {names or 'no model'}"
        if name is None:
            raise Refusal(f"is missing; {advice}", "model")
        if served is None:
            raise Refusal(f"there is no {name[:80]!r}; {advice}", "model", 404, "model_not_found")
        reasons = {"chat": "has no chat template", "infer": "is several files, so serve each by its own path"}
        reason = reasons.get(task or "") if "complete" in served.lanes else None
        raise Refusal(f"{name!r} {reason or f'cannot {task}'}; {advice}", "model")
