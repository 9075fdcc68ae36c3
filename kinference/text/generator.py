"""Text generation from an exported model's folder."""

from __future__ import annotations

import os
from collections.abc import Generator as Iteration
from collections.abc import Iterable, Sequence
from typing import Any

from kinference.errors import InputError
from kinference.text.batch import DEFAULT_BATCH_SIZE, PREFILL_TOKENS, Batch, SharedDecoder
from kinference.text.model import TextModel
from kinference.text.prompts import Prompt, listed
from kinference.text.request import Request, Result
from kinference.text.settings import Settings, model_defaults, resolve


class Generator:
    """Completes prompts with a decoder, or answers them with an encoder and a decoder. Threads may share one.

    A prompt is a string, a list of token ids, or a conversation: a list of dicts with a `role` and a `content`.
    Settings have transformers' names, and default to those in the model's files.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        device: str = "cpu",
        precision: str = "float32",
        threads: int | None = None,
        vocabulary: Sequence[int] | None = None,
        shortlist: bool = False,
    ) -> None:
        self._use(TextModel(folder, device, precision, threads, vocabulary=vocabulary, shortlist=shortlist))

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._use(state["model"])

    def _use(self, model: TextModel) -> None:
        self.model = model
        self._defaults = model_defaults(self.model.config, self.model.generation_config)
        self._shared = SharedDecoder(self.model.decoder)

    def generate(
        self, prompts: Prompt | Iterable[Prompt], *, batch_size: int = DEFAULT_BATCH_SIZE, **settings: Any
    ) -> list[Result]:
        """One result for each prompt, in their order. A single bare prompt gives a list of one."""
        results = dict(self.as_completed(prompts, batch_size=batch_size, **settings))
        return [results[index] for index in range(len(results))]

    def as_completed(
        self, prompts: Prompt | Iterable[Prompt], *, batch_size: int = DEFAULT_BATCH_SIZE, **settings: Any
    ) -> Iteration[tuple[int, Result], None, None]:
        """Yields `(index, result)` as each prompt finishes. All prompts are checked before this returns."""
        batch, resolved, given = self.batch(batch_size), self.settings(**settings), listed(prompts)
        indices = {}
        for index, prompt in enumerate(given):
            try:
                indices[Request(self.model, prompt, resolved)] = index
            except InputError as error:
                if len(given) == 1:
                    raise
                raise InputError(f"prompt {index}: {error}") from None
        if len(given) > 1:  # The cache can shrink after a large batch only if nothing is left in it.
            self._shared.forget()
        # The longest go first, so that the batch does not end on a few long ones.
        for request in sorted(indices, key=lambda request: -len(request.tokens)):
            batch.add(request, reuse=resolved.reuse and len(given) == 1)
        return _results(batch, indices)

    def stream(self, prompt: Prompt, **settings: Any) -> Iteration[str, None, None]:
        """Yields the result's text in pieces, which never hold part of a character or of a stop string."""
        batch, request = self.batch(1), self.request(prompt, **settings)
        batch.add(request, reuse=request.settings.reuse)
        return _pieces(batch, request)

    def settings(self, **settings: Any) -> Settings:
        """The model's settings, overridden by these and checked."""
        return resolve(self._defaults, settings, self.model.vocabulary_size)

    def request(self, prompt: Prompt, **settings: Any) -> Request:
        """A checked prompt with its settings, to be added to a batch."""
        return Request(self.model, prompt, self.settings(**settings))

    def batch(
        self, batch_size: int = DEFAULT_BATCH_SIZE, prefill_tokens: int = PREFILL_TOKENS, isolating: bool = False
    ) -> Batch:
        """An empty batch, for a caller that drives the steps itself."""
        return Batch(self._shared, batch_size, prefill_tokens, isolating)


def _results(batch: Batch, indices: dict[Request, int]) -> Iteration[tuple[int, Result], None, None]:
    with batch:
        while batch:
            for request in batch.step():
                yield indices.pop(request), request.result()


def _pieces(batch: Batch, request: Request) -> Iteration[str, None, None]:
    with batch:
        while batch:
            batch.step()
            if piece := request.new_text():
                yield piece
