"""Which words a text has, and which of its tokens each is made of.

tokenizers 1.0 reports no offsets, and hides its normalizer. But however a stretch of text is cut into tokens,
their spellings join to the same string, once the marks for spaces and continuations are left out. So each possible
word is tokenized alone and found in the spelling of the whole. It ends a word if a token ends there too.
"""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from kinference.text.tokenizer import Tokenizer

_CONTROL_SPACES = "\v\f\x1c\x1d\x1e\x1f\x85"  # some tokenizers drop these, and so join their neighbours
_RUNS = re.compile(rf"[\S{_CONTROL_SPACES}]+|\s+")
_IDEOGRAPHS = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f]")
_BYTE_LEVEL_SPACES = "\u0120\u010a\u0109\u010d"  # how it writes a space, LF, a tab and CR
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 1 << 14, 40
_LONGEST_JOINED = 256  # characters that are tried together, before all the rest counts as one
_MOST_UNDONE = 6  # pieces before a mismatch that may be part of it


class Span(NamedTuple):
    start: int  # in characters
    end: int
    tokens: slice


class WordFinder:
    """White space ends a word. Each punctuation mark and ideograph is one too, unless a token reaches across."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, marks = tokenizer, tokenizer.marks()
        self._prefix, self._suffix = marks.continuation, marks.word_end
        spaces = _BYTE_LEVEL_SPACES if marks.byte_level else " " if marks.continuation else "\u2581"
        self._space, self._without_spaces = spaces[0], dict.fromkeys(map(ord, f"{spaces} \n\t\r"))
        self._token = lru_cache(_MOST_REMEMBERED)(self._read_token)
        self._remembered = lru_cache(_MOST_REMEMBERED)(self._spell)

    def find(self, text: str, tokens: Sequence[int]) -> list[Span]:
        """`tokens` are the text's own, without the special ones around them."""
        names, spellings = zip(*map(self._token, tokens)) if tokens else ((), ())
        whole, places = "".join(spellings), list(accumulate(map(len, spellings), initial=0))
        words, start, first = [], 0, 0
        for end, place in self._ends(text, whole):
            after = bisect_left(places, place)
            continues = self._prefix and after < len(names) and names[after].startswith(self._prefix)
            if places[after] != place or (continues and spellings[after] != names[after]):
                continue
            while first < after and not spellings[first] and not self._opens(names, first):
                first += 1
            left, right = self._trimmed(text, start, end)
            if first < after and left < right:
                words.append(Span(left, right, slice(first, after)))
            start, first = end, after
        return words

    def _opens(self, names: Sequence[str], index: int) -> bool:
        """Whether this token is the space before a word, which is then the word's first."""
        return names[index] == self._space and not names[index + 1].startswith(self._space)

    def _ends(self, text: str, whole: str) -> Iterator[tuple[int, int]]:
        """Where words may end, in the text and in its spelling. A mismatch stays within its run of text."""
        runs = self._matched(text, [0, *(run.end() for run in _RUNS.finditer(text))], whole)
        for (start, at), (end, place) in pairwise(runs):
            run = text[start:end]
            if not (run.isascii() and run.isalnum()) and len(cuts := _cuts(run)) > 2:
                inner = self._matched(run, cuts, whole[at:place])[1:-1]
                yield from ((start + cut, at + within) for cut, within in inner)
            yield end, place

    def _matched(self, text: str, cuts: list[int], whole: str) -> list[tuple[int, int]]:
        """The cuts that can be placed in the spelling of the whole, with their places. Both ends are among them.

        A piece that is spelled otherwise in its context, such as part of a special token, joins its neighbours.
        """
        found = [(0, 0)]
        for cut in cuts[1:]:
            least, latest = len(whole) if cut == len(text) else found[-1][1], found[-1][0]
            for kept in range(len(found), max(len(found) - _MOST_UNDONE, 0), -1):
                start, place = found[kept - 1]
                if kept < len(found) and cut - start > _LONGEST_JOINED:
                    continue
                spelling = self._spelling(text[start:cut])
                if whole.startswith(spelling, place) and place + len(spelling) >= least:
                    found[kept:] = [(cut, place + len(spelling))]
                    break
            else:
                if cut - latest > _LONGEST_JOINED:
                    break
        if found[-1][0] < len(text):  # the rest, with the piece before if that took all the spelling
            found[max(bisect_left([place for _, place in found], len(whole)), 1) :] = [(len(text), len(whole))]
        return found

    def _trimmed(self, text: str, start: int, end: int) -> tuple[int, int]:
        while start < end and self._is_blank(text[start]):
            start += 1
        while start < end and self._is_blank(text[end - 1]):
            end -= 1
        return start, end

    def _is_blank(self, character: str) -> bool:
        """A space, or something other than an accent that the tokenizer drops."""
        if character.isalnum() or character.isspace():
            return character.isspace()
        return not unicodedata.category(character).startswith("M") and not self._spelling(character)

    def _spelling(self, text: str) -> str:
        return self._remembered(text) if len(text) <= _LONGEST_REMEMBERED else self._spell(text)

    def _spell(self, text: str) -> str:
        return "".join(self._token(token)[1] for token in self._tokenizer.encode(text, special_tokens=False))

    def _read_token(self, token: int) -> tuple[str, str]:
        name = self._tokenizer.name_of(token)
        bare = name.removeprefix(self._prefix).removesuffix(self._suffix) or name
        return name, bare.translate(self._without_spaces)


def _cuts(run: str) -> list[int]:
    alone = [index for index, character in enumerate(run) if _stands_alone(character)]
    return sorted({0, len(run), *alone, *(index + 1 for index in alone)})


def _stands_alone(character: str) -> bool:
    character = unicodedata.normalize("NFD", character)[0]
    if character in _CONTROL_SPACES or "!" <= character <= "~":
        return not character.isalnum()
    return unicodedata.category(character).startswith("P") or bool(_IDEOGRAPHS.match(character))
