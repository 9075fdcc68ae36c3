"""The settings of a generation, under transformers' names: from the model's files, then from the call."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from kinference.errors import InputError, UnsupportedError

DEFAULT_NEW_TOKENS = 20

# Settings that we lack, each with the value at which it does nothing. None does nothing either.
_LACKING: dict[str, Any] = {
    **dict.fromkeys(["typical_p", "encoder_repetition_penalty", "guidance_scale", "num_beam_groups"], 1),
    **dict.fromkeys(["min_p", "epsilon_cutoff", "eta_cutoff", "diversity_penalty", "penalty_alpha"], 0),
    **dict.fromkeys(["encoder_no_repeat_ngram_size", "token_healing", "remove_invalid_values"], 0),
    **dict.fromkeys(["output_attentions", "output_hidden_states", "output_scores", "output_logits"], False),
    **dict.fromkeys(["max_time", "exponential_decay_length_penalty", "watermarking_config", "dola_layers"]),
    **dict.fromkeys(["sequence_bias", "constraints", "force_words_ids", "forced_decoder_ids"]),
}
# Settings that say how transformers computes or returns tokens, not which.
_WITHOUT_EFFECT = {
    *("transformers_version", "pad_token_id", "return_dict_in_generate", "low_memory", "prefill_chunk_size"),
    *("use_cache", "cache_implementation", "cache_config", "return_legacy_cache"),
    *("disable_compile", "compile_config", "prompt_lookup_num_tokens", "max_matching_ngram_size"),
    *("is_assistant", "num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_early_exit"),
    *("assistant_confidence_threshold", "assistant_lookbehind", "target_lookbehind"),
}
_SPECIAL_TOKENS = {"bos_token_id", "eos_token_id", "decoder_start_token_id"}


def _is_whole(value: Any, least: int = 0) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) < math.inf


def _is_list(value: Any, fits: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and all(map(fits, value))


def _tuple(value: Any) -> tuple:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _kind(wanted: str, fits: Callable[[Any], Any], convert: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda default=None: field(default=default, metadata={"check": (wanted, fits, convert)})


_flag = _kind("True or False", lambda x: isinstance(x, bool), bool)
_whole = _kind("a whole number of at least 0", _is_whole, int)
_count = _kind("a whole number of at least 1", lambda x: _is_whole(x, 1), int)
_beams = _kind("a whole number from 1 to 1024", lambda x: _is_whole(x, 1) and x <= 1024, int)
_exponent = _kind("a number from -20 to 20", lambda x: _is_number(x) and abs(x) <= 20, float)
_factor = _kind("a number from 1e-20 to 1e20", lambda x: _is_number(x) and 1e-20 <= x <= 1e20, float)
_not_negative = _kind("a number of at least 0", lambda x: _is_number(x) and x >= 0, float)
_share = _kind("a number from 0 to 1", lambda x: _is_number(x) and 0 <= x <= 1, float)
_stopping = _kind('True, False or "never"', lambda x: isinstance(x, bool) or x == "never", lambda x: x)
_tokens = _kind("a token id or a list of them", lambda x: _is_list(_tuple(x), _is_whole), _tuple)
_phrases = _kind(
    "a list of lists of token ids, none empty",
    lambda x: _is_list(x, lambda phrase: _is_list(phrase, _is_whole) and len(phrase) > 0),
    lambda x: tuple(map(tuple, x)),
)
_strings = _kind(
    "a string or a list of strings, none empty",
    lambda x: _is_list(_tuple(x), lambda each: isinstance(each, str) and each != ""),
    _tuple,
)


@dataclass(frozen=True)
class Settings:
    """Checked settings. `resolve` makes them."""

    max_length: int | None = _count()
    max_new_tokens: int | None = _whole()
    min_length: int = _whole(0)
    min_new_tokens: int | None = _whole()
    stop_strings: tuple[str, ...] = _strings(())
    num_beams: int = _beams(1)
    num_return_sequences: int = _beams(1)
    length_penalty: float = _exponent(1.0)
    early_stopping: bool | str = _stopping(False)
    do_sample: bool = _flag(False)
    seed: int | None = _whole()
    temperature: float = _not_negative(1.0)
    top_k: int = _whole(50)
    top_p: float = _share(1.0)
    repetition_penalty: float = _factor(1.0)
    no_repeat_ngram_size: int = _whole(0)
    bad_words_ids: tuple[tuple[int, ...], ...] = _phrases(())
    suppress_tokens: tuple[int, ...] = _tokens(())
    begin_suppress_tokens: tuple[int, ...] = _tokens(())
    renormalize_logits: bool = _flag(False)
    forced_bos_token_id: int | None = _whole()
    forced_eos_token_id: tuple[int, ...] = _tokens(())
    bos_token_id: int | None = _whole()
    eos_token_id: tuple[int, ...] = _tokens(())
    decoder_start_token_id: int | None = _whole()
    context_tokens: int | None = _count()
    reuse: bool = _flag(True)


_FIELDS = {each.name: each for each in fields(Settings)}


def model_defaults(config: Mapping[str, Any], generation_config: Mapping[str, Any] | None) -> dict[str, Any]:
    """The settings in a model's files. Older models keep them in config.json.

    That counts if there is no generation_config.json, or one that was only derived from it.
    """
    legacy = {
        name: value
        for name, value in config.items()
        if (name in _FIELDS or name in _LACKING) and name not in ("seed", "reuse") and value is not None
    }
    if not generation_config:
        chosen = legacy
    elif generation_config.get("_from_model_config") and any(map(_changes_search, legacy.items())):
        chosen = {**generation_config, **legacy}
    else:
        chosen = dict(generation_config)
    if chosen.get("max_length") == DEFAULT_NEW_TOKENS:  # the default, written out
        del chosen["max_length"]
    return {name: value for name, value in chosen.items() if not name.startswith(("_", "output_"))}


def _changes_search(setting: tuple[str, Any]) -> bool:
    name, value = setting
    if name in _SPECIAL_TOKENS or setting == ("max_length", DEFAULT_NEW_TOKENS):
        return False
    return value != (_FIELDS[name].default if name in _FIELDS else _LACKING[name])


def resolve(defaults: Mapping[str, Any], given: Mapping[str, Any], vocabulary_size: int | None) -> Settings:
    """`given` overrides the model's `defaults`, and None there turns a setting off."""
    merged = {**defaults, **given}
    for total, new in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if given.get(total) is not None and new not in given:
            merged.pop(new, None)
    if merged.get("top_k", 0) is None:
        merged["top_k"] = 0
    values = {}
    for name, value in merged.items():
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        label = name if name in given else f"{name} in the model's configuration"
        if name not in _FIELDS:
            _refuse(name, value, label, name in given)
        elif value is not None:
            wanted, fits, convert = _FIELDS[name].metadata["check"]
            if not fits(value):
                raise InputError(f"{label} must be {wanted}, not {value!r}")
            values[name] = convert(value)
            # A model's own ids may lie outside its vocabulary: those are then never chosen.
            if name in given or name.startswith("forced_"):
                _check_ids(name, values[name], label, vocabulary_size)
    settings = Settings(**values)
    _check_together(settings)
    return settings


def _refuse(name: str, value: Any, label: str, from_call: bool) -> None:
    if name in _WITHOUT_EFFECT:
        return
    if name in _LACKING or not from_call:
        if value not in (None, [], _LACKING.get(name)):
            advice = "" if from_call else f"; pass {name}=None to generate without it"
            raise UnsupportedError(f"the setting {label} is not supported (it is {value!r}){advice}")
    elif value is not None:
        close = difflib.get_close_matches(name, _FIELDS, 1, 0.45)
        raise InputError(f"there is no setting {name}" + (f"; did you mean {close[0]}?" if close else ""))


def _check_ids(name: str, value: Any, label: str, vocabulary_size: int | None) -> None:
    if vocabulary_size and name.endswith(("_id", "_ids", "suppress_tokens")):
        largest = max((token for part in _tuple(value) for token in _tuple(part)), default=0)
        if largest >= vocabulary_size:
            raise InputError(f"{label} has the token id {largest}, but ids end at {vocabulary_size - 1}")


def _check_together(settings: Settings) -> None:
    if settings.do_sample and settings.num_beams > 1:
        raise UnsupportedError("do_sample with num_beams above 1 is not supported; turn one of them off")
    if settings.do_sample and settings.temperature == 0:
        raise InputError("temperature must be above 0 to sample; do_sample=False takes the likeliest token")
    if not settings.do_sample and settings.num_return_sequences > settings.num_beams:
        raise InputError(
            f"num_return_sequences ({settings.num_return_sequences}) must not exceed "
            f"num_beams ({settings.num_beams}) without do_sample"
        )
