"""Activation functions and the softmax family. Each keeps NaN, and relative accuracy in its tails."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from kinference.execution.registry import operator
from kinference.ops.arrays import MICROSOFT, Array, Namespace, along, axis_of, choose, like, widen
from kinference.ops.shapes import broadcast_shape, same_shape
from kinference.ops.special import normal_cdf

Formula: TypeAlias = Callable[..., Array]


def _activation(op: str, since: int = 1, domain: str = "") -> Callable[[Formula], Formula]:
    """Register a formula that sees 16-bit floats as float32, and is rounded once to its first input's type."""

    def register(formula: Formula) -> Formula:
        @wraps(formula)
        def function(xp: Namespace, x: Array, *others: Array, **attributes: Any) -> Array:
            wide = [None if other is None else widen(other) for other in others]
            return like(formula(xp, widen(x), *wide, **attributes), x)

        function.__signature__ = inspect.signature(formula)  # type: ignore[attr-defined]
        return operator(op, since=since, domain=domain, shape=same_shape)(function)

    return register


@_activation("Relu")
def relu(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0)


@_activation("LeakyRelu")
def leaky_relu(xp: Namespace, x: Array, *, alpha: float = 0.01) -> Array:
    return xp.where(x < 0, x * alpha, x)


@_activation("PRelu")
def parametric_relu(xp: Namespace, x: Array, slope: Array) -> Array:
    return xp.where(x < 0, x * xp.broadcast_to(slope, x.shape), x)


@_activation("ThresholdedRelu")
def thresholded_relu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x > alpha, x, 0)  # NaN gives 0 here and in Shrink, as the specification's formulas do


@_activation("Shrink")
def shrink(xp: Namespace, x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return xp.where(x < -lambd, x + bias, xp.where(x > lambd, x - bias, 0))


@_activation("Elu")
def elu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x), x)


@_activation("Selu")
def selu(
    xp: Namespace, x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Array:
    return gamma * elu(xp, x, alpha=alpha)


@_activation("Celu")
def celu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x / alpha), x)


@_activation("Sigmoid")
def sigmoid(xp: Namespace, x: Array) -> Array:
    decay = xp.exp(-xp.abs(x))  # cannot overflow
    return xp.where(x < 0, decay, 1) / (1 + decay)


@_activation("HardSigmoid")
def hard_sigmoid(xp: Namespace, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return xp.minimum(xp.maximum(alpha * x + beta, 0), 1)


@_activation("HardSwish")
def hard_swish(xp: Namespace, x: Array) -> Array:
    return x * hard_sigmoid(xp, x, alpha=1 / 6, beta=0.5)


@_activation("Swish")
def swish(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    # The exponential magnifies any rounding of its argument.
    return x * sigmoid(xp, x if alpha == 1 else alpha * x.astype(np.float64))


@_activation("Softplus")
def softplus(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


@_activation("Softsign")
def softsign(xp: Namespace, x: Array) -> Array:
    return x / (1 + xp.abs(x))


@_activation("Mish")
def mish(xp: Namespace, x: Array) -> Array:
    return x * xp.tanh(softplus(xp, x))


def _tanh_cdf(xp: Namespace, x: Array) -> Array:
    """(1 + tanh(u)) / 2 as sigmoid(2u), which does not cancel in the tail."""
    x = x.astype(np.float64)
    return sigmoid(xp, math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


@_activation("Gelu")
def gelu(xp: Namespace, x: Array, *, approximate: str = "none") -> Array:
    return x * choose({"none": normal_cdf, "tanh": _tanh_cdf}, approximate, "approximate")(xp, x)


def _gated(gate: Array, x: Array) -> Array:
    if gate.shape != x.shape:
        raise ValueError("the gate and the value must have the same shape")
    return gate * x


@_activation("SwiGLU")
def swish_gated(xp: Namespace, gate: Array, x: Array, *, alpha: float = 1.0) -> Array:
    return _gated(swish(xp, gate, alpha=alpha), x)


@_activation("GeGLU")
def gelu_gated(xp: Namespace, gate: Array, x: Array, *, approximate: str = "none") -> Array:
    return _gated(gelu(xp, gate, approximate=approximate), x)


@_activation("Gelu", domain=MICROSOFT)
def exact_gelu(xp: Namespace, x: Array) -> Array:
    return gelu(xp, x)


@operator("BiasGelu", domain=MICROSOFT, shape=broadcast_shape)
def bias_gelu(xp: Namespace, x: Array, bias: Array) -> Array:
    return like(gelu(xp, widen(x) + widen(bias)), x)


@_activation("FastGelu", domain=MICROSOFT)
def fast_gelu(xp: Namespace, x: Array, bias: Array = None) -> Array:
    return gelu(xp, x if bias is None else x + xp.broadcast_to(bias, x.shape), approximate="tanh")


@_activation("QuickGelu", domain=MICROSOFT)
def quick_gelu(xp: Namespace, x: Array, *, alpha: float = 1.7020000219345093) -> Array:
    return swish(xp, x, alpha=alpha)


def _below_peak(x: Array, axis: int) -> Array:
    axis_of(axis, x.ndim)
    return x - x.max(axis=axis, keepdims=True) if x.size else x


@_activation("Softmax", since=13)
def softmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    """A row that is -inf everywhere gives NaN."""
    weights = xp.exp(_below_peak(x, axis))
    weights /= weights.sum(axis=axis, keepdims=True)
    return weights


@_activation("LogSoftmax", since=13)
def log_softmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    x = _below_peak(x, axis)
    # Leaving one peak's 1 out of the sum keeps a log-probability near 0 accurate.
    peaks = x == 0
    others = xp.where(peaks, 0, xp.exp(x)).sum(axis=axis, keepdims=True)
    return x - xp.log1p(others + like(peaks.sum(axis=axis, keepdims=True) - 1, x))


@_activation("Hardmax", since=13)
def hardmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    axis = axis_of(axis, x.ndim)
    if not x.size:
        return x
    positions = xp.arange(x.shape[axis]).reshape((-1,) + (1,) * (x.ndim - axis - 1))
    return positions == xp.asarray(x.argmax(axis=axis))[along(axis, None)]


def _register_flattening(op: str, function: Formula) -> None:
    """Before opset 13, all axes from `axis` on count as one."""

    @operator(op, shape=same_shape)
    def flattening(xp: Namespace, x: Array, *, axis: int = 1) -> Array:
        axis = axis_of(axis, x.ndim)
        return function(xp, x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))).reshape(x.shape)


_register_flattening("Softmax", softmax)
_register_flattening("LogSoftmax", log_softmax)
_register_flattening("Hardmax", hardmax)
