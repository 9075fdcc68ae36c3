"""Binding convolutions and pools to their native kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kinference.cpu import movement
from kinference.cpu.binding import Binders, are_float32
from kinference.cpu.convolution import Dense, IntegerDense
from kinference.cpu.filters import MOST_AXES, Method, method_for, method_of, ordinary, packed_for_one_call
from kinference.cpu.panels import Panels
from kinference.cpu.products import BYTES, epilogue_for
from kinference.cpu.stencils import BytePool, Depthwise, Pool
from kinference.cpu.winograd import Winograd
from kinference.execution import Operator
from kinference.graph import FUSED, Node
from kinference.ops.convolution import check_channels, transposed_axes
from kinference.ops.quantized_convolution import after_rounding, filter_shape
from kinference.ops.windows import Sliding

if TYPE_CHECKING:
    from kinference.cpu.operators import CPUOperatorFactory

Run = Callable[..., np.ndarray]


def _convolution(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    x, w, *vectors = node.inputs[:4]
    if w is None or (method := method_of(node)) is None:
        return None
    others, threads = node.inputs[4:], factory.threads
    scale, bias = (None if value is None else value.array() for value in [*vectors, None, None][:2])
    panels = None if method.name == "depthwise" else factory.weights.panels(factory.products.pop(node).matrices)
    epilogue = epilogue_for(options["epilogue"], len(others), threads, panels)
    make = partial(_kernel, method, threads, w.array() if panels is None else panels)
    label = method.name if panels is None else f"{method.name} on packed gemm, {panels.format}"
    if not method.phases:
        return Operator(make(scale, bias, epilogue), [x, *others], label)
    phases = _Phases(method, w.constant.shape[2:], dict(options["options"]), threads)  # type: ignore[union-attr]
    # With scalars alone any order of pixels will do, but rows of a few channels would waste their vectors.
    early = method.results >= 16 and all(value is not None and value.rank == 0 for value in others)
    inner = make(phases.repeat(scale), phases.repeat(bias), epilogue if early else None)

    def run(x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        if early or epilogue is None:
            return phases.convolve(inner, x, *others)
        return epilogue(phases.convolve(inner, x), *others)

    return Operator(run, [x, *others], f"transposed {label}")


def _integer_convolution(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    if node not in factory.products:
        return None
    matrices, left, _ = factory.products.pop(node)
    panels = factory.weights.panels(matrices)
    _, channels, *kernel = filter_shape(matrices.weights[0].shape, options["options"])
    sliding = Sliding.of(kernel, **dict(options["options"]))
    finish = partial(after_rounding, np, options["rectifies"])
    run = IntegerDense(sliding, factory.threads, panels, channels, options["rectifies"], finish)
    return Operator(run, [*left, *node.inputs[4:]], f"windows on packed gemm, exact {panels.format}")


def _fed_convolution(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    """Weights that are not constant are packed at every call. The portable operator says what is amiss."""
    if not are_float32(*filter(None, node.inputs)):
        return None
    portable, threads = factory.portable(node).run, factory.threads
    method_by_shape = lru_cache(8)(
        partial(method_for, options=options, transposed=node.op != "Conv", constant=False)
    )

    def run(x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        method = method_by_shape(w.shape)
        if method is None or (bias is not None and bias.shape != (method.results // math.prod(method.phases),)):
            return portable(x, w, bias)
        weights = w if method.name == "depthwise" else packed_for_one_call(w, method, threads)
        if not method.phases:
            return _kernel(method, threads, weights, None, bias, None)(x)
        phases = _Phases(method, w.shape[2:], options, threads)
        return phases.convolve(_kernel(method, threads, weights, None, phases.repeat(bias), None), x)

    return Operator(run, node.inputs, "weights packed at each call")


def _kernel(method: Method, threads: int, weights: np.ndarray | Panels, *ending: Any) -> Run:
    """`ending` is the scale, the bias and the epilogue. Depthwise weights are as the model has them."""
    if not isinstance(weights, np.ndarray):
        kind = Winograd if method.name == "winograd" else Dense
        return kind(method.sliding, threads, weights, method.groups, method.channels, method.results, *ending)
    filters = ordinary(weights, method)
    channels, group = np.arange(len(filters)), filters.shape[1]
    by_turn = filters[channels ^ np.arange(group)[:, None], channels % group]
    run = Depthwise(method.sliding, threads, np.moveaxis(by_turn, 1, -1), *ending)
    return run if method.results == method.channels else partial(_on_repeated_channels, run, method)


def _on_repeated_channels(run: Run, method: Method, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
    check_channels(x.shape[1], method.channels, method.results, method.groups)
    repeated = np.repeat(np.moveaxis(x, 1, -1), method.results // method.channels, -1)
    return run(np.moveaxis(repeated, -1, 1), *others)


class _Phases:
    """The channels [groups, *phases, results of a group] that stand for a transposed convolution's pixels."""

    def __init__(self, method: Method, kernel: tuple[int, ...], options: dict[str, Any], threads: int) -> None:
        self._groups, self._strides, self._threads = method.groups, method.phases, threads
        self._results = method.results // method.groups // math.prod(self._strides)
        self._axes = lru_cache(8)(partial(transposed_axes, kernel, **options))

    def repeat(self, vector: np.ndarray | None) -> np.ndarray | None:
        if vector is None:
            return None
        return np.tile(vector.reshape(self._groups, -1), math.prod(self._strides)).ravel()

    def convolve(self, run: Run, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        axes = self._axes(x.shape[2:])
        # An output_padding or an output_shape may ask for windows that the input does not reach.
        missing = [
            max(-(-(axis.before + axis.size) // axis.stride) - axis.windows - (axis.extent - 1) // axis.stride, 0)
            for axis in axes
        ]
        if any(missing):
            x = np.pad(x, [(0, 0), (0, 0), *((0, count) for count in missing)])
        y = run(x, *others)
        (batch, _, *windows), rank = y.shape, len(axes)
        y = np.moveaxis(y, 1, -1).reshape(batch, *windows, self._groups, *self._strides, self._results)
        pairs = [axis for index in range(1, rank + 1) for axis in (index, index + rank + 1)]
        y = movement.contiguous(y.transpose(0, *pairs, rank + 1, -1), self._threads)
        y = y.reshape(batch, *np.multiply(windows, self._strides), self._groups * self._results)
        kept: Any = (..., *(slice(axis.before, axis.before + axis.size) for axis in axes))
        return np.moveaxis(y, -1, 1)[kept]


def _pool(factory: CPUOperatorFactory, node: Node, options: dict[str, Any]) -> Operator | None:
    (x,) = node.inputs
    valid = node.outputs[0].shape is not None  # the shape rule has checked the attributes
    if not (valid and x and len(node.outputs) == 1 and len(options["kernel_shape"]) <= MOST_AXES):
        return None
    sliding = Sliding.of(options["kernel_shape"], **options)
    if node.op == "MaxPool" and x.dtype in BYTES:
        return Operator(BytePool(sliding, factory.threads), [x], "pool")
    kind = "peak" if node.op == "MaxPool" else "padded mean" if options["count_include_pad"] else "mean"
    return Operator(Pool(sliding, factory.threads, kind), [x], "pool") if are_float32(x) else None


BINDERS: Binders = {
    (FUSED, "Convolution"): _convolution,
    (FUSED, "IntegerConvolution"): _integer_convolution,
    ("", "Conv"): _fed_convolution,
    ("", "ConvTranspose"): _fed_convolution,
    ("", "MaxPool"): _pool,
    ("", "AveragePool"): _pool,
}
