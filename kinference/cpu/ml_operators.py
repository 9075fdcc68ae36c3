"""Binding classic ML to native kernels."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kinference.cpu.binding import Binders, are_float32
from kinference.cpu.buffers import lasting_bytes
from kinference.cpu.columns import index_of
from kinference.cpu.elementwise import BlockProgram
from kinference.cpu.endings import TRANSFORMS, Ending, tally, zip_rows
from kinference.cpu.features import NORMS, GramCounter, Index, move_rows, normalize, weigh_rows
from kinference.cpu.linear import Linear
from kinference.cpu.plain_panels import pack_float32
from kinference.cpu.products import epilogue_for
from kinference.cpu.tree_layout import lay_out
from kinference.cpu.trees import Trees
from kinference.execution import Operator
from kinference.execution.factory import prepare_node
from kinference.execution.registry import definition_of
from kinference.graph import Node
from kinference.ops.arrays import FLOAT32
from kinference.ops.features import extractor
from kinference.ops.forests import Forest
from kinference.ops.grams import GramTable
from kinference.ops.prepared import ML, PREPARATIONS, Kernels, Run, table
from kinference.ops.scores import Scores
from kinference.optimize.canonical import first

if TYPE_CHECKING:
    from kinference.cpu.operators import CPUOperatorFactory

_FEW_RESULTS, _MANY_FEATURES = 3, 256  # where dot products beat a panel
_SCALING = (("Sub", (0, 1)), ("Mul", (3, 2)))


class _NativeKernels(Kernels):
    """For features of one type, which is None if unknown. `name` says which kernel was asked for."""

    def __init__(self, dtype: np.dtype | None, threads: int) -> None:
        super().__init__(np)
        self._dtype, self._threads = dtype, threads
        self._in_float32 = dtype is not None and dtype != np.float64
        self.name = "portable"

    def trees(self, forest: Forest) -> Run:
        self.name = "tree walks"
        narrow = self._dtype is not None and self._dtype in (np.float32, np.float16)
        return Trees(lay_out(forest, np.dtype(np.float32 if narrow else np.float64)), self._threads)

    def product(self, matrix: np.ndarray, bias: np.ndarray | None = None, then: str | None = None) -> Run:
        """In float32 at every precision, since raw features differ too much in size to share a scale."""
        if not self._in_float32 or not matrix.size:
            return super().product(matrix, bias, then)
        if matrix.shape[1] <= _FEW_RESULTS and len(matrix) >= _MANY_FEATURES and then is None:
            self.name = "dot products"
            weights = np.vstack([np.zeros(matrix.shape[1]) if bias is None else bias, matrix]).T
            return partial(weigh_rows, np.ascontiguousarray(weights, np.float32), self._threads)
        self.name = "packed gemm, float32"
        panels = pack_float32(np.ascontiguousarray(matrix, np.float32), lasting_bytes)
        epilogue = epilogue_for(((then, (0,)),) if then else (), 0, self._threads, panels)
        return Linear(panels, None if bias is None else bias.astype(np.float32), epilogue, self._threads)

    def centering(self, center: np.ndarray) -> Run:
        return partial(move_rows, center) if self._in_float32 else super().centering(center)

    def tally(self, classes: int, calibration: np.ndarray) -> Run:
        if not self._in_float32:
            return super().tally(classes, calibration)
        return partial(tally, classes, calibration, self._threads)

    def grams(self, table: GramTable) -> Run:
        if self._dtype is None or self._dtype != table.vocabulary.dtype:
            return super().grams(table)
        self.name = "n-gram search"
        levels = []
        for grams in table.groups:
            *prefixes, whole = grams.levels
            levels.append([*map(index_of, prefixes), Index(whole, grams.numbers[: len(whole)])])
        return GramCounter(index_of(table.vocabulary), levels, table)

    def zipping(self, labels: list[Any]) -> Run:
        return partial(zip_rows, labels) if self._dtype == np.float32 else super().zipping(labels)

    def ending(self, scores: Scores, post_transform: str) -> Run:
        if post_transform not in TRANSFORMS:
            return super().ending(scores, post_transform)
        return Ending(scores.factors, scores.offsets, post_transform, self._threads)


def _bind(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator:
    prepare = PREPARATIONS[node.domain, node.op][definition_of(node).function]
    kernels = _NativeKernels(first(node).dtype, factory.threads)
    run = prepare_node(node, prepare, kernels, options)
    return Operator(run, node.inputs, kernels.name)


def _extract(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    x, indices = node.inputs
    return Operator(extractor(indices.array()), [x]) if indices and indices.constant is not None else None


def _scale(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator:
    portable, x = _bind(factory, node, options), first(node)
    offset, scale = (table(options[name], FLOAT32) for name in ("offset", "scale"))
    if not (are_float32(x) and x.shape and {len(offset), len(scale)} <= {1, x.shape[-1]}):
        return portable
    program = BlockProgram(_SCALING, 3, factory.threads)
    return Operator(lambda x: program(x, offset, scale), [x], "block program")


def _normalize(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    if not (are_float32(first(node)) and first(node).rank and options["norm"] in NORMS):
        return None
    return Operator(partial(normalize, NORMS.index(options["norm"]), factory.threads), node.inputs, "row norm")


BINDERS: Binders = {
    **dict.fromkeys(PREPARATIONS, _bind),
    (ML, "ArrayFeatureExtractor"): _extract,
    (ML, "Normalizer"): _normalize,
    (ML, "Scaler"): _scale,
}
