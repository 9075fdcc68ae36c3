"""Greedy and beam search for one request. A step adjusts the logits, chooses candidates and updates the beams."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from typing import Literal, NamedTuple, TypeAlias

from kinference.text.constraints import Constraints, penalize, probability, renormalized
from kinference.text.logits import Candidate, Logits
from kinference.text.settings import Settings

FinishReason: TypeAlias = Literal["end", "length", "stop"]
StopTest: TypeAlias = Callable[[list[int], int], bool]  # whether a token completes a stop string after a sequence

_MOST_SKIPPED = 16  # With more banned tokens in a row, overwriting them beats asking for more candidates.


class Hypothesis(NamedTuple):
    score: float
    tokens: list[int]  # the new ones
    reason: FinishReason


class Search(ABC):
    """`sequences` are the live beams, prompt included, and beam i continues the last step's `parents[i]`.

    The search is over when there are none. `finished` then holds its results, the one to prefer first.
    """

    def __init__(self, settings: Settings, prompt: list[int], max_length: int, stops: StopTest | None) -> None:
        self.settings = settings
        self.prompt = prompt
        self.max_length = max_length
        self.sequences = [prompt]
        self.parents = [0]
        self.scores = [0.0]  # sums of log-probabilities
        self.finished: list[Hypothesis] = []
        self._stops = stops
        self._constraints = Constraints(settings, len(prompt), max_length)
        if max_length <= len(prompt):
            self.sequences = []
            self.finished = [Hypothesis(0.0, [], "length")] * settings.num_return_sequences

    def advance(self, logits: Logits, first_row: int) -> None:
        """Take one step, given a row of logits for each live beam."""
        if forced := self._constraints.forced(len(self.sequences[0])):
            self.update(self.force(forced))
        else:
            offsets, banned = self.adjust(logits, first_row)
            self.update(self.choose(logits, first_row, offsets, banned))

    def adjust(self, logits: Logits, first_row: int) -> tuple[list[float], list[Set[int]]]:
        """Apply the penalty. For each beam: what turns a logit into a score, and the tokens to skip."""
        settings = self.settings
        banned = self._constraints.banned(self.sequences)
        normalizers = logits.normalizers[first_row : first_row + len(banned)]
        if settings.repetition_penalty != 1 or settings.renormalize_logits:
            normalizers = [self._rescale(logits, first_row + beam, beam, each) for beam, each in enumerate(banned)]
        for beam, tokens in enumerate(banned):
            if len(tokens) > _MOST_SKIPPED:
                logits.set(first_row + beam, list(tokens), float("-inf"))
                banned[beam] = frozenset()
        return [score - normalizer for score, normalizer in zip(self.scores, normalizers)], banned

    def force(self, tokens: Sequence[int]) -> list[Candidate]:
        """The candidates when only these tokens may follow. They cost nothing."""
        return [(score, beam, token) for beam, score in enumerate(self.scores) for token in tokens]

    @abstractmethod
    def choose(self, logits: Logits, row: int, offsets: list[float], banned: list[Set[int]]) -> list[Candidate]:
        """The continuations to consider."""

    @abstractmethod
    def update(self, candidates: list[Candidate]) -> None:
        """Make candidates the next beams, or results."""

    def _rescale(self, logits: Logits, row: int, beam: int, banned: Set[int]) -> float:
        """Penalize a beam's repetitions, and return the normalizer of its row."""
        penalty, renormalize = self.settings.repetition_penalty, self.settings.renormalize_logits
        normalizer, added = logits.normalizers[row], 0.0
        if penalty != 1:
            seen = list(set(self.sequences[beam]) - banned)
            before = probability(logits, row, seen) if renormalize else 0.0
            # Beam search penalizes log-probabilities, and the other searches logits.
            penalize(logits, row, seen, penalty, normalizer if self.settings.num_beams > 1 else 0.0)
            added = probability(logits, row, seen) - before if renormalize else 0.0
        return renormalized(logits, row, added, banned) if renormalize else normalizer

    def _reason(self, sequence: list[int], token: int) -> FinishReason | None:
        """Why the sequence is over after this token, if it is."""
        full = len(sequence) + 1 >= self.max_length
        if full and self.settings.forced_eos_token_id:
            return "length"
        if self._stops and self._stops(sequence, token):
            return "stop"
        if token in self.settings.eos_token_id:
            return "end"
        return "length" if full else None

    def _hypothesis(self, score: float, sequence: list[int], token: int, reason: FinishReason) -> Hypothesis:
        tokens = [*sequence[len(self.prompt) :], token]
        return Hypothesis(score / len(tokens) ** self.settings.length_penalty, tokens, reason)


def best_allowed(
    logits: Logits, row: int, offsets: list[float], banned: list[Set[int]], n: int
) -> list[Candidate]:
    spare = sum(map(len, banned))
    found = logits.best(row, offsets, n + spare)
    return [each for each in found if each[2] not in banned[each[1]]][:n] if spare else found


class GreedySearch(Search):
    def choose(self, logits: Logits, row: int, offsets: list[float], banned: list[Set[int]]) -> list[Candidate]:
        return best_allowed(logits, row, offsets, banned, 1)

    def update(self, candidates: list[Candidate]) -> None:
        sequence = self.sequences.pop()
        for score, _, token in candidates[:1]:
            if reason := self._reason(sequence, token):
                self.finished.append(self._hypothesis(score, sequence, token, reason))
            else:
                self.sequences, self.scores = [[*sequence, token]], [score]


class BeamSearch(Search):
    def choose(self, logits: Logits, row: int, offsets: list[float], banned: list[Set[int]]) -> list[Candidate]:
        # Enough that `num_beams` go on even if every beam's likeliest tokens are ends.
        count = self.settings.num_beams * max(2, 1 + len(self.settings.eos_token_id))
        return best_allowed(logits, row, offsets, banned, count)

    def update(self, candidates: list[Candidate]) -> None:
        width = self.settings.num_beams
        sequences, parents, scores = [], [], []
        for rank, (score, beam, token) in enumerate(candidates):
            sequence = self.sequences[beam]
            reason = self._reason(sequence, token)
            if reason is None:
                sequences.append([*sequence, token])
                parents.append(beam)
                scores.append(score)
                if len(sequences) == width:
                    break
            elif rank < width:
                self.finished.append(self._hypothesis(score, sequence, token, reason))
                self.finished.sort(key=lambda each: -each.score)
                del self.finished[width:]
        self.sequences, self.parents, self.scores = sequences, parents, scores
        if sequences and len(self.finished) == width and not self._may_improve():
            self.sequences = []

    def _may_improve(self) -> bool:
        """Whether the best live beam is taken to have a chance against the worst result."""
        stopping, penalty = self.settings.early_stopping, self.settings.length_penalty
        if stopping is True:
            return False
        length = self.max_length if stopping == "never" and penalty > 0 else len(self.sequences[0])
        return self.scores[0] / float(min(length - len(self.prompt), 2**40)) ** penalty > self.finished[-1].score
