"""A convolution's weights as the right operands of products. A column is one filter, its channels innermost."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from kinference.cpu import movement
from kinference.cpu.buffers import pooled_array
from kinference.cpu.layout import width_for
from kinference.cpu.panels import Panels
from kinference.cpu.stencils import mixes
from kinference.cpu.weights import Matrices, WeightStore
from kinference.graph import Node, StoredTensor, Weight
from kinference.ops.windows import Sliding

MOST_AXES = 3
_WINOGRAD_CHANNELS = range(24, 513)
_FILTER_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


class Method(NamedTuple):
    """How a convolution runs. A transposed one is ordinary, with a channel for each phase of its strides."""

    name: Literal["windows", "winograd", "depthwise"]
    sliding: Sliding
    groups: int
    channels: int
    results: int
    phases: tuple[int, ...]  # along each axis. Empty unless it is transposed


def method_for(
    shape: tuple[int, ...], options: dict[str, Any], transposed: bool, constant: bool = True
) -> Method | None:
    """For weights of this shape. Only constant ones repay Winograd's transform."""
    sliding, groups = Sliding.of(shape[2:], **options), options.get("group", 1)
    if len(sliding.kernel) > MOST_AXES or groups < 1 or shape[0] % groups or 0 in shape:
        return None
    channels, results = shape[1] * groups, shape[0]
    phases = sliding.strides if transposed else ()
    if transposed:
        axes = zip(sliding.kernel, sliding.strides, sliding.dilations)
        if any(stride > 2 * length or min(stride, dilation) > 1 for length, stride, dilation in axes):
            return None  # most of the phases' weights would be zeros
        sliding, channels, results = _by_phase(sliding), results, channels * math.prod(phases)
    narrow = groups == channels or (channels == results and mixes(channels // groups))
    name: Any = "depthwise" if groups > 1 and narrow else "windows"
    if (sliding.kernel, sliding.strides, sliding.dilations, groups) == ((3, 3), (1, 1), (1, 1), 1) and constant:
        name = "winograd" if channels in _WINOGRAD_CHANNELS and results in _WINOGRAD_CHANNELS else name
    return Method(name, sliding, groups, channels, results, phases)


def method_of(node: Node) -> Method | None:
    shape: Any = node.inputs[1] and node.inputs[1].shape
    return method_for(shape, dict(node.attributes["options"]), node.attributes["transposed"])


def _by_phase(sliding: Sliding) -> Sliding:
    """Phase r of window q is element q * stride + r of the transposed result, before its pads are cut off."""
    kernel = tuple(-(-length // stride) for length, stride in zip(sliding.kernel, sliding.strides))
    pads = tuple((taps - 1) * dilation for taps, dilation in zip(kernel, sliding.dilations))
    return Sliding(kernel, (1,) * len(kernel), sliding.dilations, 2 * pads, "NOTSET", ceil_mode=False)


def filter_matrices(node: Node, store: WeightStore) -> Matrices | None:
    method = method_of(node)
    if method is None or method.name == "depthwise" or node.inputs[1] is None:
        return None
    stored = store.weight(node.inputs[1]).stored
    key = stored, method.name, method.groups, method.phases
    return store.rearranged(key, partial(_arrange, stored, method, store))


def _arrange(original: StoredTensor, method: Method, store: WeightStore) -> Matrices:
    columns, depth = method.results // method.groups, method.channels // method.groups
    stored = StoredTensor.of(ordinary(original.read(), method)) if method.phases else original
    if method.name == "winograd":
        original.keep()  # the transform rounds, so the panels cannot give them back
        return _side_by_side(16, columns, depth, partial(_transformed, stored.read()))

    def read_filters(group: int, start: int, stop: int) -> np.ndarray:
        filters = stored.read_rows(group * columns + start, group * columns + stop)
        return np.moveaxis(filters, 1, -1).reshape(stop - start, -1)

    matrices = _side_by_side(method.groups, columns, depth * math.prod(method.sliding.kernel), read_filters)
    matrix = matrices.weights[0].stored
    if any(length % stride for length, stride in zip(original.shape[2:], method.phases)):
        original.keep()  # rounded panels need not hold the added zeros as zeros
    else:
        store.stand_in(original, matrix, partial(_read_back, matrix, method, original.shape, original.dtype))
    return matrices


def _read_back(
    matrix: StoredTensor, method: Method, shape: tuple[int, ...], dtype: np.dtype, start: int, stop: int
) -> np.ndarray:
    """Rows of the weights, which have this shape and type, from the matrix that they were arranged as."""
    columns, pitch = method.results // method.groups, matrix.shape[0] // method.groups
    wanted = np.arange(method.results) if method.phases else np.arange(start, stop)
    if start >= stop:
        return np.empty((0, *shape[1:]), dtype)
    places = wanted // columns * pitch + wanted % columns
    rows = matrix.read_rows(int(places[0]), int(places[-1]) + 1)[places - places[0]]
    filters = np.moveaxis(rows.reshape(len(rows), *method.sliding.kernel, -1), -1, 1)
    if method.phases:
        taps, order = _phase_axes(len(method.phases))
        split = filters.reshape(method.groups, *method.phases, shape[1], *filters.shape[1:])
        filters = np.flip(split.transpose(np.argsort(order)), taps).reshape(shape)[start:stop]
    return np.ascontiguousarray(filters, dtype)


def packed_for_one_call(weights: np.ndarray, method: Method, threads: int) -> Panels:
    filters = movement.contiguous(np.moveaxis(ordinary(weights, method), 1, -1), threads)
    groups = filters.reshape(method.groups, method.results // method.groups, -1)
    _, columns, depth = groups.shape
    width, pitch = _width_and_pitch(method.groups, columns)
    if pitch > columns:
        groups = np.concatenate([groups, np.zeros((method.groups, pitch - columns, depth), np.float32)], 1)
    panels = Panels("float32", depth, method.groups * pitch, width)
    panels.place(pooled_array(panels.nbytes))
    panels.fill(0, 0, groups.reshape(-1, depth).T)
    return panels


def _transformed(weights: np.ndarray, place: int, start: int, stop: int) -> np.ndarray:
    factors = np.outer(_FILTER_TRANSFORM[place // 4], _FILTER_TRANSFORM[place % 4]).ravel()
    taps = weights[start:stop].reshape(stop - start, -1, 9)
    with np.errstate(all="ignore"):
        return sum(taps[..., tap].astype(np.float64) * factors[tap] for tap in np.flatnonzero(factors))  # type: ignore


def ordinary(weights: np.ndarray, method: Method) -> np.ndarray:
    """Transposed weights as ordinary ones, for the channels [groups, *phases, results of a group]."""
    if not method.phases:
        return weights
    kernel, strides = method.sliding.kernel, method.phases
    pads = [(0, taps * stride - length) for taps, stride, length in zip(kernel, strides, weights.shape[2:])]
    split = [size for pair in zip(kernel, strides) for size in pair]
    weights = np.pad(weights, [(0, 0), (0, 0), *pads]).reshape(method.groups, -1, weights.shape[1], *split)
    taps, order = _phase_axes(len(strides))
    return np.flip(weights, taps).transpose(order).reshape(method.results, -1, *kernel)


def _phase_axes(rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of [groups, channels, results, taps, phases, taps, phases, ...]: the taps, and the order for `ordinary`."""
    taps = tuple(range(3, 3 + 2 * rank, 2))
    return taps, (0, *(axis + 1 for axis in taps), 2, 1, *taps)


def _width_and_pitch(parts: int, columns: int) -> tuple[int, int]:
    """The columns of a panel, and those from one part to the next."""
    width = width_for(columns)
    return width, columns + -columns % width if parts > 1 else columns


def _side_by_side(parts: int, columns: int, depth: int, read: Callable[[int, int, int], np.ndarray]) -> Matrices:
    """`read(part, start, stop)` gives columns as rows, and is called only as they are packed."""
    width, pitch = _width_and_pitch(parts, columns)

    def read_rows(start: int, stop: int) -> np.ndarray:
        rows = np.zeros((stop - start, depth), np.float32)
        for part in range(start // pitch, -(-stop // pitch)):
            first, last = max(start - part * pitch, 0), min(stop - part * pitch, columns)
            if first < last:
                rows[part * pitch + first - start :][: last - first] = read(part, first, last)
        return rows

    matrix = StoredTensor((parts * pitch, depth), np.dtype(np.float32), read_rows, in_file=True)
    return Matrices((Weight.of(matrix).transpose(),), parts=parts, width=width)
