"""The decoding loop: a step that requests join and leave."""

from __future__ import annotations

import os
import threading
from collections import deque
from dataclasses import dataclass
from numbers import Integral
from typing import Any
from weakref import WeakSet

from kinference.errors import InputError
from kinference.text.decoder import Decoder, Move
from kinference.text.request import Request

DEFAULT_BATCH_SIZE = 32
PREFILL_TOKENS = 512  # of prompts and sources, in one step
_GROUPS_A_BATCH = 8  # Newcomers wait until this share of the places is free,
_PATIENCE = 8  # but for no more steps than this.


class SharedDecoder:
    """A decoder that any number of batches take turns on, and the state of the last single prompt."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self.lock = threading.RLock()  # The garbage collector may close an abandoned stream during a step.
        self._kept: tuple[Any, list[int]] | None = None
        self.batches: WeakSet[Batch] = WeakSet()
        _DECODERS.add(self)

    def keep(self, state: Any, tokens: list[int]) -> None:
        """Take over a state whose first beam starts with these tokens."""
        self.decoder.truncate(state, len(tokens))
        self.forget()
        self._kept = state, tokens

    def forget(self) -> None:
        with self.lock:
            kept, self._kept = self._kept, None
            if kept:
                self.decoder.release(kept[0])

    def take(self, prompt: list[int]) -> tuple[Any, int]:
        """Hand over the kept state, or None, and how much of the prompt it holds. That is never all of it."""
        kept, self._kept = self._kept, None
        if kept is None:
            return None, 0
        state, tokens = kept
        most = min(len(tokens), len(prompt) - 1)
        return state, next((at for at in range(most) if tokens[at] != prompt[at]), most)


_DECODERS: WeakSet[SharedDecoder] = WeakSet()


def _unlock_decoders() -> None:
    """A child lacks the threads that were in a step. Like an interrupted one, such a step harms no other."""
    for shared in _DECODERS:
        shared.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_decoders)


@dataclass(eq=False)
class _Running:
    request: Request
    reuse: bool
    state: Any = None
    fed: int = 0  # the tokens that each of the state's beams holds


class Batch:
    """Runs up to `batch_size` requests at once, each with its own settings, in the order in which they came.

    Any thread may add or cancel a request. `len` counts those that run or wait. In an `isolating` batch, a
    failed step is repeated for each request alone. Those that fail again leave, and `result` raises their error.
    """

    def __init__(
        self,
        shared: SharedDecoder,
        batch_size: int = DEFAULT_BATCH_SIZE,
        prefill_tokens: int = PREFILL_TOKENS,
        isolating: bool = False,
    ) -> None:
        for name, value in (("batch_size", batch_size), ("prefill_tokens", prefill_tokens)):
            if not isinstance(value, Integral) or value < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")
        self._shared = shared
        self._decoder = shared.decoder
        self._batch_size = batch_size
        self._prefill_tokens = prefill_tokens
        self._isolating = isolating
        self._waiting: deque[_Running] = deque()
        self._running: list[_Running] = []
        self._steps_waited = 0
        shared.batches.add(self)

    def __len__(self) -> int:
        return len(self._waiting) + len(self._running)

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, request: Request, reuse: bool = False) -> None:
        """With `reuse`, the request starts from the kept state and leaves its own in that place."""
        self._waiting.append(_Running(request, reuse and request.source is None))

    def step(self) -> list[Request]:
        """Admit newcomers, run the model once, and return the requests that left, finished or cancelled.

        If this raises, the running requests are cancelled and their states released. The waiting ones remain.
        """
        with self._shared.lock:
            try:
                left = self._retire()
                left += self._admit()
                try:
                    self._advance(self._running)
                except Exception:
                    if not self._isolating:
                        raise
                    self._advance_apart()
                return left + self._retire()
            except BaseException:
                for each in self._running:
                    each.reuse = False
                self._cancel_running()
                raise

    def close(self) -> None:
        """Cancel all requests."""
        with self._shared.lock:
            self._cancel_running()
            while self._waiting:
                self._waiting.popleft().request.cancel()

    def _admit(self) -> list[Request]:
        """Start a group of waiting requests. Returns those that turn out to need no step."""
        waiting, free = self._waiting, self._batch_size - len(self._running)
        if not waiting or not free:
            return []
        if free < min(len(waiting), self._batch_size // _GROUPS_A_BATCH) and self._steps_waited < _PATIENCE:
            self._steps_waited += 1
            return []
        self._steps_waited = 0
        budget = self._prefill_tokens
        budget -= sum(max(0, len(each.request.search.prompt) - each.fed) for each in self._running)
        left = []
        while waiting and len(self._running) < self._batch_size and budget > 0:
            each = waiting.popleft()
            request = each.request
            if request.cancelled or request.finished:
                left.append(request)
                continue
            self._running.append(each)
            request.started = True
            if each.reuse:
                each.state, each.fed = self._shared.take(request.tokens)
                request.reused_tokens = each.fed
                if each.state is not None:
                    self._decoder.truncate(each.state, each.fed)
            budget -= len(request.tokens) - each.fed
        return left

    def _advance(self, running: list[_Running]) -> None:
        if not running:
            return
        if fresh := [each for each in running if each.state is None]:
            for each, state in zip(fresh, self._decoder.begin([each.request.source for each in fresh])):
                each.state = state
        moves, searching = [], []
        budget, row = self._prefill_tokens, 0
        for each in running:
            search = each.request.search
            parents = search.parents
            if each.fed >= len(search.prompt):
                tokens = [sequence[-1:] for sequence in search.sequences]
            elif len(search.sequences[0]) > len(search.prompt):  # It lost its state in a step that failed.
                tokens, parents = search.sequences, [0] * len(search.sequences)
            else:
                tokens = [search.prompt[each.fed : each.fed + max(budget, 1)]]
                budget -= len(tokens[0])
            moves.append(Move(each.state, parents, tokens))
            each.fed += len(tokens[0])
            if each.fed >= len(search.prompt):
                searching.append((search, row))
            row += len(tokens)
        logits = self._decoder.step(moves)
        for search, row in searching:
            search.advance(logits, row)

    def _advance_apart(self) -> None:
        """The states of a failed step are spoiled, but each search still knows its beams' tokens."""
        for each in self._running:
            if each.state is not None:
                self._decoder.release(each.state)
            each.state, each.fed, each.reuse = None, 0, False
        for each in self._running:
            try:
                self._advance([] if each.request.finished else [each])
            except Exception as error:
                each.request.error = error
                each.request.cancel()

    def _cancel_running(self) -> None:
        for each in self._running:
            each.request.cancel()
        self._retire()

    def _retire(self) -> list[Request]:
        leaving = [each for each in self._running if each.request.cancelled or each.request.finished]
        for each in leaving:
            # The garbage collector clears weak references before it closes an abandoned stream. The cache
            # has then given up that batch's slots.
            if each.reuse and self in self._shared.batches:
                self._shared.keep(each.state, _known_tokens(each))
            elif each.state is not None:
                self._decoder.release(each.state)
            each.state, each.reuse = None, False
            self._running.remove(each)
        return [each.request for each in leaving]


def _known_tokens(running: _Running) -> list[int]:
    """What the state's first beam is known to hold: the prompt, and the new tokens if it is the only beam."""
    search = running.request.search
    tokens = search.prompt
    if search.settings.num_beams == search.settings.num_return_sequences == 1:
        if search.sequences:
            tokens = search.sequences[0]
        elif search.finished:
            tokens = tokens + search.finished[0].tokens
    return tokens[: running.fed]
