"""What the inputs and outputs of an exported text model mean, by the names that exporters give them."""

from __future__ import annotations

import numpy as np

from kinference.errors import InputError
from kinference.graph.signature import ValueInfo

TOKENS, MASK, POSITIONS, TOKEN_TYPES = "input_ids", "attention_mask", "position_ids", "token_type_ids"
SOURCE, SOURCE_MASK = "encoder_hidden_states", "encoder_attention_mask"
CACHE_POSITIONS, CACHE_SWITCH = "cache_position", "use_cache_branch"
LOGITS = "logits"


def is_past(info: ValueInfo) -> bool:
    return info.name.startswith(("past_", "past.")) and len(info.shape or ()) >= 3


def check_subset(tokens: np.ndarray | None, vocabulary_size: int) -> None:
    """That all of these rising token ids have a logit."""
    if tokens is not None and not (len(tokens) and tokens[0] >= 0 and tokens[-1] < vocabulary_size):
        raise InputError(f"the vocabulary must be a list of token ids below {vocabulary_size}")
