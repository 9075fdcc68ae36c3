"""Convolutions with constant weights take in the zeros padded before them, and the scales and shifts after."""

from __future__ import annotations

from operator import add
from typing import Any

import numpy as np

from kinference.graph import FUSED, Node, Value
from kinference.ops.convolution import by_channel
from kinference.ops.windows import Sliding
from kinference.optimize.canonical import first
from kinference.optimize.rewriter import Rewriter, Rule


def _is_float_constant(value: Value | None) -> bool:
    return value is not None and value.constant is not None and value.dtype == np.float32


def _constant_convolution(graph: Rewriter, node: Node) -> Value | None:
    x, w, bias = [*node.inputs, None][:3]
    shape = node.outputs[0].shape  # known only if the attributes are valid
    if not (x and w and w.shape and shape and x.dtype == np.float32 and _is_float_constant(w)) or 0 in w.shape:
        return None
    if bias and not (_is_float_constant(bias) and bias.shape == shape[1:2]):
        return None
    options = tuple(sorted(node.attributes.items()))
    return graph.emit_fused("Convolution", x, w, None, bias, options=options, transposed=node.op != "Conv")


def _padded(graph: Rewriter, node: Node) -> Value | None:
    """Exports from TensorFlow pad by an operator of its own."""
    pad, options = graph.producer(first(node), "Pad"), dict(node.attributes["options"])
    if (
        pad is None
        or node.attributes["transposed"]
        or options.pop("auto_pad", "NOTSET") not in ("NOTSET", "VALID")
    ):
        return None
    x, listed, filler, axes = [*pad.inputs, None, None, None][:4]
    settings, rank = graph.attributes(pad), node.outputs[0].rank or 0
    widths = settings.get("pads") if listed is None else listed.ints()
    if axes or settings["mode"] != "constant" or (filler.scalar() if filler else settings.get("value", 0)) != 0:
        return None
    if not widths or len(widths) != 2 * rank or min(widths) < 0 or any([*widths[:2], *widths[rank : rank + 2]]):
        return None
    kernel: Any = node.inputs[1] and (node.inputs[1].shape or ())[2:]
    own = Sliding.of(kernel, **dict(node.attributes["options"])).pads
    options["pads"] = tuple(map(add, own, [*widths[2:rank], *widths[rank + 2 :]]))
    if max(options["pads"]) >= 1 << 31:
        return None
    return graph.emit_fused(
        "Convolution", x, *node.inputs[1:], options=tuple(sorted(options.items())), transposed=False
    )


def _batch_norm(graph: Rewriter, node: Node) -> Value | None:
    x, parameters, options = first(node), node.inputs[1:], graph.attributes(node)
    if len(node.outputs) > 1 or options.get("training_mode") or x.dtype != np.float32 or (x.rank or 0) < 2:
        return None
    assert x.shape is not None
    if not all(value and _is_float_constant(value) and value.shape == x.shape[1:2] for value in parameters):
        return None
    scale, bias, mean, variance = (by_channel(value.array(), len(x.shape)) for value in parameters if value)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance.astype(np.float64) + options["epsilon"])
    centered = graph.emit("Sub", x, graph.constant(mean))
    return graph.emit("Add", graph.emit("Mul", centered, graph.constant(factor)), graph.constant(bias))


def channel_vector(value: Value | None, like: Value) -> np.ndarray | None:
    """A constant that varies along the channels at most, with one value for each."""
    if not (value and _is_float_constant(value) and value.shape is not None and like.shape):
        return None
    shape = (1,) * (len(like.shape) - len(value.shape)) + value.shape
    if len(shape) > len(like.shape) or shape[1] not in (1, like.shape[1]) or set(shape[:1] + shape[2:]) != {1}:
        return None
    return np.broadcast_to(value.array().ravel(), like.shape[1:2]).astype(np.float64)  # type: ignore[arg-type]


def _affine(graph: Rewriter, node: Node) -> Value | None:
    for result, other in (node.inputs, node.inputs[::-1])[: 2 if node.op in ("Add", "Mul") else 1]:
        conv = graph.sole_producer(result, "Convolution", FUSED)
        if conv is None or (vector := channel_vector(other, conv.outputs[0])) is None:
            continue
        x, w, scale, bias = conv.inputs
        apply = _ARITHMETIC[node.op]
        with np.errstate(all="ignore"):
            shift = np.float32(apply(bias.array() if bias else 0, vector))
            if node.op in ("Mul", "Div"):
                scale = graph.constant(apply(scale.array() if scale else 1, vector))
        if np.isfinite(shift).all() and (scale is None or np.isfinite(scale.array()).all()):
            return graph.emit_fused("Convolution", x, w, scale, graph.constant(shift), **conv.attributes)
    return None


_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}

MAKING_RULES = [
    Rule("Conv", _constant_convolution),
    Rule("ConvTranspose", _constant_convolution),
    Rule("Convolution", _padded, FUSED),
    Rule("BatchNormalization", _batch_norm, rounds_differently=True),
]
GROWING_RULES = [Rule(op, _affine, rounds_differently=True) for op in _ARITHMETIC]
