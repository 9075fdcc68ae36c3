"""Operators that run subgraphs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kinference.execution.executor import Closure
from kinference.execution.registry import find_definition, operator
from kinference.graph import Facts, Value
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
    types = _infer_types(body, [xp.zeros((), INT64), going, *initial])
    return (*carried, *(_no_rows(xp, types.get(value, value)) for value in scanned))


def _infer_types(body: Closure, inputs: Sequence[Any]) -> dict[Value, Value]:
    """What the shape rules say of a body's values on these inputs. Running it could fail, or never end."""
    arrays = {**body.outer, **dict(zip(body.graph.inputs, inputs))}
    types = {value: Value("", x.dtype, x.shape) for value, x in arrays.items() if hasattr(x, "dtype")}
    facts = Facts(may_assume=False)
    for node in body.graph.nodes:
        definition = find_definition(node)
        if definition is None or definition.shape is None:
            continue
        values = [value and types.get(value, value) for value in node.inputs]
        with suppress(ValueError, IndexError):
            results = definition.shape(facts, *values, **definition.keywords(node))
            for output, (dtype, shape) in zip(node.outputs, results if isinstance(results, list) else [results]):
                dims = None if shape is None else tuple(facts.fresh() if dim is None else dim for dim in shape)
                types[output] = Value("", output.dtype if dtype is None else dtype, dims)
    return types


def _no_rows(xp: Namespace, row: Value) -> Array:
    shape = [dim if isinstance(dim, int) else 0 for dim in row.shape or ()]
    return xp.empty((0, *shape), FLOAT32 if row.dtype is None else row.dtype)
