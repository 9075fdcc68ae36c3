"""Which nodes run on native kernels."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kinference.cpu import (
    formula_operators,
    image_operators,
    machine,
    ml_operators,
    movement,
    movement_operators,
    quantization,
    recurrent_operators,
    reduction_operators,
    resize_operators,
    rows,
)
from kinference.cpu.attention import Attention
from kinference.cpu.binding import Binders, are_float32
from kinference.cpu.columns import Recipe, bind_recipe, find_recipes
from kinference.cpu.elementwise import BlockProgram
from kinference.cpu.linear import IntegerLinear, Linear
from kinference.cpu.matmul import matmul
from kinference.cpu.products import BYTES, Product, dequantizes_bytes, epilogue_for, find_products, has_one_grid
from kinference.cpu.rotary import rotate
from kinference.cpu.shortcuts import SHORTCUTS
from kinference.cpu.weights import WeightStore
from kinference.execution import Operator, OperatorFactory
from kinference.execution.registry import definition_of
from kinference.graph import FUSED, Graph, Node, Value
from kinference.optimize.exactness import exact_values
from kinference.optimize.inference import is_built_in


class CPUOperatorFactory(OperatorFactory):
    def __init__(self, precision: str, threads: int | None) -> None:
        self.precision = precision
        self.threads = machine.team(threads)
        self.weights = WeightStore(precision, self.threads or machine.default_threads().value)
        self.products: dict[Node, Product] = {}  # from `prepare` until the node is bound
        self.recipes: dict[Node, Recipe] = {}  # likewise
        self.exact: set[Value] = set()  # until `finish`, the values that no kernel may approximate

    def prepare(self, graph: Graph) -> None:
        products = find_products(graph, self.weights)
        self.weights.pack(product.matrices for product in products.values())
        self.products.update(products)
        self.recipes.update(find_recipes(graph))
        self.exact.update(value for value in exact_values(graph) if value.constant is None)

    def finish(self) -> None:
        self.weights.settle()
        self.exact.clear()

    def native(self, node: Node) -> Operator | None:
        if recipe := self.recipes.pop(node, None):
            return bind_recipe(node, recipe, self.threads)
        definition = definition_of(node)
        # A user who registers an operator of their own under a standard name gets that one.
        for binders in (SHORTCUTS, _BINDERS) if is_built_in(definition) else ():
            bind = binders.get((node.domain, node.op))
            if bind and (operator := bind(self, node, definition.keywords(node))):
                return operator
        return None

    def copy(self, array: np.ndarray) -> np.ndarray:
        return super().copy(array) if array.dtype.hasobject else movement.copy(array, self.threads)


def _linear(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator:
    bias, others = node.inputs[1], node.inputs[2 + options["weights"] :]
    matrices, left, reader = factory.products.pop(node)
    panels = factory.weights.panels(matrices)
    epilogue = epilogue_for(options["epilogue"], len(others), factory.threads, None if matrices.exact else panels)
    kind = IntegerLinear if matrices.exact else Linear
    linear = kind(
        panels,
        bias.array() if bias else None,
        epilogue,
        factory.threads,
        reader and factory.weights.panels(reader),
    )
    return Operator(linear, [*left, *others], f"packed gemm, {'exact ' * matrices.exact}{panels.format}")


def _integer_matmul(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    if node not in factory.products:
        return None
    matrices, left, _ = factory.products.pop(node)
    panels = factory.weights.panels(matrices)
    return Operator(
        IntegerLinear(panels, None, None, factory.threads), left, f"packed gemm, exact {panels.format}"
    )


def _quantize(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    x, scale, zero = [*node.inputs, None][:3]
    if not (are_float32(x) and zero and zero.dtype in BYTES and has_one_grid(scale, zero)) or options.get(
        "precision"
    ):
        return None
    return Operator(partial(quantization.quantize, factory.threads), node.inputs, "quantize")


def _quantize_dynamically(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    run = partial(quantization.quantize_dynamically, factory.portable(node).run, factory.threads)
    return Operator(run, node.inputs, "quantize") if are_float32(*node.inputs) else None


def _dequantize(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    run = partial(quantization.dequantize, factory.threads)
    return Operator(run, node.inputs, "dequantize") if dequantizes_bytes(node) else None


def _matmul(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    if not are_float32(*node.inputs):
        return None
    return Operator(partial(matmul, factory.precision, factory.threads), node.inputs, "gemm")


def _attention(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator:
    return Operator(
        Attention(factory.portable(node).run, factory.precision, factory.threads, **options),
        node.inputs,
        "tiled attention",
    )


def _norm(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator:
    return Operator(rows.Norm(options["epsilon"], options["centered"], factory.threads), node.inputs, "row norm")


def _rotary(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator:
    return Operator(partial(rotate, options["heads"], factory.threads), node.inputs, "rotary")


def _softmax(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    (x,) = node.inputs
    axis, run = options["axis"], partial(rows.softmax, factory.threads)
    if x is None or not are_float32(x):
        return None
    if axis in (-1, (x.rank or 0) - 1):
        return Operator(run, node.inputs, "row softmax")
    if node.opset < 13:  # it spans all the axes from this one on
        return None
    return Operator(lambda x: run(x.swapaxes(axis, -1)).swapaxes(axis, -1), node.inputs, "row softmax")


def _elementwise(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator:
    return Operator(
        BlockProgram(options["program"], len(node.inputs), factory.threads), node.inputs, "block program"
    )


_BINDERS: Binders = {
    **movement_operators.BINDERS,
    **reduction_operators.BINDERS,
    **formula_operators.BINDERS,
    **image_operators.BINDERS,
    **ml_operators.BINDERS,
    **recurrent_operators.BINDERS,
    **resize_operators.BINDERS,
    (FUSED, "Linear"): _linear,
    (FUSED, "Attention"): _attention,
    (FUSED, "Rotary"): _rotary,
    (FUSED, "Norm"): _norm,
    (FUSED, "Elementwise"): _elementwise,
    ("", "MatMul"): _matmul,
    ("", "MatMulInteger"): _integer_matmul,
    ("", "QuantizeLinear"): _quantize,
    ("", "DynamicQuantizeLinear"): _quantize_dynamically,
    ("", "DequantizeLinear"): _dequantize,
    ("", "Softmax"): _softmax,
}
