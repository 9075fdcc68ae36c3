"""Embedding: a vector for each text, in order."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kinference.errors import InputError, ModelError
from kinference.loading.export_folder import ExportFolder
from kinference.options import checked_count
from kinference.text.encoder_model import EncoderModel, TextError, checked_progress, for_each_text
from kinference.text.opening import lasting_place
from kinference.text.pooling import POOLINGS, normalized
from kinference.text.sentence_modules import modes_of, read_modules
from kinference.text.signature import LOGITS

_MOST_NAMED = 5  # texts in a warning


class Embedder:
    """`pooling`, `normalize` and `max_length` replace what the folder's sentence-transformers files say.

    `mixes_rows` is true of a model that quantizes whole tensors as it runs; it then takes each text alone.
    `fallback_reason` is None, or says why only texts of one length share a batch. Threads may share an Embedder.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        pooling: str | Sequence[str] | None = None,
        device: str = "cpu",
        precision: str = "float32",
        threads: int | None = None,
        normalize: bool | None = None,
        max_length: int | None = None,
    ) -> None:
        if pooling is not None and not modes_of(pooling):
            raise InputError(f"unknown pooling {pooling!r}; the poolings are {', '.join(POOLINGS)}")
        _check_switch("normalize", normalize)
        files = ExportFolder(folder)
        self._arguments = lasting_place(folder), pooling, device, precision, threads, normalize, max_length
        self._modules = modules = read_modules(files)
        limit = checked_count("max_length", max_length) or modules.max_length
        self._model = model = EncoderModel(files, "feature-extraction", device, precision, threads, limit)
        if model.encoder.output == LOGITS:
            raise ModelError(f"{files.label}: gives {LOGITS}; export it with `--task feature-extraction`")
        self.pooling = modes_of(pooling) or modules.pooling
        if not self.pooling:
            raise ModelError(
                f"{files.label}: has no modules.json that says how to pool. Name the pooling that it was trained "
                'with, as in `--pooling mean` or pooling="mean", or add its sentence-transformers files. '
                f"The poolings are {', '.join(POOLINGS)}"
            )
        self._layers = list(modules.layers)
        if normalize is not None:
            ends_normalized = self._layers[-1:] == [normalized]
            self._layers = self._layers[: len(self._layers) - ends_normalized] + [normalized] * normalize
        self.prompts: dict[str, str] = modules.prompts
        self.max_length: int | None = model.max_length
        self.vocabulary_size: int | None = model.vocabulary_size
        self.mixes_rows: bool = model.encoder.mixes_rows
        self.fallback_reason: str | None = model.encoder.fallback_reason
        self.dimension: int = self.embed_tokens([]).shape[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the folder, and opens it again."""
        return type(self), self._arguments

    @property
    def threads(self) -> int:
        return self._model.engine.thread_count()

    def embed(
        self,
        texts: Iterable[str],
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
        batch_tokens: int | None = None,
        progress: Callable[[], object] | None = None,
    ) -> np.ndarray:
        """[texts, dimension] in float32. `progress` is called whenever a text is finished.

        A text of more than `max_length` tokens is cut: with a warning if `truncate` is None, and without if it is
        True. If it is False, that is an error.
        """
        prompt = self._prompt(prompt, prompt_name)
        return self._embed(self._cut(self.tokenize(texts, prompt), truncate), prompt, batch_tokens, progress)

    def tokenize(
        self, texts: Iterable[str], prompt: str | None = None, prompt_name: str | None = None
    ) -> list[list[int]]:
        """The ids of each whole text, however long, with its prompt and the special tokens."""
        prompt, encode = self._prompt(prompt, prompt_name), self._model.tokenizer.encode
        if self._modules.lowercase:
            return for_each_text(lambda text: encode((prompt + text).lower()), texts)
        return for_each_text(lambda text: encode(prompt + text), texts)

    def embed_tokens(
        self,
        sequences: Iterable[Sequence[int]],
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool | None = None,
        batch_tokens: int | None = None,
        progress: Callable[[], object] | None = None,
    ) -> np.ndarray:
        """`embed` for what `tokenize` returned with the same prompt."""
        if isinstance(sequences, str | bytes) or not isinstance(sequences, Iterable):
            raise InputError(f"expected lists of token ids, not {type(sequences).__name__}")
        checked = [self._checked(number, sequence) for number, sequence in enumerate(sequences, 1)]
        return self._embed(self._cut(checked, truncate), self._prompt(prompt, prompt_name), batch_tokens, progress)

    def _prompt(self, prompt: str | None, name: str | None) -> str:
        if name is None:
            if prompt is not None and not isinstance(prompt, str):
                raise InputError(f"prompt must be a string, not {type(prompt).__name__}")
            return self._modules.default_prompt if prompt is None else prompt
        if prompt is not None:
            raise InputError("give a prompt or the name of one, not both")
        if not isinstance(name, str) or name not in self.prompts:
            raise InputError(f"the model has no prompt {name!r}; it has {', '.join(self.prompts) or 'none'}")
        return self.prompts[name]

    def _checked(self, number: int, sequence: Any) -> list[int]:
        tokens = sequence.tolist() if isinstance(sequence, np.ndarray) else sequence
        if not isinstance(tokens, list | tuple) or not all(
            type(token) is int or isinstance(token, np.integer) for token in tokens
        ):
            raise TextError(number, "expected a list of token ids")
        limit = self.vocabulary_size or 2**31
        if tokens and not 0 <= min(tokens) <= max(tokens) < limit:
            raise TextError(number, f"token ids must be from 0 to {limit - 1}")
        return list(tokens)

    def _cut(self, sequences: list[list[int]], truncate: bool | None) -> list[list[int]]:
        """The special tokens stay."""
        _check_switch("truncate", truncate)
        model, limit = self._model, self.max_length
        long = [place for place, tokens in enumerate(sequences) if limit and len(tokens) > limit]
        if not long or not limit:
            return sequences
        if truncate is False:
            raise TextError(long[0] + 1, f"it has {len(sequences[long[0]])} tokens, and the limit is {limit}")
        if truncate is None:
            numbers = ", ".join(str(place + 1) for place in long[:_MOST_NAMED])
            more = f" and {len(long) - _MOST_NAMED} more" if len(long) > _MOST_NAMED else ""
            subject = f"text {numbers} was" if len(long) == 1 else f"texts {numbers}{more} were"
            warnings.warn(f"{subject} cut to {limit} tokens; see truncate", stacklevel=3)
        keeps_end = model.tokenizer_config.get("truncation_side") == "left"
        head = len(model.before) if keeps_end else limit - len(model.after)
        for place in long:
            del sequences[place][head : head + len(sequences[place]) - limit]
        return sequences

    def _embed(
        self,
        sequences: list[list[int]],
        prompt: str,
        batch_tokens: int | None,
        progress: Callable[[], object] | None,
    ) -> np.ndarray:
        skipped, finished = 0, checked_progress(progress)
        if prompt and not self._modules.pools_prompt:
            skipped = len(self.tokenize([""], prompt)[0]) - len(self._model.after)
        for number, tokens in enumerate(sequences, 1):
            if len(tokens) <= skipped:
                raise TextError(number, f"it has no tokens{' beside the prompt' if skipped else ''}")
        poolings = [POOLINGS[mode] for mode in self.pooling]
        pooled = np.empty((len(sequences), len(poolings), self._model.width), np.float32)
        for place, rows in self._model.rows(sequences, batch_tokens):
            for part, pool in enumerate(poolings):
                pooled[place, part] = pool(rows[skipped:], skipped)
            finished()
        vectors = pooled.reshape(len(sequences), len(poolings) * self._model.width)
        for layer in self._layers:
            vectors = layer(vectors)
        return np.ascontiguousarray(vectors[:, : self._modules.kept_dimensions], np.float32)


def _check_switch(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, bool):
        raise InputError(f"{name} must be True, False or None, not {value!r}")
