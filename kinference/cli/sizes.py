"""Choose sizes for a model's free axes."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping

from kinference.errors import InputError

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def symbols(axis: str) -> set[str]:
    """The names that a declared axis is made of: two for "past + sequence", one for "batch size"."""
    expression = _parse(axis)
    if expression is None:
        return {axis}
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}


def evaluate(axis: str, sizes: Mapping[str, int]) -> int:
    """The size of a declared axis, given a size for it or for each of its symbols."""
    expression = _parse(axis)
    if axis in sizes or expression is None:
        return sizes[axis]
    try:
        size = _value(expression, sizes)
    except ZeroDivisionError:
        raise InputError(f"the axis {axis!r} divides by zero; set its sizes with --dim") from None
    if size < 0:
        raise InputError(f"the axis {axis!r} comes to {size}; set its sizes with --dim")
    return size


def _parse(axis: str) -> ast.expr | None:
    """The axis as integer arithmetic, or None if it is only a label."""
    try:
        expression = ast.parse(axis.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return expression if _is_arithmetic(expression) else None


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATORS and _is_arithmetic(node.left) and _is_arithmetic(node.right)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and isinstance(node.value, int))


def _value(node: ast.expr, sizes: Mapping[str, int]) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, sizes), _value(node.right, sizes))
    return sizes[node.id] if isinstance(node, ast.Name) else int(ast.literal_eval(node))
