"""A graph that is optimized and bound, with the conditions under which it is right."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kinference.errors import UnsupportedError
from kinference.execution import OperatorFactory, Program, find_definition
from kinference.execution.registry import qualified_name
from kinference.feed import sizes_at
from kinference.graph import FUSED, Dim, Facts, Graph, Node, Size, Value
from kinference.graph.signature import ValueInfo
from kinference.ops.refusals import check_node

if TYPE_CHECKING:
    from kinference.engine import InferenceEngine
    from kinference.loading import ModelFile

_MOST_NARROWINGS = 32


@dataclass(frozen=True)
class PlanStep:
    """One step of a plan. `depth` counts enclosing subgraphs.

    `kernel` is "portable", the name of a native kernel, or "host" for a step that a GPU leaves to the CPU.
    """

    op: str
    kernel: str
    detail: str
    inputs: list[str]
    outputs: list[str]
    depth: int


class Premises(NamedTuple):
    """What a plan is built for."""

    fed: tuple[str, ...] = ()  # the initializers that the feed overrides
    assuming: bool = True  # whether axes of one name are taken to be equal, and passes may add guards
    apart: tuple[tuple[int, int, int], ...] = ()  # input, axis, and which other size of its name the axis has


class Plan:
    @np.errstate(all="ignore")  # a model's constants may hold any value
    def __init__(
        self, engine: InferenceEngine, factory: OperatorFactory, file: ModelFile, premises: Premises
    ) -> None:
        fed = premises.fed
        graph = file.graph(fed)
        self._apart = {(position, axis): other for position, axis, other in premises.apart}
        self.operator_counts = checked_operators(graph)
        self._facts = Facts(premises.assuming)
        self._names: list[str] = []
        self._symbols: dict[str | None, int] = {}  # the first of each name
        self._sources: list[tuple[int, int]] = []  # the input and axis that give each symbol its size
        self._repeats: list[tuple[int, int, int]] = []  # other axes that must have a symbol's size
        infos = file.inputs + [info for info in file.overridable if info.name in fed]
        if engine.optimizes:
            for position, (value, info) in enumerate(zip(graph.inputs, infos)):
                if info.kind == "tensor" and not info.optional and info.shape is not None:
                    value.shape = tuple(self._dim(info, position, axis) for axis in range(len(info.shape)))
        feed_sizes = Value("sizes of the feed")
        engine.optimize(graph, self._facts, feed_sizes, file.outputs)
        graph.inputs.append(feed_sizes)
        factory.prepare(graph)
        self._program = Program(graph, factory)
        factory.finish()
        self._narrowed: dict[tuple[int, ...], Program] = {}

    def _dim(self, info: ValueInfo, position: int, axis: int) -> Dim:
        declared = (info.shape or ())[axis]
        if isinstance(declared, int):
            return declared
        declared = declared and declared + "'" * self._apart.get((position, axis), 0)
        if self._facts.may_assume and declared in self._symbols:
            symbol = self._symbols[declared]
            self._repeats.append((position, axis, symbol))
            return Size.symbol(symbol)
        self._names.append(declared or f"{info.name}[{axis}]")
        self._symbols.setdefault(self._names[-1], len(self._names) - 1)
        self._sources.append((position, axis))
        return Size.symbol(len(self._names) - 1)

    def sizes(self, inputs: Sequence[Any]) -> tuple[int, ...] | None:
        """The sizes that the symbols stand for, or None if these inputs fail a guard."""
        sizes = sizes_at(inputs, self._sources)
        for position, axis, symbol in self._repeats:
            if inputs[position].shape[axis] != sizes[symbol]:
                return None
        return sizes if self._facts.hold_for(sizes) else None

    def axes_apart(self, inputs: Sequence[Any]) -> tuple[tuple[int, int, int], ...]:
        """The axes whose size is not that of the first with their name, as `Premises` takes them."""
        seen = [[inputs[position].shape[axis]] for position, axis in self._sources]
        apart = []
        for position, axis, symbol in self._repeats:
            if (size := inputs[position].shape[axis]) not in seen[symbol]:
                seen[symbol].append(size)
            if other := seen[symbol].index(size):
                apart.append((position, axis, other))
        return tuple(apart)

    def failed_guards(self, inputs: Sequence[Any]) -> list[str]:
        """The first of the passes' guards that these inputs fail, if any, in words."""
        sizes = sizes_at(inputs, self._sources)
        guard = next((guard for guard in self._facts.guards if guard.evaluate(sizes) < 0), None)
        if guard is None:
            return []
        low, high = (side.describe(self._names) if isinstance(side, Size) else side for side in guard.sides())
        symbols = sorted({symbol for monomial in guard.terms for symbol in monomial})
        found = " and ".join(f"{self._names[symbol]} is {sizes[symbol]}" for symbol in symbols)
        return [f"{found}, where the model expects {low} <= {high}"]

    def program(self, outputs: tuple[int, ...] | None) -> Program:
        """The program for the outputs at these positions, or for all."""
        if outputs is None:
            return self._program
        program = self._narrowed.get(outputs)
        if program is None:
            kept = self._narrowed if len(self._narrowed) < _MOST_NARROWINGS else {}
            program = self._program.narrowed(outputs)
            self._narrowed = {**kept, outputs: program}
        return program

    def steps(self) -> list[PlanStep]:
        return list(self._steps(self._program, 0))

    def _steps(self, program: Program, depth: int) -> Iterator[PlanStep]:
        scheduled = {step.node for step in program.steps}  # a device's operator may do another node's work too
        for node, operator in zip(program.graph.nodes, program.operators):
            if node not in scheduled:
                continue
            inputs = [self._describe(value) for value in node.inputs if value is not None]
            outputs = list(map(self._describe, node.outputs))
            yield PlanStep(node.op, operator.kernel, _detail(node), inputs, outputs, depth)
            for body in operator.bodies.values():
                yield from self._steps(body, depth + 1)

    def _describe(self, value: Value) -> str:
        if value.shape is None:
            return "?" if value.dtype is None else f"{value.dtype}[...]"
        dims = (dim.describe(self._names) if isinstance(dim, Size) else str(dim) for dim in value.shape)
        return f"{value.dtype}[{', '.join(dims)}]"


def checked_operators(graph: Graph) -> dict[str, int]:
    """How often each operator occurs. Names all that are unsupported at once."""
    counts: dict[str, int] = {}
    defined, unsupported = [], set()
    for node in graph.walk():
        name = f"{node.domain}.{node.op}" if node.domain else node.op
        counts[name] = counts.get(name, 0) + 1
        # The fused operators trust the optimizer that writes them, so a file may not use them.
        if node.domain != FUSED and (definition := find_definition(node)):
            defined.append((definition, node))
        else:
            unsupported.add(qualified_name(node))
    if unsupported:
        raise UnsupportedError(f"the model uses unsupported operators: {', '.join(sorted(unsupported))}")
    for definition, node in defined:
        check_node(definition, node)
    return counts


def _detail(node: Node) -> str:
    attributes = node.attributes
    if node.domain != FUSED:
        return ""
    if node.op == "Norm":
        return "layer" if attributes["centered"] else "rms"
    parts = [op for op, _ in attributes.get("program") or attributes.get("epilogue") or ()]
    if node.op == "Linear":
        parts = ["bias"] * (node.inputs[1] is not None) + parts
    if node.op == "Attention":
        parts += ["mask"] * any(node.inputs[3:]) + ["causal"] * (attributes.get("causal", "no") != "no")
        parts += [f"groups of {attributes['groups']}"] if attributes.get("groups", 1) > 1 else []
    return ", ".join(parts)
