"""Nodes that select, impute, scale, encode and join a table's columns, run as one step with the same bits.

A converted pipeline has several such nodes for each column. Each value that they make gets a recipe over the
matrices that they start from. A node with a recipe reads only those, so the nodes in between drop out of the plan.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kinference.cpu.features import Columns, Index
from kinference.execution import Operator
from kinference.execution.registry import definition_of
from kinference.graph import Graph, Node, Value
from kinference.ops.arrays import FLOAT32, INT64
from kinference.ops.encoders import STRING
from kinference.ops.prepared import ML, given, table
from kinference.optimize.canonical import RESHAPES, first
from kinference.optimize.inference import is_built_in

# These bound the work at load. What lies beyond them runs node by node.
MOST_ENTRIES = 4096  # of one recipe
MOST_ENTRIES_IN_ALL = 1 << 20
_MOST_AXES = 8

_PLACE = [("source", "i4"), ("column", "i4"), ("target", "i4")]
NUMBER = np.dtype(
    [*_PLACE, ("imputes", "i4"), *((name, "f4") for name in ("replaced", "imputed", "offset", "scale"))]
)
CATEGORY = np.dtype([*_PLACE, ("tolerant", "i4")])


class Recipe(NamedTuple):
    """A value's rows, flattened. From its target on, a number fills one place, and a category one for each key."""

    sources: tuple[Value, ...]
    width: int
    numbers: np.ndarray
    categories: np.ndarray = np.zeros(0, CATEGORY)
    keys: tuple[Index, ...] = ()  # of each category
    scaled: bool = False
    truncated: bool = False  # floats were cast to int64, which only an encoder can take over
    pays: bool = False  # its nodes do more than move data

    @property
    def entries(self) -> int:
        return len(self.sources) + len(self.numbers) + len(self.categories)

    @property
    def is_plain(self) -> bool:
        return not (self.keys or self.scaled or self.numbers["imputes"].any())


def find_recipes(graph: Graph) -> dict[Node, Recipe]:
    """For the nodes that are better run from one."""
    found: dict[Node, Recipe] = {}
    for each in graph.graphs():
        if any(node.domain == ML for node in each.nodes):
            finder = _Finder()
            found |= {node: recipe for node in each.nodes if (recipe := finder.visit(node))}
    return found


def bind_recipe(node: Node, recipe: Recipe, threads: int) -> Operator:
    sources = [number for x in recipe.sources for number in (np.dtype(x.dtype).num, _row_width(x))]
    shape: Any = node.outputs[0].shape
    run = Columns(sources, recipe.numbers, recipe.categories, list(recipe.keys), shape[1:], threads)
    return Operator(run, recipe.sources, "columns")


def index_of(keys: np.ndarray) -> Index:
    """Gives each key its last position."""
    order = np.arange(len(keys)) if keys.dtype.hasobject else np.argsort(keys, kind="stable")
    return Index(keys[order], order)


def _row_width(x: Value | None) -> int:
    """How many elements a row has, or 0 unless that is a number."""
    sizes = x.shape[1:] if x and x.shape and 2 <= len(x.shape) <= _MOST_AXES else (0,)
    return math.prod(size if isinstance(size, int) else 0 for size in sizes)


class _Finder:
    def __init__(self) -> None:
        self._recipes: dict[Value | None, Recipe] = {}
        self._entries = 0

    def visit(self, node: Node) -> Recipe | None:
        step = _STEPS.get((node.domain, node.op))
        if step is None or not is_built_in(definition := definition_of(node)) or not _row_width(node.outputs[0]):
            return None
        try:
            recipe = step(self, node, definition.keywords(node))
        except (ValueError, TypeError, OverflowError):  # the node itself reports this, once it is bound or run
            return None
        out = node.outputs[0]
        if recipe is None or not recipe.width == _row_width(out) < 1 << 31:
            return None
        self._entries += recipe.entries
        if recipe.entries > MOST_ENTRIES or self._entries > MOST_ENTRIES_IN_ALL:
            return None
        self._recipes[out] = recipe
        return recipe if recipe.pays and out.dtype == FLOAT32 and not recipe.truncated else None

    def recipe(self, x: Value | None, suits: Callable[[Recipe], bool]) -> Recipe | None:
        """One that suits, which may just copy the value."""
        if (known := self._recipes.get(x)) and suits(known):
            return known
        if x is None or x.rank != 2 or not 0 < _row_width(x) <= MOST_ENTRIES:
            return None
        if x.dtype is None or x.dtype not in (FLOAT32, INT64, STRING):
            return None
        numbers = np.zeros(_row_width(x), NUMBER)
        numbers["column"] = numbers["target"] = np.arange(len(numbers))
        numbers["replaced"], numbers["scale"] = np.nan, 1
        return Recipe((x,), len(numbers), numbers)

    def floats(self, x: Value, suits: Callable[[Recipe], bool]) -> Recipe | None:
        """Of a float32 matrix, with numbers that the caller may change."""
        recipe = self.recipe(x, suits) if x.dtype == FLOAT32 and x.rank == 2 else None
        return recipe and recipe._replace(numbers=recipe.numbers.copy())


def _select(finder: _Finder, node: Node, options: dict[str, Any]) -> Recipe | None:
    x, indices = first(node), node.inputs[1]
    chosen = indices.ints() if indices and x.rank == 2 and options.get("axis", 1) in (1, -1) else None
    recipe = finder.recipe(x, lambda known: not known.keys) if chosen else None
    if not (chosen and recipe) or min(chosen) < 0 or max(chosen) >= len(recipe.numbers):
        return None
    numbers = recipe.numbers[chosen]
    numbers["target"] = np.arange(len(numbers))
    return recipe._replace(width=len(numbers), numbers=numbers)


def _impute(finder: _Finder, node: Node, options: dict[str, Any]) -> Recipe | None:
    recipe = finder.floats(first(node), lambda known: known.is_plain)
    if recipe is None or options["imputed_value_int64s"] is not None:
        return None
    recipe.numbers["imputes"], recipe.numbers["replaced"] = 1, options["replaced_value_float"]
    recipe.numbers["imputed"] = table(options["imputed_value_floats"], FLOAT32)
    return recipe._replace(pays=True)


def _scale(finder: _Finder, node: Node, options: dict[str, Any]) -> Recipe | None:
    """By itself, a Scaler is faster as a block program."""
    recipe = finder.floats(first(node), lambda known: not (known.keys or known.scaled))
    if recipe is None:
        return None
    for name in ("offset", "scale"):
        recipe.numbers[name] = table(options[name], FLOAT32)
    return recipe._replace(scaled=True, pays=recipe.sources != (first(node),) or recipe.pays)


def _truncate(finder: _Finder, node: Node, options: dict[str, Any]) -> Recipe | None:
    recipe = finder.floats(first(node), lambda known: known.is_plain) if node.outputs[0].dtype == INT64 else None
    return recipe and recipe._replace(truncated=True)


def _encode(finder: _Finder, node: Node, options: dict[str, Any]) -> Recipe | None:
    keys = given(cats_int64s=options["cats_int64s"], cats_strings=options["cats_strings"])
    recipe = finder.recipe(first(node), lambda known: known.is_plain)
    if recipe is None:
        return None
    categories = np.zeros(len(recipe.numbers), CATEGORY)
    categories["source"], categories["column"] = recipe.numbers["source"], recipe.numbers["column"]
    categories["target"], categories["tolerant"] = len(keys) * np.arange(len(categories)), bool(options["zeros"])
    indexes = (index_of(keys),) * len(categories)
    return Recipe(recipe.sources, len(keys) * len(categories), np.zeros(0, NUMBER), categories, indexes, pays=True)


def _reshape(finder: _Finder, node: Node, options: dict[str, Any]) -> Recipe | None:
    """Rows of the same width are the same rows."""
    recipe = finder.recipe(first(node), lambda known: True)
    before, after = first(node).shape, node.outputs[0].shape
    return recipe if before and after and before[0] == after[0] else None


def _join(finder: _Finder, node: Node, options: dict[str, Any]) -> Recipe | None:
    shape: Any = node.outputs[0].shape
    axis = options["axis"] + len(shape) * (options["axis"] < 0)
    if not 0 < axis < len(shape) or any(size != 1 for size in shape[1:axis]):
        return None
    parts, entries, others = [], 0, shape[1:axis] + shape[axis + 1 :]
    for x in node.inputs:
        if not (x and x.shape and x.dtype == node.outputs[0].dtype and len(x.shape) == len(shape)):
            return None
        part = finder.recipe(x, lambda known: not known.truncated)
        if not part or x.shape[1:axis] + x.shape[axis + 1 :] != others:
            return None
        if (entries := entries + part.entries) > MOST_ENTRIES:
            return None
        parts.append(part)
    return _joined(parts)


def _joined(parts: Sequence[Recipe]) -> Recipe:
    sources: dict[Value, int] = {}
    numbers, categories, start = [], [], 0
    for part in parts:
        positions = np.array([sources.setdefault(source, len(sources)) for source in part.sources])
        numbers.append(part.numbers.copy())
        categories.append(part.categories.copy())
        for entries in (numbers[-1], categories[-1]):
            entries["source"] = positions[entries["source"]]
            entries["target"] += start
        start += part.width
    return Recipe(
        tuple(sources),
        start,
        np.concatenate(numbers),
        np.concatenate(categories),
        tuple(keys for part in parts for keys in part.keys),
        scaled=any(part.scaled for part in parts),
        pays=any(part.pays or part.scaled for part in parts),
    )


_STEPS: dict[tuple[str, str], Callable[[_Finder, Node, dict[str, Any]], Recipe | None]] = {
    (ML, "ArrayFeatureExtractor"): _select,
    (ML, "Imputer"): _impute,
    (ML, "Scaler"): _scale,
    (ML, "OneHotEncoder"): _encode,
    ("", "Gather"): _select,
    ("", "Cast"): _truncate,
    ("", "Concat"): _join,
    **{("", op): _reshape for op in RESHAPES},
}
