"""Which nodes multiply by packed weights, and what they read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinference.cpu.elementwise import BlockProgram
from kinference.cpu.filters import MOST_AXES, filter_matrices
from kinference.cpu.integer_weights import multiplies_exactly
from kinference.cpu.panels import Panels
from kinference.cpu.weights import Matrices, WeightStore
from kinference.execution.registry import definition_of
from kinference.graph import FUSED, Graph, Grid, Node, QuantizedWeight, Value
from kinference.ops.fused import ElementProgram
from kinference.optimize.inference import is_built_in
from kinference.optimize.quantized import are_single

BYTES = (np.int8, np.uint8)
_ROUGH = {"Gelu": "RoughGelu", "GeluTanh": "RoughGeluTanh"}


class Product(NamedTuple):
    matrices: Matrices
    left: Sequence[Value | None]  # floats, or bytes with their scale and zero point
    reader: Matrices | None = None  # of a product that alone reads the result, as its left operand


def find_products(graph: Graph, store: WeightStore) -> dict[Node, Product]:
    """In the order in which they run."""
    products = {}
    readers: Counter[Value | None] = Counter(graph.uses())
    for each in graph.graphs():
        dequantized = {node.outputs[0]: node for node in each.nodes if dequantizes_bytes(node)}
        for node in each.nodes:
            if (node.domain, node.op) == (FUSED, "Linear"):
                products[node] = _linear(node, dequantized.get(node.inputs[0]), store)  # type: ignore[arg-type]
            elif (node.domain, node.op) == (FUSED, "Convolution") and (filters := filter_matrices(node, store)):
                products[node] = Product(filters, node.inputs[:1])
            elif (node.domain, node.op) == (FUSED, "IntegerConvolution") and (
                filters := _own_filters(node, store)
            ):
                products[node] = Product(filters, node.inputs[:3])
            elif _is_standard(node, "MatMulInteger") and (product := _integer_product(node, store)):
                products[node] = product
        by_result = {node.outputs[0]: node for node in each.nodes if node.op == "Linear" and node in products}
        for node in by_result.values():
            writer, matrices = by_result.get(node.inputs[0]), products[node].matrices  # type: ignore[arg-type]
            if writer and readers[node.inputs[0]] == 1 and not matrices.exact:
                products[writer] = products[writer]._replace(reader=matrices)
    return products


def epilogue_for(program: ElementProgram, others: int, threads: int, panels: Panels | None) -> BlockProgram | None:
    if panels and panels.format in ("int16", "int8"):  # the product errs far more than these do
        program = tuple((_ROUGH.get(name, name), operands) for name, operands in program)
    return BlockProgram(program, 1 + others, threads) if program else None


def has_one_grid(scale: Value | None, zero: Value | None) -> bool:
    """Whether one float32 scale and at most one zero point serve a whole tensor."""
    return scale is not None and scale.dtype == np.float32 and are_single(scale, zero)


def dequantizes_bytes(node: Node) -> bool:
    if not _is_standard(node, "DequantizeLinear"):
        return False
    x, scale, zero = [*node.inputs, None][:3]
    return bool(x and x.dtype in BYTES and node.outputs[0].dtype == np.float32 and has_one_grid(scale, zero))


def _is_standard(node: Node, op: str) -> bool:
    return (node.domain, node.op) == ("", op) and is_built_in(definition_of(node))


def _linear(node: Node, source: Node | None, store: WeightStore) -> Product:
    weights = tuple(
        store.weight(value) for value in node.inputs[2 : 2 + node.attributes.get("weights", 1)] if value
    )
    if source and all(isinstance(weight, QuantizedWeight) and multiplies_exactly(weight) for weight in weights):
        return Product(Matrices(weights, exact=True), [*source.inputs, None][:3])
    return Product(Matrices(weights), node.inputs[:1])


def _own_filters(node: Node, store: WeightStore) -> Matrices | None:
    weight = store.weight(node.inputs[3])  # type: ignore[arg-type]
    axes = len(dict(node.attributes["options"])["kernel_shape"])
    exact = axes <= MOST_AXES and isinstance(weight, QuantizedWeight) and multiplies_exactly(weight)
    return Matrices((weight,), exact=True) if exact else None


def _integer_product(node: Node, store: WeightStore) -> Product | None:
    a, b, a_zero, b_zero = [*node.inputs, None, None][:4]
    if not (a and b and a.dtype in BYTES and b.dtype in BYTES and are_single(a_zero)):
        return None
    if b.constant is None or b.rank != 2 or 0 in b.constant.shape or (b_zero and b_zero.constant is None):
        return None
    (depth, columns), plain = b.constant.shape, store.weight(b)
    zeros = np.zeros((), np.float32) if b_zero is None else b_zero.array().astype(np.float32)
    if zeros.shape not in ((), (1,), (columns,)):
        return None
    grid = Grid(np.ones((1, columns), np.float32), np.resize(zeros, (1, columns)), (depth, 1))
    weight = QuantizedWeight(
        plain.stored, np.dtype(np.float32), plain.transposed, grid=grid.transpose() if plain.transposed else grid
    )
    return Product(Matrices((weight,), exact=True), [a, None, a_zero]) if multiplies_exactly(weight) else None
