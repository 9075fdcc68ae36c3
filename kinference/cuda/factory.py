"""Binding nodes to the GPU, or to the host with transfers round them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kinference.cuda.capturing import hold, is_capturing
from kinference.cuda.namespace import OnDevice
from kinference.cuda.operators import BINDERS
from kinference.cuda.placement import Place, Placed, place_alone, place_nodes
from kinference.cuda.residuals import fuse_residuals
from kinference.cuda.runtime import stream_key, synchronize
from kinference.cuda.transfers import EitherSide, fits_gpu, to_device, to_host
from kinference.cuda.weights import DeviceWeights
from kinference.execution import Operator, OperatorFactory, Program
from kinference.execution.executor import OBSERVER
from kinference.execution.memo import Memo
from kinference.execution.registry import definition_of
from kinference.graph import FUSED, Graph, Node, Value
from kinference.ops.index_checks import PendingChecks
from kinference.optimize.exactness import exact_values
from kinference.optimize.inference import is_built_in

HOST = "host"  # the kernel of a step that runs there

_MOST_RECURRING_BYTES = 1 << 20
_Move = Callable[[Any], Any]
_ON_HOST = OperatorFactory()


class CUDAOperatorFactory(OperatorFactory):
    """Its operators take each input from either side, and run on the current GPU's current stream."""

    def __init__(self, precision: str, device_number: int = 0) -> None:
        self.xp: Any = OnDevice()
        self.precision = precision
        self.device_number = device_number
        self.exact: set[Value] = set()  # until `finish`, the values that no kernel may approximate
        self._weights = DeviceWeights(device_number)
        self._placed: dict[Node, Placed] = {}  # from `prepare` until the node is bound
        self._uploaded_sizes = Memo()

    def upload(self, *constants: Value, by_columns: bool = False) -> Any:
        return self._weights.upload(constants, by_columns)

    def prepare(self, graph: Graph) -> None:
        placed = place_nodes(graph)
        if (FUSED, "Norm") in BINDERS:  # the portable Norm takes no addends
            fuse_residuals(graph, {node for node in graph.nodes if placed[node] == Placed(Place.DEVICE)})
        self._placed.update((node, placed[node]) for node in graph.walk())
        self.exact.update(value for value in exact_values(graph) if value.constant is None)

    def finish(self) -> None:
        self.exact.clear()

    def create(self, node: Node) -> Operator:
        place, sizes = self._placed.pop(node) if node in self._placed else Placed(place_alone(node))
        if place is Place.SHAPE:
            return replace(_ON_HOST.portable(node), kernel=HOST)
        if place is Place.HOST:
            for inner in (inner for body in node.subgraphs() for inner in body.walk()):
                self._placed.pop(inner, None)
            operator = _ON_HOST.portable(node)
            return replace(operator, run=partial(_run_on_host, operator.run), kernel=HOST)
        with self.xp.cuda.Device(self.device_number):
            if place is Place.MEMO:
                return self._memoized(node, sizes)
            if place is Place.EITHER:
                return self._passing_on(node)
            return self._on_device(node, sizes)

    def native(self, node: Node) -> Operator | None:
        definition = definition_of(node)
        if not is_built_in(definition):
            return None
        bind = BINDERS.get((node.domain, node.op))
        return bind(self, node, definition.keywords(node)) if bind else None

    def _on_device(self, node: Node, sizes: frozenset[Value]) -> Operator:
        operator = self.native(node) or self.portable(node)
        inputs, on_host = self._operands(node, operator)
        moves = [
            to_host if stays else self._upload_sizes if value in sizes else to_device
            for value, stays in zip(inputs, on_host)
        ]
        untyped = [place for place, value in enumerate(inputs) if value and value.dtype is None]
        run_here = operator.run

        def run(*values: Any) -> Any:
            if untyped and operator.inputs == node.inputs and any(_is_bound_to_host(values[at]) for at in untyped):
                return _run_on_host(_ON_HOST.portable(node).run, *values)
            return _finished(run_here(*[move(value) for move, value in zip(moves, values)]))

        return replace(operator, run=run, inputs=inputs)

    def _passing_on(self, node: Node) -> Operator:
        operator = self.portable_on(EitherSide(), node)
        inputs, on_host = self._operands(node, operator)

        def run(*values: Any) -> Any:
            return _finished(operator.run(*[to_host(x) if stays else x for x, stays in zip(values, on_host)]))

        return replace(operator, run=run, inputs=inputs)

    def _operands(self, node: Node, operator: Operator) -> tuple[list[Value | None], list[bool]]:
        """The operator's inputs with the constants uploaded, and which of them it wants on the host."""
        positions: Sequence[int] = definition_of(node).host
        if list(operator.inputs[: len(node.inputs)]) != node.inputs:  # it has taken some over
            wanted = [node.inputs[position] for position in positions if position < len(node.inputs)]
            positions = [position for position, value in enumerate(operator.inputs) if value in wanted]
        on_host = [position in positions for position in range(len(operator.inputs))]
        inputs = [
            Value(value.name, value.dtype, value.shape, self.upload(value))
            if value and value.constant is not None and not stays and fits_gpu(value.constant.dtype)
            else value
            for value, stays in zip(operator.inputs, on_host)
        ]
        return inputs, on_host

    def _memoized(self, node: Node, sizes: frozenset[Value]) -> Operator:
        body, memo = Program(node.attributes["body"], self), Memo()
        moves: list[_Move] = [to_host if value in sizes else to_device for value in node.outputs]

        def run(feed: tuple[int, ...], *captured: Any) -> tuple[Any, ...]:
            def compute() -> list[Any]:
                return [move(result) for move, result in zip(moves, _run_checked(body, captured))]

            return _finished(_remembered(memo, feed, compute))

        return Operator(run, [*node.inputs, *body.captured], bodies={"body": body})

    def _upload_sizes(self, array: Any) -> Any:
        """A host value that follows from shapes recurs, and is found again by its contents."""
        if not isinstance(array, np.ndarray) or array.nbytes > _MOST_RECURRING_BYTES:
            return to_device(array)
        key = array.shape, array.dtype, array.tobytes()
        return _remembered(self._uploaded_sizes, key, lambda: [to_device(array)])[0]


def _remembered(memo: Memo, key: Hashable, compute: Callable[[], list[Any]]) -> tuple[Any, ...]:
    key = key, stream_key()
    if (results := memo.find(key)) is not None:
        return hold(results)
    if is_capturing():
        raise RuntimeError("what follows from the feed's sizes is too large to keep")
    return memo.get(key, compute)


def _run_checked(program: Program, arguments: Sequence[Any]) -> list[Any]:
    """Indices are checked before this returns, and not after the pass, so that nothing wrong is remembered."""
    checks = PendingChecks()
    with checks.collecting():
        results = program.run(arguments)
    try:
        checks.verify()
    except IndexError:
        return Context().run(program.run, arguments)  # with nothing collecting, the node at fault fails itself
    return results


def _run_on_host(run: Callable[..., Any], *values: Any) -> Any:
    return run(*map(to_host, values))


def _is_bound_to_host(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not fits_gpu(value.dtype)


def _finished(result: Any) -> Any:
    """While a profile is taken, each step waits for its own kernels."""
    if OBSERVER.get() is not None:
        synchronize()
    return result
