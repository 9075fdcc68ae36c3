"""Binding the fused operators to CUDA kernels and cuBLAS."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kinference.cuda import heads, products, rows
from kinference.cuda.binding import Binders, Device
from kinference.cuda.elementwise import ElementKernel
from kinference.cuda.residuals import NORM_INPUTS
from kinference.execution import Operator
from kinference.graph import FUSED, Node, Value


def _are_float32(*values: Value | None) -> bool:
    """Omitted inputs aside."""
    return all(value is None or value.dtype == np.float32 for value in values)


def _product_kernel(device: Device) -> str:
    return f"cublas, {'float32' if device.precision == 'float32' else 'tf32'}"


def _linear(device: Device, node: Node, options: dict[str, Any]) -> Operator | None:
    if not _are_float32(*node.inputs):
        return None
    x, bias, *rest = node.inputs
    weights, others = rest[: options["weights"]], rest[options["weights"] :]
    # Hopper's TF32 instructions read both operands along the depth.
    weight = device.upload(*filter(None, weights), by_columns=device.precision != "float32")
    vector = None if bias is None else device.upload(bias)
    linear = products.Linear(device.precision, weight, vector, options["epilogue"], len(others))
    return Operator(linear, [x, *others], _product_kernel(device))


def _matmul(device: Device, node: Node, options: dict[str, Any]) -> Operator | None:
    run = partial(products.matmul, device.precision)
    return Operator(run, node.inputs, _product_kernel(device)) if _are_float32(*node.inputs) else None


def _elementwise(device: Device, node: Node, options: dict[str, Any]) -> Operator | None:
    run = ElementKernel(options["program"], len(node.inputs))
    return Operator(run, node.inputs, "element kernel") if _are_float32(*node.inputs) else None


def _backed_by_portable(
    function: Any, kernel: str, device: Device, node: Node, options: dict[str, Any]
) -> Operator | None:
    """For a function that leaves rare shapes to the portable operator, its first argument."""
    if not _are_float32(*node.inputs):
        return None
    return Operator(partial(function, device.portable(node).run, **options), node.inputs, kernel)


def _attention(device: Device, node: Node, options: dict[str, Any]) -> Operator | None:
    run = partial(heads.attend, exact=device.precision == "float32")
    return _backed_by_portable(run, "tiled attention", device, node, options)


def _norm(device: Device, node: Node, options: dict[str, Any]) -> Operator | None:
    run = partial(rows.normalize, with_sum=len(node.outputs) > 1)
    kernel = "residual norm" if len(node.inputs) > NORM_INPUTS else "row norm"
    return _backed_by_portable(run, kernel, device, node, options)


def _softmax(device: Device, node: Node, options: dict[str, Any]) -> Operator | None:
    (x,), axis = node.inputs, options["axis"]
    if x is None or not _are_float32(x):
        return None
    if node.opset < 13 and axis not in (-1, (x.rank or 0) - 1):  # it spans all the axes from this one on
        return None
    return Operator(partial(rows.softmax, axis=axis), node.inputs, "row softmax")


def _gather(device: Device, node: Node, options: dict[str, Any]) -> Operator | None:
    table, positions = node.inputs
    if table is None or table.rank != 2 or not _are_float32(table) or options["axis"] not in (0, -2):
        return None
    if positions is None or positions.dtype not in (np.int32, np.int64):
        return None
    return Operator(rows.gather, node.inputs, "row gather")


def _concat(device: Device, node: Node, options: dict[str, Any]) -> Operator | None:
    """A prompt's keys and values are joined to an empty past, which needs no copy."""
    portable, axis = device.portable(node), options["axis"]

    def run(*parts: Any) -> Any:
        first, last = parts[0], parts[-1]
        if len(parts) == 2 and first.dtype == last.dtype and -last.ndim <= axis < last.ndim:
            nothing = list(last.shape)
            nothing[axis] = 0
            if list(first.shape) == nothing:
                return last
        return portable.run(*parts)

    return replace(portable, run=run)


BINDERS: Binders = {
    (FUSED, "Linear"): _linear,
    (FUSED, "Elementwise"): _elementwise,
    (FUSED, "Attention"): _attention,
    (FUSED, "Rotary"): partial(_backed_by_portable, heads.rotate, "rotary"),
    (FUSED, "Norm"): _norm,
    ("", "MatMul"): _matmul,
    ("", "Softmax"): _softmax,
    ("", "Gather"): _gather,
    ("", "Concat"): _concat,
}
