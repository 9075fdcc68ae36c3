"""Operators that turn their attributes into tables once, and then run on those."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kinference.execution.registry import ShapeRule, operator
from kinference.ops.arrays import Array, Namespace
from kinference.ops.duels import tally
from kinference.ops.forests import Forest, walker
from kinference.ops.grams import GramTable, gram_counter
from kinference.ops.scores import Run, Scores, as_rows, ending, label_picker

ML = "ai.onnx.ml"
Table: TypeAlias = Any  # a list attribute: a tuple, an array, or None
Preparation = TypeVar("Preparation", bound=Callable[..., Run])

PREPARATIONS: dict[tuple[str, str], dict[Run, Callable[..., Run]]] = {}  # by operator and registered function


class Kernels:
    """The heavy parts of classic models. A device overrides those that it does better."""

    def __init__(self, xp: Namespace) -> None:
        self.xp = xp

    def trees(self, forest: Forest) -> Run:
        return walker(self.xp, forest)

    def product(self, matrix: np.ndarray, bias: np.ndarray | None = None, then: str | None = None) -> Run:
        """Rows times a matrix, plus a bias, and then "Exp" or "Tanh", in the rows' type."""
        xp = self.xp
        weights, offsets = xp.asarray(matrix), xp.asarray(0 if bias is None else bias)

        def run(x: Array) -> Array:
            if x.shape[1] != len(weights):
                raise ValueError(f"the last axis must have the weights' {len(weights)} elements")
            y = xp.matmul(x, weights.astype(x.dtype, copy=False)) + offsets.astype(x.dtype)
            return getattr(xp, then.lower())(y) if then else y

        return run

    def centering(self, center: np.ndarray) -> Run:
        """Rows minus a center, each followed by its squared length; and the largest of those."""
        xp, origin = self.xp, self.xp.asarray(center)

        def run(x: Array) -> tuple[Array, Any]:
            moved = x - origin
            lengths = xp.einsum("ij,ij->i", moved, moved)[:, None]
            return xp.concatenate([moved, lengths], 1), lengths.max() if len(x) else 0.0

        return run

    def tally(self, classes: int, calibration: np.ndarray) -> Run:
        return tally(self.xp, classes, calibration)

    def grams(self, table: GramTable) -> Run:
        return gram_counter(table)

    def zipping(self, labels: list[Any]) -> Run:
        """Each row as a map from the labels to its scores."""
        return lambda rows: list(map(dict, map(zip, repeat(labels), rows.tolist())))

    def ending(self, scores: Scores, post_transform: str) -> Run:
        return ending(self.xp, scores, post_transform)

    def classifier(self, scores: Scores, labels: np.ndarray, post_transform: str) -> Run:
        raw, pick, end = scores.raw, label_picker(self.xp, labels), self.ending(scores, post_transform)

        def run(x: Array) -> tuple[Array, Array]:
            best, values = end(raw(as_rows(x)))
            return pick(best), values

        return run

    def regressor(self, scores: Scores, post_transform: str) -> Run:
        raw, end = scores.raw, self.ending(scores, post_transform)
        return lambda x: end(raw(as_rows(x)))[1]


def prepared(
    op: str,
    *,
    shape: ShapeRule | None,
    since: int = 1,
    domain: str = ML,
    inputs: Callable[..., None] = lambda x: None,
    host: tuple[int, ...] = (),
    tables: Sequence[str] = (),
) -> Callable[[Preparation], Preparation]:
    """Register `prepare(kernels, **attributes)`, which returns the function of the inputs, as an operator.

    `inputs` has that function's signature. `tables` names optional attributes that `prepare` takes by `**`.
    """

    def register(prepare: Preparation) -> Preparation:
        def portable(xp: Namespace, **attributes: Any) -> Run:
            return prepare(Kernels(xp), **attributes)

        def function(xp: Namespace, *values: Any, **attributes: Any) -> Any:
            return portable(xp, **attributes)(*values)

        first, *others = inspect.signature(prepare).parameters.values()
        parameters = [first, *inspect.signature(inputs).parameters.values()]
        parameters += [each for each in others if each.kind == each.KEYWORD_ONLY]
        parameters += [inspect.Parameter(name, first.KEYWORD_ONLY, default=None) for name in tables]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        operator(op, since=since, domain=domain, shape=shape, host=host, prepare=portable)(function)
        PREPARATIONS.setdefault((domain, op), {})[function] = prepare
        return prepare

    return register


def table(attribute: Table, dtype: Any) -> np.ndarray:
    return np.asarray(() if attribute is None else attribute, dtype).ravel()


def given(**tables: Table) -> np.ndarray:
    """The one of these alternatives that the node has, in the type that its name stands for."""
    present = {name: each for name, each in tables.items() if each is not None}
    present = {name: each for name, each in present.items() if np.size(each)} or present
    if len(present) != 1:
        raise ValueError(f"exactly one of {', '.join(tables)} must be given")
    ((name, values),) = present.items()
    return table(values, object if "string" in name else np.int64 if "int" in name else _own_type(values))


def _own_type(values: Table) -> np.dtype:
    return values.dtype if isinstance(values, np.ndarray) else np.dtype(np.float32)


def check_lengths(**tables: np.ndarray) -> None:
    if len({len(each) for each in tables.values()}) > 1:
        raise ValueError(
            "the lengths differ: " + ", ".join(f"{name} {len(each)}" for name, each in tables.items())
        )
