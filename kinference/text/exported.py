"""The decoder of last resort: the model as it was exported, a request at a time, through its past and present."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinference.engine import InferenceEngine
from kinference.errors import InputError, ModelError, UnsupportedError
from kinference.graph.signature import ValueInfo
from kinference.loading import ModelSource
from kinference.model import Model
from kinference.text import signature
from kinference.text.decoder import Decoder, Move
from kinference.text.device import Array, StepDevice
from kinference.text.logits import Logits
from kinference.text.signature import LOGITS

_PLAIN_INPUTS = {signature.TOKENS, signature.MASK, signature.POSITIONS, signature.TOKEN_TYPES}
_DECODER_INPUTS = {signature.SOURCE, signature.SOURCE_MASK, signature.CACHE_POSITIONS, signature.CACHE_SWITCH}


@dataclass(eq=False)
class _State:
    source: Array | None  # the encoder's output, [1, source tokens, width]
    tokens: np.ndarray = field(default_factory=lambda: np.empty((1, 0), np.int64))  # [beams, length]
    past: dict[str, Array] = field(default_factory=dict)  # by input name. If empty, all tokens run again


class ExportedDecoder(Decoder):
    """`decoder` takes a whole sequence. In a split export, `cached` takes one more token and a past.

    `tokens` restricts the search to those, which are distinct and rising. With a `device`, the pasts and the
    logits stay there.
    """

    def __init__(
        self,
        engine: InferenceEngine,
        decoder: ModelSource,
        cached: ModelSource | None = None,
        encoder: ModelSource | None = None,
        tokens: np.ndarray | None = None,
        device: StepDevice | None = None,
    ) -> None:
        self._upload = device.upload if device else np.asarray
        self._logits = device.logits if device else Logits
        self._in_use = device.in_use if device else nullcontext
        self._first = engine.load_model(decoder)
        self._later = self._first if cached is None else engine.load_model(cached)
        self._encoder = None if encoder is None else engine.load_model(encoder)
        self._tokens = tokens
        self._check_signatures()
        self._presents = _presents(self._first, self._later)
        # A graph of its own for later steps is traced with one new token, and may be wrong for more.
        names = {info.name for info in self._first.inputs}
        self._extends_by_many = cached is None and signature.CACHE_SWITCH not in names
        self._can_cut = all(_heads_and_size(info) for info in self._later.inputs if info.name in self._presents)
        self.vocabulary_size = self._count_logits()
        signature.check_subset(tokens, self.vocabulary_size)

    def _check_signatures(self) -> None:
        for model in filter(None, (self._first, self._later, self._encoder)):
            known = _PLAIN_INPUTS if model is self._encoder else _PLAIN_INPUTS | _DECODER_INPUTS
            for info in model.inputs:
                if info.name not in known and not signature.is_past(info) and not info.optional:
                    raise UnsupportedError(f"cannot generate text with a model that has the input {info.name!r}")
            if all(info.name != signature.TOKENS for info in model.inputs):
                raise UnsupportedError(f"cannot generate text with a model without the input {signature.TOKENS!r}")
        if not any(
            info.name == LOGITS and (not info.shape or len(info.shape) == 3) for info in self._first.outputs
        ):
            raise ModelError(f"the model gives no {LOGITS} for each token; export it for generating text")
        if any(info.name == signature.SOURCE for info in self._first.inputs) != (self._encoder is not None):
            raise ModelError("is_encoder_decoder in config.json does not fit the decoder's inputs")

    def _count_logits(self) -> int:
        shape = next(info.shape for info in self._first.outputs if info.name == LOGITS)
        if shape and isinstance(shape[-1], int) and shape[-1] > 0:
            return shape[-1]
        with self._in_use():
            return self._advance(Move(self.begin([[0]])[0], [0], [[0]])).shape[1]

    def begin(self, sources: Sequence[Sequence[int] | None]) -> list[_State]:
        with self._in_use():
            return [_State(self._encode(source)) for source in sources]

    def _encode(self, source: Sequence[int] | None) -> Array | None:
        if self._encoder is None:
            return None
        if source is None or not len(source):
            raise InputError("an encoder needs at least one token")
        name = self._encoder.outputs[0].name
        return self._predict(self._encoder, _State(None), np.array([source]), 0, [name])[name]

    def _predict(
        self, model: Model, state: _State, tokens: np.ndarray, known: int, outputs: list[str]
    ) -> dict[str, Array]:
        feed = _feed(model, state, tokens, known)
        feed[signature.TOKENS] = self._upload(feed[signature.TOKENS])  # the results then stay where these are
        return model.predict(feed, outputs)

    def step(self, moves: Sequence[Move]) -> Logits:
        with self._in_use():
            values = np.concatenate([self._advance(move) for move in moves], dtype=np.float32)
            return self._logits(values if self._tokens is None else values.take(self._tokens, 1), self._tokens)

    def _advance(self, move: Move) -> Array:
        state, parents, new = move.state, list(move.parents), np.array(move.tokens, np.int64)
        if new.shape[1] > 1 and not self._extends_by_many:
            state.past = {}
        if parents != list(range(len(state.tokens))):
            state.past = {name: _of_beams(array, parents, len(state.tokens)) for name, array in state.past.items()}
        known = state.tokens.shape[1] if state.past else 0
        state.tokens = np.concatenate([state.tokens[parents], new], axis=1)
        model = self._later if known else self._first
        # The source's keys are made once: the cached branch of a merged export returns dummies for them.
        renewed = {past: name for past, name in self._presents.items() if not (known and _is_of_source(past))}
        results = self._predict(model, state, state.tokens[:, known:], known, [LOGITS, *renewed.values()])
        state.past.update({past: results[name] for past, name in renewed.items()})
        return results[LOGITS][:, -1]

    def truncate(self, state: _State, length: int) -> None:
        state.tokens = state.tokens[:1, :length]
        kept = state.past if length and self._can_cut else {}
        state.past = {name: x[:1] if _is_of_source(name) else x[:1, :, :length] for name, x in kept.items()}

    def release(self, state: _State) -> None:
        self.truncate(state, 0)
        state.source = None


def _presents(first: Model, later: Model) -> dict[str, str]:
    """The output that continues each past. Empty unless all have one."""
    outputs = [info.name for info in first.outputs if info.name.startswith("present")]
    by_place = {name.removeprefix("present").removeprefix("_key_values"): name for name in outputs}
    places = {
        info.name: info.name.removeprefix("past").removeprefix("_key_values")
        for info in later.inputs
        if signature.is_past(info)
    }
    return (
        {past: by_place[place] for past, place in places.items()} if by_place.keys() >= {*places.values()} else {}
    )


def _is_of_source(past: str) -> bool:
    return ".encoder." in past


def _heads_and_size(info: ValueInfo) -> tuple[int, int] | None:
    """Those of a past in the usual layout, [beams, heads, tokens, size]."""
    shape: Any = info.shape or ()
    return (shape[1], shape[3]) if len(shape) == 4 and all(isinstance(n, int) for n in shape[1::2]) else None


def _of_beams(past: Array, parents: list[int], beams: int) -> Array:
    """Some exports fold the heads into the first axis."""
    return past.reshape(beams, -1, *past.shape[1:])[parents].reshape(-1, *past.shape[1:])


def _empty_past(info: ValueInfo, beams: int) -> np.ndarray:
    shape = [size if isinstance(size, int) else 0 for size in (info.shape or ())[1:]]
    if shape.count(0) != 1:
        raise UnsupportedError(f"cannot tell which axis of the input {info.name!r} holds the earlier tokens")
    return np.zeros((beams, *shape), info.dtype)


def _feed(model: Model, state: _State, tokens: np.ndarray, known: int) -> dict[str, Array]:
    """For these tokens, which follow `known` others."""
    beams, count = tokens.shape
    positions = np.arange(known, known + count)
    arrays = {
        signature.TOKENS: tokens,
        signature.MASK: np.ones((beams, known + count)),
        signature.POSITIONS: np.tile(positions, (beams, 1)),
        signature.TOKEN_TYPES: np.zeros_like(tokens),
        signature.CACHE_POSITIONS: positions,
        **state.past,
    }
    if state.source is not None:
        arrays[signature.SOURCE] = np.broadcast_to(state.source, (beams, *state.source.shape[1:]))
        arrays[signature.SOURCE_MASK] = np.ones((beams, state.source.shape[1]))
    for info in model.inputs:
        if info.name == signature.CACHE_SWITCH:
            arrays[info.name] = np.full((1,) * len(info.shape or ()), known > 0)
        elif signature.is_past(info) and not known:
            arrays[info.name] = _empty_past(info, beams)
    fed = [(info, arrays[info.name]) for info in model.inputs if info.name in arrays]
    return {info.name: array.astype(info.dtype or array.dtype, copy=False) for info, array in fed}
