"""Operators that run subgraphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kinference.execution.executor import Closure
from kinference.execution.registry import operator
from kinference.graph import Value
from kinference.ops.arrays import BOOL, FLOAT32, INT64, Array, Namespace


@operator("If", host=(0,))
def branch(xp: Namespace, condition: Array, *, then_branch: Closure, else_branch: Closure) -> tuple[Any, ...]:
    return tuple(then_branch() if condition.item() else else_branch())


@operator("Loop", host=(0, 1))
def loop(xp: Namespace, trips: Array = None, condition: Array = None, *initial: Any, body: Closure) -> Any:
    """Without a condition input, the body's condition is passed on but does not end the loop."""
    count = len(initial)
    if len(body.graph.outputs) <= count:
        raise ValueError(f"the body must give a condition and {count} carried values")
    limit = float("inf") if trips is None else trips.item()
    going = xp.ones((), BOOL) if condition is None else xp.asarray(condition)
    carried: Sequence[Any] = initial
    scanned = body.graph.outputs[1 + count :]
    scans: list[list[Array]] = [[] for _ in scanned]
    trip = 0
    while trip < limit and (condition is None or going.item()):
        going, *results = body(xp.array(trip, INT64), going, *carried)
        carried = results[:count]
        for scan, result in zip(scans, results[count:]):
            scan.append(result)
        trip += 1
    if trip:
        return (*carried, *map(xp.stack, scans))
    known = {**body.outer, **dict(zip(body.graph.inputs, (xp.zeros((), INT64), going, *initial)))}
    return (*carried, *(_empty_scan(xp, body, value, known) for value in scanned))


def _empty_scan(xp: Namespace, body: Closure, value: Value, known: dict[Value, Any]) -> Array:
    """No rows of a body's output, typed as the tensor that it copies, or else as the graph describes it."""
    source = value
    for node in reversed(body.graph.nodes):
        if node.op == "Identity" and node.outputs[0] is source and node.inputs[0] is not None:
            source = node.inputs[0]
    if source in known:
        return xp.empty((0, *known[source].shape), known[source].dtype)
    shape = [dim if isinstance(dim, int) else 0 for dim in value.shape or source.shape or ()]
    return xp.empty(
        (0, *shape), next(dtype for dtype in (value.dtype, source.dtype, FLOAT32) if dtype is not None)
    )
