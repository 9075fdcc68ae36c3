"""Symbolic dimensions: integer polynomials over sizes that are known only at run time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # sorted symbols, repeated for powers


class Size:
    """A polynomial with at least one symbol; arithmetic returns a plain int when the symbols cancel.

    A symbol is a number and stands for a non-negative integer. Symbols from 0 up index the sizes of the
    feed; negative ones stand for sizes that only running the model reveals. `==` compares polynomials,
    so true means always equal and false means not known to be.
    """

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    @staticmethod
    def symbol(number: int) -> Size:
        return Size({(number,): 1})

    def evaluate(self, feed_sizes: Sequence[int]) -> int:
        total = 0
        for monomial, term in self.terms.items():
            for symbol in monomial:
                term *= feed_sizes[symbol]
            total += term
        return total

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, coefficient in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _collect(terms)

    def __mul__(self, other: Dim) -> Dim:
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _collect(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def sides(self) -> tuple[Dim, Dim]:
        """The polynomials low and high, without negative terms, for which this one is high - low."""
        high = _collect({monomial: max(coefficient, 0) for monomial, coefficient in self.terms.items()})
        return high - self, high

    def describe(self, names: Sequence[str] = ()) -> str:
        def name(symbol: int) -> str:
            return "?" if symbol < 0 else names[symbol] if symbol < len(names) else f"s{symbol}"

        parts = []
        for monomial, coefficient in sorted(self.terms.items(), key=lambda term: (-len(term[0]), term[0])):
            number = [str(coefficient)] if coefficient != 1 or not monomial else []
            parts.append("*".join([*number, *map(name, monomial)]))
        return " + ".join(parts).replace("+ -", "- ").replace(" 1*", " ")

    __repr__ = describe


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def _terms(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Size) else {(): int(dim)}


def _collect(terms: dict[Monomial, int]) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Size(terms) if any(terms) else terms.get((), 0)


def from_feed(dim: Dim) -> bool:
    """Whether the feed's shapes alone decide this dimension."""
    return not isinstance(dim, Size) or all(not monomial or monomial[0] >= 0 for monomial in dim.terms)


def never_negative(dim: Dim) -> bool:
    return all(coefficient >= 0 for coefficient in _terms(dim).values())


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def divide_exactly(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial q with q * divisor == dividend, or None if there is none."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(_terms(dim).items(), key=lambda term: (len(term[0]), term[0]))

    if divisor == 0:
        return None
    head, head_coefficient = leading(divisor)
    quotient: Dim = 0
    while dividend != 0:
        monomial, coefficient = leading(dividend)
        rest = list(monomial)
        for symbol in head:
            if symbol not in rest:
                return None
            rest.remove(symbol)
        if coefficient % head_coefficient:
            return None
        term = _collect({tuple(rest): coefficient // head_coefficient})
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient
