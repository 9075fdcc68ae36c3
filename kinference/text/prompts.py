"""From what a caller gives as a prompt to checked token ids."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kinference.errors import InputError
from kinference.text import chat
from kinference.text.settings import DEFAULT_NEW_TOKENS, Settings

if TYPE_CHECKING:
    from kinference.text.model import TextModel

Prompt: TypeAlias = str | Sequence[int] | np.ndarray | Sequence[Mapping[str, Any]]

_STRIDES_A_CONTEXT = 4


class PromptTooLongError(InputError):
    """The prompt does not fit the model's positions."""


def listed(prompts: Prompt | Iterable[Prompt]) -> list[Any]:
    """A bare string, list of ids or conversation counts as one prompt."""
    if isinstance(prompts, str):
        return [prompts]
    if isinstance(prompts, bytes | bytearray | Mapping) or not isinstance(prompts, Iterable):
        raise InputError(f"prompts must be a string or a list of prompts, not {type(prompts).__name__}")
    items = list(prompts)
    return [items] if items and isinstance(items[0], Integral | Mapping) else items


def tokenized(model: TextModel, prompt: Prompt, settings: Settings) -> list[int]:
    """At least one token, and few enough for the model."""
    tokens = _tokens(model, prompt)
    if not tokens and model.is_encoder_decoder:
        tokens = list(settings.eos_token_id[:1])
    elif not tokens and settings.bos_token_id is not None:
        tokens = [settings.bos_token_id]
    if not tokens:
        raise InputError("the prompt is empty, and the model has no start token")
    positions = model.max_positions
    if (context := settings.context_tokens) is not None:
        if positions and not model.is_encoder_decoder:  # Leave room for the new tokens.
            context = min(
                context, max(positions - (settings.max_new_tokens or DEFAULT_NEW_TOKENS), positions // 2)
            )
        tokens = last_tokens(tokens, context)
    size = model.vocabulary_size
    if min(tokens) < 0 or (size and max(tokens) >= size):
        wrong = min(tokens) if min(tokens) < 0 else max(tokens)
        raise InputError(f"the token id {wrong} is outside the model's vocabulary of {size}")
    if positions and model.is_encoder_decoder and len(tokens) > positions:
        raise PromptTooLongError(f"the prompt has {len(tokens)} tokens, but the model takes at most {positions}")
    if positions and not model.is_encoder_decoder and len(tokens) >= positions:
        raise PromptTooLongError(
            f"the prompt has {len(tokens)} tokens, but the model takes at most {positions}, new ones included; "
            "context_tokens=N keeps only its end"
        )
    return tokens


def last_tokens(tokens: list[int], most: int) -> list[int]:
    """The cut falls on a multiple of a stride, so it stays in place while a prompt grows by less than that."""
    stride = max(1, most // _STRIDES_A_CONTEXT)
    excess = max(0, len(tokens) - most)
    return tokens[-(-excess // stride) * stride :]


def _tokens(model: TextModel, prompt: Any) -> list[int]:
    if isinstance(prompt, str):
        return model.encode(prompt)
    if isinstance(prompt, np.ndarray):
        prompt = prompt.tolist()
    if isinstance(prompt, list | tuple | range):
        if prompt and isinstance(prompt[0], Mapping):
            text = chat.render(model.chat_template, model.tokenizer_config, prompt)
            return model.encode(text, special_tokens=False)
        if all(issubclass(kind, Integral) and kind is not bool for kind in set(map(type, prompt))):
            return list(map(int, prompt))
    raise InputError(f"a prompt must be a string, a list of token ids or a list of messages, not {prompt!r:.80}")
