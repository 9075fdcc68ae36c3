"""One prompt on its way to a result."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from kinference.errors import InputError
from kinference.text.prompts import Prompt, tokenized
from kinference.text.sampling import Sampling
from kinference.text.search import BeamSearch, FinishReason, GreedySearch, Search
from kinference.text.settings import DEFAULT_NEW_TOKENS, Settings
from kinference.text.transcript import Transcript

if TYPE_CHECKING:
    from kinference.text.model import TextModel


@dataclass(frozen=True)
class Result:
    """`tokens` are the new ones, with the end token or those of the stop string. `text` has no special
    tokens and ends before the stop string. It is empty if the model has no tokenizer.

    `score` is the sum of their log-probabilities over `len(tokens) ** length_penalty`.
    `alternatives` lists up to `num_return_sequences` results, this one first.
    """

    text: str
    tokens: list[int]
    score: float
    finish_reason: FinishReason
    alternatives: list[Result] = field(default_factory=list, repr=False)


class Request:
    """Checks and tokenizes a prompt. A `Batch` runs it, once.

    `tokens` is the prompt as the model reads it, and `reused_tokens` how many of them were not computed again.
    """

    def __init__(self, model: TextModel, prompt: Prompt, settings: Settings) -> None:
        self.settings = settings
        self.tokens = tokenized(model, prompt, settings)
        self.source = self.tokens if model.is_encoder_decoder else None
        self.started = self.cancelled = False
        self.error: Exception | None = None  # why an isolating batch gave it up
        self.reused_tokens = 0
        start = [_start_token(model, settings)] if model.is_encoder_decoder else self.tokens
        max_length = _max_length(settings, len(start), model.max_positions)
        if settings.stop_strings and not model.has_tokenizer:
            raise InputError("stop_strings need the model's tokenizer.json")
        decode = model.decode if model.has_tokenizer else lambda tokens: ""
        self._transcript = Transcript(decode, [] if self.source else start, settings.stop_strings)
        self._streamed = ""
        stops = self._transcript.completes_stop if settings.stop_strings else None
        self.search: Search
        if settings.do_sample:
            self.search = Sampling(settings, start, max_length, stops, self.tokens)
        else:
            self.search = (BeamSearch if settings.num_beams > 1 else GreedySearch)(
                settings, start, max_length, stops
            )

    @property
    def finished(self) -> bool:
        return not self.search.sequences

    def cancel(self) -> None:
        """Leave the batch at its next step, without a result. Any thread may call this."""
        self.cancelled = True

    def result(self) -> Result:
        if self.error:
            raise self.error
        if not self.finished:
            raise InputError("the request was cancelled" if self.cancelled else "the request has not finished")
        if not self.search.finished:
            raise InputError("the settings ban every token of the vocabulary that could come next")
        results = [
            Result(self._transcript.final(tokens), tokens, score, reason)
            for score, tokens, reason in self.search.finished[: self.settings.num_return_sequences]
        ]
        return replace(results[0], alternatives=results)

    def new_text(self) -> str:
        """The text that has been settled since the last call. Among several beams none is, until the end."""
        search = self.search
        if self.finished:
            text = self.result().text
        elif self.settings.num_beams == self.settings.num_return_sequences == 1:
            text = self._transcript.settled(search.sequences[0][len(search.prompt) :])
        else:
            return ""
        piece = text[len(self._streamed) :]
        self._streamed += piece
        return piece


def _start_token(model: TextModel, settings: Settings) -> int:
    token = settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
    if token is None or (model.vocabulary_size and token >= model.vocabulary_size):
        raise InputError("the model's configuration has no valid decoder_start_token_id; pass one")
    return token


def _max_length(settings: Settings, prompt_length: int, positions: int | None) -> int:
    if settings.max_new_tokens is not None:
        length = prompt_length + settings.max_new_tokens
    elif settings.max_length is None:
        length = prompt_length + DEFAULT_NEW_TOKENS
    elif (length := settings.max_length) <= prompt_length:
        raise InputError(
            f"max_length ({length}) leaves no room after the prompt's {prompt_length} tokens; pass max_new_tokens"
        )
    return min(length, positions or length)
