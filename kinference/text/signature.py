"""What the inputs and outputs of an exported text model mean, by the names that exporters give them."""

from __future__ import annotations

from kinference.graph.signature import ValueInfo

TOKENS, MASK, POSITIONS, TOKEN_TYPES = "input_ids", "attention_mask", "position_ids", "token_type_ids"
SOURCE, SOURCE_MASK = "encoder_hidden_states", "encoder_attention_mask"
CACHE_POSITIONS, CACHE_SWITCH = "cache_position", "use_cache_branch"


def is_past(info: ValueInfo) -> bool:
    return info.name.startswith("past")
