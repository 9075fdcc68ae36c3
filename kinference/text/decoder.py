"""What a search needs from a model: the next token's logits for sequences that it extends a step at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from kinference.text.logits import Logits


class Move(NamedTuple):
    """One request's part of a step. Its new beam i continues old beam `parents[i]` with `tokens[i]`.

    A new state has one empty beam. All beams get equally many tokens, and at least one.
    """

    state: Any
    parents: Sequence[int]
    tokens: Sequence[Sequence[int]]


class Decoder(ABC):
    """Holds the keys and values of any number of requests. One thread at a time may use it.

    If a step fails or is interrupted, the states that were in it can only be released.
    """

    @abstractmethod
    def begin(self, sources: Sequence[Sequence[int] | None]) -> list[Any]:
        """A state for each request. An encoder-decoder encodes the sources; a decoder alone gets None."""

    @abstractmethod
    def step(self, moves: Sequence[Move]) -> Logits:
        """The logits after each new beam's last token, one row a beam, in the order of the moves."""

    @abstractmethod
    def truncate(self, state: Any, length: int) -> None:
        """Keep only the first beam's first `length` tokens."""

    @abstractmethod
    def release(self, state: Any) -> None:
        """Free a state. Releasing it again does nothing."""
