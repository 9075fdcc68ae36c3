"""Special cases that need only one call, where the call is most of the cost. These binders are tried first."""

from __future__ import annotations

from functools import partial
from operator import itemgetter, methodcaller
from typing import TYPE_CHECKING, Any

from kinference.cpu.binding import Binders, are_distinct_axes, are_float32, listed_ints
from kinference.cpu.features import REDUCTIONS, reduce_rows
from kinference.execution import Operator
from kinference.graph import Node
from kinference.ops.arrays import INT32, INT64
from kinference.optimize.canonical import first

if TYPE_CHECKING:
    from kinference.cpu.operators import CPUOperatorFactory

_SHORT_ROW = 64  # on longer ones, several passes with wide vectors beat one without


def _extreme(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    x, axis = first(node), options["axis"]
    if not (are_float32(x) and are_distinct_axes([axis], x.rank or 0)) or options["select_last_index"]:
        return None
    keywords = {"keepdims": True} if options["keepdims"] else {}
    return Operator(methodcaller(node.op.lower(), axis, **keywords), [x])


def _gather(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    x, indices, axis = first(node), node.inputs[1], options["axis"]
    if not (x.rank and indices and indices.dtype in (INT32, INT64) and are_distinct_axes([axis], x.rank)):
        return None
    if indices.rank == 0 and (index := indices.ints()) and x.constant is None:
        # With the ellipsis, even a vector's element is an array.
        return Operator(itemgetter((*[slice(None)] * (axis % x.rank), *index, ...)), [x], "view")
    if indices.rank and x.rank == 1 and x.constant is not None and x.constant.dtype.hasobject:
        return Operator(x.array().take, [indices])
    return None


def _reshape(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    """Adding and dropping axes of size 1 never copies."""
    x, sizes = first(node), listed_ints(node, 1, None)
    before, after = x.shape, node.outputs[0].shape
    if not (before and after and sizes) or min(sizes) < -1 or 0 in sizes:
        return None
    if [size for size in before if size != 1] != [size for size in after if size != 1]:
        return None
    return Operator(methodcaller("reshape", *sizes), [x], "view")


def _short_reduction(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    x, axes = first(node), listed_ints(node, 1, options.get("axes"))
    if not (are_float32(x) and x.shape and axes in ([-1], [len(x.shape) - 1])) or node.outputs[0] in factory.exact:
        return None
    if not (isinstance(x.shape[-1], int) and 0 < x.shape[-1] <= _SHORT_ROW):
        return None
    run = partial(reduce_rows, REDUCTIONS.index(node.op), bool(options["keepdims"]), factory.threads)
    return Operator(run, [x], "reduction")


SHORTCUTS: Binders = {
    ("", "ArgMax"): _extreme,
    ("", "ArgMin"): _extreme,
    ("", "Gather"): _gather,
    ("", "Reshape"): _reshape,
    **{("", op): _short_reduction for op in REDUCTIONS},
}
