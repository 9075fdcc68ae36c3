"""Seeded sampling with temperature, top-k and top-p."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence, Set
from itertools import accumulate
from random import Random

import numpy as np

from kinference.text.logits import Candidate, Logits
from kinference.text.search import Hypothesis, Search, StopTest, best_allowed
from kinference.text.settings import Settings

_SMALL_TOP_K = 256


class Sampling(Search):
    """Draws `num_return_sequences` independent samples, which share the prompt's beam until the first token.

    The random numbers depend on the seed and on `identity`, the request's input, and on nothing else.
    """

    def __init__(
        self, settings: Settings, prompt: list[int], max_length: int, stops: StopTest | None, identity: list[int]
    ) -> None:
        super().__init__(settings, prompt, max_length, stops)
        seed, count = settings.seed, settings.num_return_sequences
        self._randoms = [Random(None if seed is None else f"{seed} {i} {identity}") for i in range(count)]
        self._live = dict.fromkeys(range(count), 0)  # each unfinished sample's beam
        self._results: dict[int, Hypothesis] = {}

    def force(self, tokens: Sequence[int]) -> list[Candidate]:
        return [(self.scores[beam], beam, self._randoms[i].choice(tokens)) for i, beam in self._live.items()]

    def choose(self, logits: Logits, row: int, offsets: list[float], banned: list[Set[int]]) -> list[Candidate]:
        """One candidate for each live sample, or none at all if some sample has no token left."""
        draw = self._from_best if 0 < self.settings.top_k <= _SMALL_TOP_K else self._from_row
        candidates = []
        for sample, beam in self._live.items():
            drawn = draw(logits, row + beam, banned[beam], self._randoms[sample].random())
            if drawn is None:
                return []
            candidates.append((drawn[0] + offsets[beam], beam, drawn[1]))
        return candidates

    def _from_best(self, logits: Logits, row: int, banned: Set[int], chance: float) -> tuple[float, int] | None:
        settings = self.settings
        best = best_allowed(logits, row, [0.0], [banned], settings.top_k)
        if not best:
            return None
        peak = best[0][0]
        sums = list(accumulate([math.exp((logit - peak) / settings.temperature) for logit, _, _ in best]))
        last = bisect_left(sums, settings.top_p * sums[-1])
        logit, _, token = best[bisect_right(sums, chance * sums[last], hi=last)]
        return logit, token

    def _from_row(self, logits: Logits, row: int, banned: Set[int], chance: float) -> tuple[float, int] | None:
        settings = self.settings
        if banned:
            logits.set(row, list(banned), -np.inf)
        values, tokens = logits.row(row)
        peak = float(values.max())
        if peak == -np.inf:
            return None

        def running_sums(chosen: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore", under="ignore"):
                return np.exp((chosen.astype(np.float64) - peak) / settings.temperature).cumsum()

        if settings.top_k or settings.top_p < 1:
            falling = np.sort(values)[::-1][: settings.top_k or None]
            sums = running_sums(falling)
            kept = values >= falling[sums.searchsorted(settings.top_p * sums[-1])]
            values, tokens = values[kept], tokens[kept]
        sums = running_sums(values)
        at = sums.searchsorted((1 - chance) * sums[-1])
        return float(values[at]), int(tokens[at])

    def update(self, candidates: list[Candidate]) -> None:
        sequences: list[list[int]] = []
        live, self.parents, self.scores = {}, [], []
        for sample, (score, beam, token) in zip(self._live, candidates):
            sequence = self.sequences[beam]
            if reason := self._reason(sequence, token):
                self._results[sample] = self._hypothesis(score, sequence, token, reason)
            else:
                live[sample] = len(sequences)
                sequences.append([*sequence, token])
                self.parents.append(beam)
                self.scores.append(score)
        self.sequences, self._live = sequences, live
        if not sequences:
            self.finished = [self._results[sample] for sample in sorted(self._results)]
