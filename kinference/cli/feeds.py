"""Fill in the inputs that a user should not have to write: masks, positions, pasts, and random data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kinference.cli.sizes import evaluate, symbols
from kinference.errors import InputError
from kinference.graph.signature import ValueInfo
from kinference.text.signature import CACHE_SWITCH, MASK, POSITIONS, TOKEN_TYPES, TOKENS, is_past

Feed = dict[str, Any]

DEFAULT_TOKENS = 32
_IMAGE_AXES = {1: 3, 2: 224, 3: 224}


def token_input(inputs: Sequence[ValueInfo]) -> ValueInfo | None:
    """The input that takes token ids, if the model has one."""
    candidates = [
        info
        for info in inputs
        if info.dtype is not None and info.dtype.kind in "iu" and len(info.shape or ()) == 2
        if info.name not in (MASK, TOKEN_TYPES, POSITIONS)
    ]
    return next((info for info in inputs if info.name == TOKENS), candidates[0] if candidates else None)


def token_feed(inputs: Sequence[ValueInfo], sequences: Sequence[Sequence[int]], pad_left: bool = False) -> Feed:
    """Token ids as one padded batch, with its mask."""
    target = token_input(inputs)
    if target is None:
        raise InputError(f"the model takes no token ids; its inputs are {', '.join(i.name for i in inputs)}")
    longest = max(map(len, sequences))
    ids, mask = np.zeros((2, len(sequences), longest), np.int64)
    for row, sequence in enumerate(sequences):
        columns = slice(longest - len(sequence), None) if pad_left else slice(len(sequence))
        ids[row, columns], mask[row, columns] = sequence, 1
    mask_input = next((info for info in inputs if info.name == MASK), None)
    if mask_input is not None:
        return {target.name: ids, MASK: mask.astype(mask_input.dtype or np.int64)}
    if not mask.all():
        raise InputError(f"the model has no {MASK}, so texts of different lengths cannot share a batch")
    return {target.name: ids}


def complete_feed(
    inputs: Sequence[ValueInfo],
    given: Feed,
    *,
    generate: bool = False,
    dims: Mapping[str, int] | None = None,
    batch: int = 1,
    tokens: int = DEFAULT_TOKENS,
) -> Feed:
    """Add the masks, token types, positions, pasts and cache switch that `given` lacks.

    With `generate`, every other missing input gets seeded random data. A free axis takes its size from the given
    arrays, else from `dims`, else from a default: `batch`, `tokens`, 0 for a past, 224 for an image.
    """
    filler = _Filler(inputs, given, dims or {}, batch, tokens)
    missing = [info for info in inputs if info.name not in given and not info.optional]
    rules = {
        MASK: filler.mask,
        TOKEN_TYPES: filler.zeros,
        POSITIONS: filler.positions,
        CACHE_SWITCH: filler.switch,
    }
    for info in missing:
        if is_past(info) or (generate and info.name not in rules):
            filler.feed[info.name] = filler.random(info)
    for info in sorted(missing, key=lambda info: info.name == POSITIONS):  # positions are read from the mask
        if info.name in rules:
            filler.feed[info.name] = rules[info.name](info).astype(info.dtype)
    return filler.feed


class _Filler:
    def __init__(
        self, inputs: Sequence[ValueInfo], given: Feed, dims: Mapping[str, int], batch: int, tokens: int
    ) -> None:
        self.inputs, self.feed = inputs, dict(given)
        self.generator = np.random.default_rng(0)
        _check_dims(inputs, dims)
        self.sizes = dict(dims)
        for info in inputs:
            for axis, size in zip(info.shape or (), self.fed_shape(info)):
                if isinstance(axis, str):
                    self.sizes[axis] = size
        self.batch, self.tokens = self.token_shape() or (batch, tokens)

    def fed_shape(self, info: ValueInfo) -> tuple[int, ...]:
        return getattr(self.feed.get(info.name), "shape", ())

    def token_shape(self) -> tuple[int, ...] | None:
        target = token_input(self.inputs)
        shape = self.fed_shape(target) if target else ()
        return shape if len(shape) == 2 else None

    def past_length(self) -> int:
        shapes = (self.fed_shape(info) for info in self.inputs if is_past(info))
        return next((shape[-2] for shape in shapes if len(shape) >= 2), 0)

    def shape(self, info: ValueInfo) -> tuple[int, ...]:
        if info.kind != "tensor" or info.shape is None or info.dtype is None:
            raise InputError(f"cannot make up the input {info.name!r}: it is no tensor of known rank; use --input")
        return tuple(self.axis_size(info, position, axis) for position, axis in enumerate(info.shape))

    def axis_size(self, info: ValueInfo, position: int, axis: int | str | None) -> int:
        if isinstance(axis, str):
            for name in symbols(axis):
                self.sizes.setdefault(name, self.default_size(info, position, name))
            return evaluate(axis, self.sizes)
        return self.default_size(info, position, "") if axis is None or axis < 0 else axis

    def default_size(self, info: ValueInfo, position: int, name: str) -> int:
        words = name.lower()
        if "batch" in words:
            return self.batch
        if "past" in words or (is_past(info) and position == len(info.shape or ()) - 2):
            return 0
        if any(word in words for word in ("seq", "time", "token", "length")):
            return self.tokens
        if "channel" in words:
            return _IMAGE_AXES[1]
        if position == 0:
            return self.batch
        return _IMAGE_AXES[position] if len(info.shape or ()) == 4 else self.tokens

    def random(self, info: ValueInfo) -> np.ndarray:
        shape, dtype = self.shape(info), np.dtype(info.dtype)
        try:
            if dtype.kind == "O":
                return np.full(shape, "text", object)
            if dtype.kind == "b" or "mask" in info.name or (dtype.kind in "iu" and not shape):
                return np.ones(shape, dtype)
            if dtype.kind in "iu":  # may index a table of any size, and 0 and 1 fit them all
                return self.generator.integers(0, 2, shape).astype(dtype)
            return self.generator.standard_normal(shape, np.float32).astype(dtype)
        except ValueError as error:
            raise InputError(f"cannot make up the input {info.name!r} with shape {list(shape)}: {error}") from None

    def shape_like_tokens(self, info: ValueInfo, extra: int = 0) -> tuple[int, ...]:
        # Merged decoders declare their mask as long as the new tokens, although it covers the past too.
        tokens = self.token_shape()
        if tokens is None or (info.shape is not None and len(info.shape) != 2):
            return self.shape(info)
        return tokens[0], tokens[1] + extra

    def mask(self, info: ValueInfo) -> np.ndarray:
        return np.ones(self.shape_like_tokens(info, extra=self.past_length()))

    def zeros(self, info: ValueInfo) -> np.ndarray:
        return np.zeros(self.shape_like_tokens(info))

    def positions(self, info: ValueInfo) -> np.ndarray:
        shape, past = self.shape_like_tokens(info), self.past_length()
        mask = self.feed.get(MASK)
        if isinstance(mask, np.ndarray) and mask.shape == (*shape[:-1], past + shape[-1]):
            return np.maximum(np.cumsum(mask != 0, axis=-1) - 1, 0)[..., past:]  # padding takes no position
        return np.broadcast_to(np.arange(past, past + shape[-1]), shape)

    def switch(self, info: ValueInfo) -> np.ndarray:
        return np.full(self.shape(info), self.past_length() > 0)


def _check_dims(inputs: Sequence[ValueInfo], dims: Mapping[str, int]) -> None:
    axes = {axis for info in inputs for axis in info.shape or () if isinstance(axis, str)}
    names = {name for axis in axes for name in symbols(axis)}
    if unknown := dims.keys() - names - axes:
        raise InputError(f"no input has an axis {min(unknown)!r}; there are: {', '.join(sorted(names)) or 'none'}")
