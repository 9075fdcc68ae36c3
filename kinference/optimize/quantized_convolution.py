"""Quantized convolutions, restated as an IntegerConvolution, or as a Conv with constant float weights.

The former is exact, and takes in the layers that follow it, so that activations stay bytes. Float sums of the
integers may round, so that a quantized result differs from the definition's by one step.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinference.execution.registry import definition_of
from kinference.graph import FUSED, Node, Value
from kinference.ops.arrays import FLOAT32, INT32, MICROSOFT
from kinference.ops.quantized_convolution import Options, centered
from kinference.optimize.canonical import first
from kinference.optimize.convolution import channel_vector
from kinference.optimize.emitting import apply_if_given, padded_inputs
from kinference.optimize.grids import quantized_matrix
from kinference.optimize.quantized import are_single
from kinference.optimize.rewriter import Rewriter, Rule

_BYTES = ("int8", "uint8")


class _Layer(NamedTuple):
    """An IntegerConvolution's attributes, and then its inputs."""

    options: Options
    rectifies: bool
    x: Value | None
    x_scale: Value | None
    x_zero: Value | None
    matrix: Value | None
    bias: Value | None = None
    factors: Value | None = None
    rounding_scale: Value | None = None
    rounding_zero: Value | None = None
    step: Value | None = None
    addend: Value | None = None
    addend_scale: Value | None = None
    addend_zero: Value | None = None
    y_scale: Value | None = None
    y_zero: Value | None = None

    def emit(self, graph: Rewriter) -> Value:
        return graph.emit_fused("IntegerConvolution", *self[2:], options=self.options, rectifies=self.rectifies)

    def ends_before(self, name: str) -> bool:
        """Whether it has nothing from this input on."""
        return not (self.rectifies or any(self[self._fields.index(name) :]))


def _is_grid(integers: Value | None, scale: Value | None, zero: Value | None) -> bool:
    if not (integers and scale and are_single(scale, zero)) or scale.dtype != FLOAT32:
        return False
    return integers.dtype in _BYTES and (zero is None or zero.dtype == integers.dtype)


def _bytes_of(graph: Rewriter, value: Value | None) -> list[Value | None] | None:
    """The bytes, the scale and the zero point that these floats come from."""
    node = graph.producer(value, "DequantizeLinear")
    return node.inputs if node and _has_one_grid(node) else None


def _has_one_grid(node: Node) -> bool:
    """Whether a QuantizeLinear or DequantizeLinear has the spelling of quantized.py."""
    x, scale, zero = padded_inputs(node, 3)
    floats, integers = (x, node.outputs[0]) if node.op == "QuantizeLinear" else (node.outputs[0], x)
    return bool(zero and floats and floats.dtype == FLOAT32 and not node.attributes) and _is_grid(
        integers, scale, zero
    )


def _dequantized(graph: Rewriter, value: Value | None) -> Value | None:
    """The value as a constant, if it is a DequantizeLinear that was too large to fold. Otherwise as it is."""
    node = graph.producer(value, "DequantizeLinear") or graph.producer(value, "DequantizeLinear", MICROSOFT)
    if not (value and node) or value.dtype != FLOAT32 or any(x and x.constant is None for x in node.inputs):
        return value
    try:
        with np.errstate(all="ignore"):
            array = definition_of(node).function(
                np, *(x and x.array() for x in node.inputs), **graph.attributes(node)
            )
    except ValueError:
        return value  # the node says why if it ever runs
    return Value.of(array, value.name)


def _dequantized_weights(graph: Rewriter, node: Node) -> Value | None:
    parameters = [_dequantized(graph, value) for value in node.inputs[1:]]
    if all(new is old for new, old in zip(parameters, node.inputs[1:])):
        return None
    return graph.emit(node.op, first(node), *parameters, **node.attributes)


def _sums(
    graph: Rewriter, node: Node, *operands: Value | None, bias: Value | None = None, scale: Value | None = None
) -> Value | None:
    """An integer convolution as floats, from its input, its weights and their zero points, times `scale`."""
    x, w, x_zero, w_zero = operands
    one = graph.constant(1)
    if not (w and _is_grid(x, one, x_zero)) or node.outputs[0].shape is None:
        return None
    if w.constant is None or (w_zero and w_zero.constant is None):
        return None
    if bias and (bias.dtype, bias.shape) != (INT32, w.constant.shape[:1]):
        return None
    try:
        weights = Value.of(centered(np, w.array(), w_zero and w_zero.array()), w.name)
    except ValueError:
        return None
    bias = bias and graph.emit("Cast", bias, to=1)
    if matrix := _filter_matrix(node, w, one, w_zero):
        factors = scale and graph.emit("Expand", scale, graph.constant(w.constant.shape[:1], np.int64))
        return _Layer(_options(node, w), False, x, one, x_zero, matrix, bias, factors).emit(graph)
    y = graph.emit("Conv", graph.emit("DequantizeLinear", x, one, x_zero), weights, bias, **node.attributes)
    along_channels = graph.constant([-1, *[1] * (len(w.constant.shape) - 2)], np.int64)
    return apply_if_given(graph, "Mul", y, scale and graph.emit("Reshape", scale, along_channels))


def _filter_matrix(node: Node, w: Value, scale: Value | None, zero: Value | None) -> Value | None:
    """A column for each filter, with its channels innermost, if there is one group."""
    if node.attributes.get("group", 1) != 1 or not w.shape or 0 in w.shape:
        return None
    filters = np.moveaxis(w.array(), 1, -1)
    return quantized_matrix(Value.of(filters.reshape(len(filters), -1).T, w.name), scale, zero)


def _options(node: Node, w: Value) -> Options:
    return tuple(sorted({**node.attributes, "kernel_shape": (w.shape or ())[2:]}.items()))


def _dequantized_operands(graph: Rewriter, node: Node) -> Value | None:
    x, w, bias = padded_inputs(node, 3)
    left, shape = _bytes_of(graph, x), node.outputs[0].shape
    right = graph.producer(w, "DequantizeLinear") or graph.context.folder.dequantized.get(w)
    if not (left and right and shape and w and w.dtype == FLOAT32):
        return None
    (filters, scale, zero), options = padded_inputs(right, 3), graph.attributes(right)
    if not (filters and filters.constant is not None) or options.get("block_size"):
        return None
    if not (are_single(scale, zero) or options.get("axis") == 0):
        return None
    if bias and (bias.dtype, bias.shape) != (FLOAT32, shape[1:2]):
        return None
    matrix = _filter_matrix(node, filters, scale, zero)
    return matrix and _Layer(_options(node, filters), False, left[0], left[1], left[2], matrix, bias).emit(graph)


def _cast_sums(graph: Rewriter, node: Node) -> Value | None:
    conv = graph.sole_producer(first(node), "ConvInteger")
    if conv is None or node.outputs[0].dtype != FLOAT32:
        return None
    return _sums(graph, conv, *padded_inputs(conv, 4))


def _qlinear_conv(graph: Rewriter, node: Node) -> Value | None:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = padded_inputs(node, 9)
    if not (w and w.shape and w_scale and are_single(x_scale, y_scale, y_zero)):
        return None
    if w_scale.shape not in ((), (1,), w.shape[:1]):
        return None
    if not all(scale and scale.dtype == FLOAT32 for scale in (x_scale, w_scale, y_scale)):
        return None
    multiplier = graph.emit("Div", graph.emit("Mul", x_scale, w_scale), y_scale)
    steps = _sums(graph, node, x, w, x_zero, w_zero, bias=bias, scale=multiplier)
    return steps and graph.emit("QuantizeLinear", steps, graph.constant(1), y_zero)


def _sole_layer(graph: Rewriter, value: Value | None) -> _Layer | None:
    node = graph.sole_producer(value, "IntegerConvolution", FUSED)
    return _Layer(node.attributes["options"], node.attributes["rectifies"], *node.inputs) if node else None


def _open_layer(graph: Rewriter, value: Value | None) -> _Layer | None:
    """A layer that gives these floats, to no other reader."""
    if not (graph.sole_producer(value, "DequantizeLinear") and (source := _bytes_of(graph, value))):
        layer = _sole_layer(graph, value)
        return None if layer is None or layer.y_zero else layer
    integers, step, zero = source
    if (layer := _sole_layer(graph, integers)) is None or layer.y_zero is not zero:
        return None
    floats = layer._replace(y_scale=None, y_zero=None)
    if not floats.ends_before("rounding_scale"):
        return None
    return floats._replace(rounding_scale=layer.y_scale, rounding_zero=zero, step=step)


def _scaled(graph: Rewriter, node: Node) -> Value | None:
    """Dynamic quantization scales the sums afterwards."""
    for result, scale in (node.inputs, node.inputs[::-1]):
        layer = _open_layer(graph, result)
        if layer and layer.ends_before("bias") and layer.x_scale and layer.x_scale.scalar() == 1:
            return layer._replace(x_scale=scale).emit(graph) if _is_grid(layer.x, scale, None) else None
    return None


def _may_match(a: Value, b: Value) -> bool:
    """Whether neither is known to broadcast. Only a call shows that two strided branches have equal sizes."""
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return False
    return all((one == 1) == (other == 1) for one, other in zip(a.shape, b.shape))


def _added(graph: Rewriter, node: Node) -> Value | None:
    for result, other in (node.inputs, node.inputs[::-1]):
        if not (result and other and other.dtype == FLOAT32 and (layer := _open_layer(graph, result))):
            continue
        if layer.ends_before("bias") and (bias := channel_vector(other, result)) is not None:
            return layer._replace(bias=graph.constant(bias)).emit(graph)
        if layer.ends_before("addend") and _may_match(result, other):
            addend, scale, zero = _bytes_of(graph, other) or (other, None, None)
            return layer._replace(addend=addend, addend_scale=scale, addend_zero=zero).emit(graph)
    return None


def _rectified(graph: Rewriter, node: Node) -> Value | None:
    layer = _open_layer(graph, first(node))
    return layer and layer._replace(rectifies=True).emit(graph)


def _requantized(graph: Rewriter, node: Node) -> Value | None:
    layer = _open_layer(graph, first(node)) if _has_one_grid(node) else None
    return layer and layer._replace(y_scale=node.inputs[1], y_zero=node.inputs[2]).emit(graph)


def _pooled_bytes(graph: Rewriter, node: Node) -> Value | None:
    """A positive scale keeps the order of the bytes, and the same grid gives them back."""
    pool = graph.sole_producer(first(node), "MaxPool")
    source = pool and _bytes_of(graph, first(pool))
    if not (pool and source and len(pool.outputs) == 1 and _has_one_grid(node) and source[1:] == node.inputs[1:]):
        return None
    scale = source[1] and source[1].scalar()
    return graph.emit("MaxPool", source[0], **pool.attributes) if scale and 1e-30 < scale < 1e30 else None


RULES = [
    Rule("Conv", _dequantized_operands, rounds_differently=True),
    Rule("Conv", _dequantized_weights),
    Rule("ConvTranspose", _dequantized_weights),
    Rule("Cast", _cast_sums, rounds_differently=True),
    Rule("QLinearConv", _qlinear_conv, rounds_differently=True),
    Rule("Mul", _scaled, rounds_differently=True),
    Rule("Add", _added),
    Rule("Relu", _rectified),
    Rule("QuantizeLinear", _requantized),
    Rule("QuantizeLinear", _pooled_bytes),
]
