"""Small patterns of nodes, written as expressions: `x * op("Sigmoid", x)`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import permutations
from typing import TypeAlias

import numpy as np

from kinference.graph import Node, Value
from kinference.optimize.rewriter import Rewriter, Rule

Bindings: TypeAlias = dict[str, Value]
Matcher: TypeAlias = Callable[[Rewriter, Value, Bindings], Iterator[Bindings]]
Condition: TypeAlias = Callable[[Rewriter, Node], bool]

_COMMUTATIVE = {"Add", "Mul"}


class Pattern:
    """`matches` yields each way in which a value fits, with the variables that this binds."""

    def __init__(self, matches: Matcher) -> None:
        self.matches = matches

    def match(self, graph: Rewriter, value: Value) -> Bindings | None:
        return next(self.matches(graph, value, {}), None)

    def __add__(self, other: Pattern | float) -> Pattern:
        return op("Add", self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return op("Sub", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return op("Mul", self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return op("Div", self, other)

    def __or__(self, other: Pattern) -> Pattern:
        def matches(graph: Rewriter, value: Value, bound: Bindings) -> Iterator[Bindings]:
            yield from self.matches(graph, value, bound)
            yield from other.matches(graph, value, bound)

        return Pattern(matches)


def variable(name: str) -> Pattern:
    """Any value, the same one wherever the name recurs."""

    def matches(graph: Rewriter, value: Value, bound: Bindings) -> Iterator[Bindings]:
        if bound.get(name, value) is value:
            yield {**bound, name: value}

    return Pattern(matches)


def scalar_of(value: Value | None) -> float | None:
    """The number in a constant of rank 0, which cannot change a shape by broadcasting."""
    return value.scalar() if value is not None and value.rank == 0 else None


def _in_16_bits(number: float) -> tuple[float, float]:
    """The nearest float16 and bfloat16."""
    fraction, exponent = math.frexp(number)
    return float(np.float16(number)), math.ldexp(round(fraction * 256), exponent - 8)


def _number(expected: float) -> Pattern:
    def matches(graph: Rewriter, value: Value, bound: Bindings) -> Iterator[Bindings]:
        found = scalar_of(value)
        if found is not None and (
            math.isclose(found, expected, rel_tol=5e-7)
            or (graph.context.widened and found in _in_16_bits(expected))
        ):
            yield bound

    return Pattern(matches)


class Operation(Pattern):
    def __init__(self, name: str, operands: list[Pattern], where: Condition | None) -> None:
        self.name, self.operands, self.where = name, operands, where
        super().__init__(self._matches_value)

    def _matches_value(self, graph: Rewriter, value: Value, bound: Bindings) -> Iterator[Bindings]:
        node = graph.producer(value, self.name)
        return iter(()) if node is None else self.matches_node(graph, node, bound)

    def matches_node(self, graph: Rewriter, node: Node, bound: Bindings) -> Iterator[Bindings]:
        if self.where is None or self.where(graph, node):
            yield from self._matches_inputs(graph, node.inputs, 0, bound)
            if self.name in _COMMUTATIVE:
                yield from self._matches_inputs(graph, node.inputs[::-1], 0, bound)

    def _matches_inputs(
        self, graph: Rewriter, inputs: list[Value | None], index: int, bound: Bindings
    ) -> Iterator[Bindings]:
        if index == len(self.operands):
            yield bound
        elif (value := inputs[index]) is not None:
            for more in self.operands[index].matches(graph, value, bound):
                yield from self._matches_inputs(graph, inputs, index + 1, more)


def op(name: str, *operands: Pattern | float, where: Condition | None = None) -> Operation:
    """A standard operator whose first inputs fit the operands. A number stands for a constant of rank 0."""
    return Operation(name, [each if isinstance(each, Pattern) else _number(each) for each in operands], where)


def products(*factors: Pattern | float) -> list[Operation]:
    """Every way to multiply three factors."""
    orders = [order for order in permutations(range(3)) if order[0] < order[1]]
    return [op("Mul", op("Mul", factors[a], factors[b]), factors[c]) for a, b, c in orders]


def any_of(patterns: Sequence[Pattern]) -> Pattern:
    return reduce(Pattern.__or__, patterns)


def fusion(pattern: Operation, build: Callable[..., Value | None]) -> Rule:
    """A rule that calls `build(rewriter, **variables)` where the pattern's result is float32."""

    def apply(graph: Rewriter, node: Node) -> Value | None:
        if node.outputs[0].dtype == np.float32:
            for bound in pattern.matches_node(graph, node, {}):
                if (result := build(graph, **bound)) is not None:
                    return result
        return None

    return Rule(pattern.name, apply, rounds_differently=True)
