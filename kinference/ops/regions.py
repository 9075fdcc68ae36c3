"""Boxes on images: pooling inside them, and choosing among those that overlap."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kinference.execution.registry import TensorType, operator
from kinference.graph import Facts, Value
from kinference.ops.arrays import INT64, Array, Namespace, choose, like, widen
from kinference.ops.windows import Ints, checked_list

_MOST_SAMPLES = 1 << 20  # along one axis of one region
_BOXES_AT_ONCE = 64  # one bit each in a word


def _check_regions(x: Array, corners: np.ndarray, items: np.ndarray) -> None:
    if x.ndim != 4 or 0 in x.shape[2:]:
        raise ValueError("the input must have rank 4, and its images must not be empty")
    if items.ndim != 1 or corners.shape != (len(items), 4):
        raise ValueError("each region needs one batch index and four coordinates")
    if not np.isfinite(corners).all():
        raise ValueError("a region's coordinates are not finite")
    if not ((items >= 0) & (items < len(x))).all():
        raise ValueError(f"a region's batch index is out of range for a batch of {len(x)}")


def _bin_taps(start: Any, length: Any, bins: int, ratio: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices and weights of [bins, 2 * samples] along one axis. Samples more than a pixel outside weigh 0."""
    samples = ratio or max(math.ceil(length / bins), 0)
    if bins * samples > _MOST_SAMPLES:
        raise ValueError(f"a region needs {bins * samples} samples along an axis, and at most {_MOST_SAMPLES} fit")
    step, counting = length / bins, np.arange(max(bins, samples), dtype=length.dtype)
    at = start + counting[:bins, None] * step + (counting[:samples] + 0.5) * step / samples
    inside = (at >= -1) & (at <= size)
    fraction, whole = np.modf(np.minimum(np.maximum(at, 0), size - 1))
    indices = np.concatenate((whole, np.minimum(whole + 1, size - 1)), axis=1).astype(INT64)
    return indices, np.concatenate(((1 - fraction) * inside, fraction * inside), axis=1)


def _average_bins(xp: Namespace, x: Array, indices: np.ndarray, weights: np.ndarray) -> Array:
    """Pools the first axis of three, and puts the bins second."""
    (bins, taps), places = indices.shape, indices + np.arange(len(indices))[:, None] * len(x)
    matrix = np.bincount(places.ravel(), weights.ravel(), bins * len(x)).reshape(bins, len(x)) * (2 / taps)
    return xp.matmul(xp.asarray(matrix, x.dtype), x.swapaxes(0, 1))


def _peak_bins(xp: Namespace, x: Array, indices: np.ndarray, weights: np.ndarray) -> Array:
    """The largest weighted corner of any sample, which is how ONNX's own cases read the mode."""
    return (x[xp.asarray(indices)] * xp.asarray(weights)[..., None, None]).max(axis=1).swapaxes(0, 1)


def _regions_shape(facts: Facts, x: Value, rois: Value, *others: Value, **attributes: Any) -> TensorType:
    sizes = attributes.get("pooled_shape") or (attributes["output_height"], attributes["output_width"])
    return x.dtype, [rois.shape[0] if rois.shape else None, x.shape[1] if x.shape else None, *sizes]


@operator("RoiAlign", since=16, shape=_regions_shape, host=(1, 2))
def roi_align(
    xp: Namespace,
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = choose(shifts, coordinate_transformation_mode, "coordinate_transformation_mode")
    pool = choose({"avg": _average_bins, "max": _peak_bins}, mode, "mode")
    bins = checked_list("the output's size", (output_height, output_width), 2, 1)
    if sampling_ratio < 0:
        raise ValueError(f"sampling_ratio is {sampling_ratio}, and must not be negative")
    corners = widen(rois) * spatial_scale - shift
    _check_regions(x, corners, batch_indices)
    starts, lengths = corners[:, 1::-1], corners[:, :1:-1] - corners[:, 1::-1]
    lengths = lengths if shift else np.maximum(lengths, 1)
    images = xp.ascontiguousarray(xp.moveaxis(widen(x), 1, -1))
    y = xp.zeros((len(rois), *bins, x.shape[1]), images.dtype)
    for index, item in enumerate(batch_indices.tolist()):
        axes = list(map(_bin_taps, starts[index], lengths[index], bins, (sampling_ratio,) * 2, x.shape[2:]))
        if all(indices.size for indices, _ in axes):
            spans = [slice(indices.min(), indices.max() + 1) for indices, _ in axes]
            region = images[(item, *spans)]
            for (indices, weights), span in zip(axes, spans):
                region = pool(xp, region, indices - span.start, weights)
            y[index] = region
    return like(xp.moveaxis(y, -1, 1), x)


@operator("RoiAlign", since=10, shape=_regions_shape, host=(1, 2))
def roi_align_10(
    xp: Namespace,
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    return roi_align(
        xp, x, rois, batch_indices, coordinate_transformation_mode="output_half_pixel", mode=mode,
        output_height=output_height, output_width=output_width, sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )  # fmt: skip


def _whole_bins(first: float, last: float, bins: int, size: int) -> list[slice]:
    edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / bins)
    starts, stops = (np.clip(each + first, 0, size).astype(INT64) for each in (np.floor(edges), np.ceil(edges)))
    return list(map(slice, starts[:-1].tolist(), stops[1:].tolist()))


@operator("MaxRoiPool", shape=_regions_shape, host=(1,))
def max_roi_pool(xp: Namespace, x: Array, rois: Array, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Array:
    """Corners round to whole pixels, halves away from zero. A bin outside the image is 0."""
    height, width = checked_list("pooled_shape", pooled_shape, 2, 1)
    if rois.ndim != 2 or rois.shape[1] != 5:
        raise ValueError("each region needs one batch index and four coordinates")
    items, corners = widen(rois[:, 0]), widen(rois[:, 1:]) * spatial_scale
    _check_regions(x, corners, items)
    corners = np.trunc(corners + np.copysign(0.5, corners))
    images = xp.ascontiguousarray(xp.moveaxis(widen(x), 1, -1))
    y = xp.zeros((len(rois), height, width, x.shape[1]), images.dtype)
    for index, (left, top, right, bottom) in enumerate(corners.tolist()):
        columns = _whole_bins(left, right, width, x.shape[3])
        span = slice(columns[0].start, columns[-1].stop)
        strips = xp.zeros((height, *images.shape[2:]), images.dtype)
        for at, rows in enumerate(_whole_bins(top, bottom, height, x.shape[2])):
            if rows.start < rows.stop:
                strips[at, span] = images[int(items[index]), rows, span].max(axis=0)
        for at, some in enumerate(columns):
            if some.start < some.stop:
                y[index, :, at] = strips[:, some].max(axis=1)
    return like(xp.moveaxis(y, -1, 1), x)


def _overlapping(a: np.ndarray, b: np.ndarray, threshold: float) -> np.ndarray:
    """Which pairs exceed the threshold. A box is a column of two low edges, two high edges and its area."""
    a, b = a[:, :, None], b[:, None]
    shared, width = (np.minimum(a[axis + 2], b[axis + 2]) - np.maximum(a[axis], b[axis]) for axis in (0, 1))
    np.maximum(shared, 0, out=shared)
    shared *= np.maximum(width, 0, out=width)
    return shared / (a[4] + b[4] - shared) > threshold


def _survivors(boxes: np.ndarray, order: np.ndarray, most: int, threshold: float) -> list[int]:
    """A few candidates at a time meet all the boxes kept so far, and then each other."""
    kept: list[int] = []
    kept_boxes = np.empty((5, len(order)), boxes.dtype)
    bits = np.uint64(1) << np.arange(_BOXES_AT_ONCE, dtype=np.uint64)
    for start in range(0, len(order), _BOXES_AT_ONCE):
        some, count = order[start : start + _BOXES_AT_ONCE], len(kept)
        some = some[~_overlapping(boxes.take(some, 1), kept_boxes[:, :count], threshold).any(axis=1)]
        candidates, suppressed = boxes.take(some, 1), 0
        rivals = _overlapping(candidates, candidates, threshold) @ bits[: len(some)]
        for bit, (index, others) in enumerate(zip(some.tolist(), rivals.tolist())):
            if not suppressed >> bit & 1:
                kept.append(index)
                suppressed |= others
        if len(kept) >= most:
            break
        kept_boxes[:, count : len(kept)] = boxes[:, kept[count:]]
    return kept[:most]


@operator("NonMaxSuppression", since=10, shape=lambda *_, **__: (INT64, [None, 3]), host=(0, 1, 2, 3, 4))
def non_max_suppression(
    xp: Namespace,
    boxes: Array,
    scores: Array,
    most: Array = None,
    iou_threshold: Array = None,
    score_threshold: Array = None,
    *,
    center_point_box: int = 0,
) -> Array:
    """Of equal scores the earlier box comes first. A score of NaN is never chosen."""
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError("the boxes must be [batch, count, 4], and the scores [batch, classes, count]")
    limit, threshold = (0 if each is None else each.item() for each in (most, iou_threshold))
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold is {threshold}, and must be from 0 to 1")
    one, other = np.split(boxes.swapaxes(1, 2), 2, axis=1)
    if choose({0: False, 1: True}, center_point_box, "center_point_box"):
        one, other = one - other / 2, one + other / 2
    low, high = np.minimum(one, other), np.maximum(one, other)
    columns = np.ascontiguousarray(np.concatenate((low, high, (high - low).prod(axis=1, keepdims=True)), axis=1))
    eligible = ~np.isnan(scores) if score_threshold is None else scores > score_threshold.item()
    rows = []
    for item, kind in np.argwhere(eligible.any(axis=2) & (limit > 0)).tolist():
        order = np.flatnonzero(eligible[item, kind])
        order = order[np.argsort(-scores[item, kind, order], kind="stable")]
        rows += [(item, kind, index) for index in _survivors(columns[item], order, limit, threshold)]
    return xp.asarray(np.array(rows, INT64).reshape(-1, 3))
