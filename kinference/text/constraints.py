"""Which tokens the settings force, ban or penalize next."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set

import numpy as np

from kinference.text.logits import Logits
from kinference.text.settings import Settings


class Constraints:
    """For sequences that start as `prompt_length` tokens and may grow to `max_length`."""

    def __init__(self, settings: Settings, prompt_length: int, max_length: int) -> None:
        self._settings = settings
        self._max_length = max_length
        ends = frozenset(settings.eos_token_id)
        words = settings.bad_words_ids
        self._always = frozenset(settings.suppress_tokens) | ({w[0] for w in words if len(w) == 1} - ends)
        self._while_short = self._always | ends
        self._phrases = [(list(word[:-1]), word[-1]) for word in words if len(word) > 1]
        least = settings.min_new_tokens
        self._min_length = settings.min_length if least is None else prompt_length + least
        self._first_free = prompt_length + (prompt_length == 1 and settings.forced_bos_token_id is not None)

    def forced(self, length: int) -> Sequence[int]:
        """The only tokens that may follow `length` others. Empty if the model chooses."""
        settings = self._settings
        if length == self._max_length - 1 and settings.forced_eos_token_id:
            return sorted(set(settings.forced_eos_token_id))
        if length == 1 and settings.forced_bos_token_id is not None:
            return [settings.forced_bos_token_id]
        return ()

    def banned(self, sequences: Sequence[list[int]]) -> list[Set[int]]:
        """The tokens that may not follow each of these equally long sequences."""
        length = len(sequences[0])
        common = self._while_short if length < self._min_length else self._always
        if length == self._first_free:
            common = common.union(self._settings.begin_suppress_tokens)
        size = self._settings.no_repeat_ngram_size
        if not size and not self._phrases:
            return [common] * len(sequences)
        return [common.union(_repeats(each, size), self._completions(each)) for each in sequences]

    def _completions(self, sequence: list[int]) -> list[int]:
        length = len(sequence)
        return [last for start, last in self._phrases if len(start) < length and sequence[-len(start) :] == start]


def _repeats(sequence: list[int], size: int) -> Sequence[int]:
    """The tokens that would complete an n-gram which the sequence already has."""
    if not 0 < size <= len(sequence):
        return ()
    if size == 1:
        return sequence
    start, last = sequence[1 - size :], sequence[-1]
    found = []
    at = sequence.index(last, size - 2) + 1
    while at < len(sequence):
        if sequence[at + 1 - size : at] == start:
            found.append(sequence[at])
        at = sequence.index(last, at) + 1
    return found


def penalize(logits: Logits, row: int, tokens: list[int], penalty: float, origin: float) -> None:
    """Scale these tokens' logits, measured from `origin`."""
    ids = np.array(tokens, np.int64)
    relative = logits.get(row, ids) - np.float64(origin)
    scaled = relative * np.where(relative < 0, penalty, 1 / penalty)
    logits.set(row, ids, scaled + origin)


def probability(logits: Logits, row: int, tokens: list[int]) -> float:
    """Of these tokens together, by the normalizer that the model gave."""
    normalizer = logits.normalizers[row]
    values = logits.get(row, tokens).tolist() if tokens else []
    return sum(math.exp(min(logit - normalizer, 600)) for logit in values)


def renormalized(logits: Logits, row: int, added: float, banned: Set[int]) -> float:
    """A row's log-sum-exp without the banned tokens, after a penalty has `added` to its probabilities."""
    normalizer = logits.normalizers[row]
    tokens = list(banned)
    if 0.1 < (left := 1 + added - probability(logits, row, tokens)) < 1e100:
        return normalizer + math.log(left)
    # The subtraction has lost digits, or a probability was too large to hold.
    values, columns = logits.row(row)
    values = values[~np.isin(columns, tokens)].astype(np.float64)
    peak = values.max(initial=-np.inf)
    return float(peak + np.log(np.exp(values - peak).sum())) if peak > -np.inf else normalizer
