"""The linear models and support vector machines of ai.onnx.ml."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np

from kinference.execution.registry import TensorType
from kinference.graph import Facts, Value
from kinference.ops.arrays import FLOAT32, Array, choose
from kinference.ops.prepared import Kernels, Run, Table, given, prepared, table
from kinference.ops.scores import Scores, as_rows, classifier_types, label_picker, row_count

_PIECE = 1 << 19  # the elements that an intermediate result may have
_FEW_CLASSES = 12  # for so many, one product that is mostly zeros beats one for each class
_TOLERATED_ULPS = 8  # by which cancellation may move a radial kernel


def _floats(x: Array) -> Array:
    return x if x.dtype == np.float64 else x.astype(FLOAT32, copy=False)


def _matrix(values: Table, rows: int, name: str) -> np.ndarray:
    flat = table(values, FLOAT32)
    if rows <= 0 or not len(flat) or len(flat) % rows:
        raise ValueError(f"the {len(flat)} {name} do not make {rows} rows")
    return flat.reshape(rows, -1)


def _vector(values: Table, count: int, name: str) -> np.ndarray:
    """`count` values, where one stands for all and none for zeros."""
    flat = table(values, FLOAT32)
    if len(flat) not in (0, 1, count):
        raise ValueError(f"{name} has {len(flat)} values, and must have {count}")
    return np.resize(flat, count)


def _linear(kernels: Kernels, coefficients: Table, intercepts: Table, rows: int) -> Scores:
    matrix = _matrix(coefficients, rows, "coefficients")
    product = kernels.product(matrix.T, _vector(intercepts, rows, "the list of intercepts"))
    return Scores.of(lambda x: product(x if x.dtype == FLOAT32 else _floats(x)), rows)


def _labels(classlabels_ints: Table, classlabels_strings: Table, **others: Any) -> np.ndarray:
    return given(classlabels_ints=classlabels_ints, classlabels_strings=classlabels_strings)


def _linear_classifier_type(facts: Facts, x: Value, **attributes: Any) -> list[TensorType]:
    labels = _labels(**attributes)
    return classifier_types(x, labels, len(labels))


@prepared("LinearClassifier", shape=_linear_classifier_type)
def linear_classifier(
    kernels: Kernels,
    *,
    coefficients: Table = None,
    intercepts: Table = None,
    classlabels_ints: Table = None,
    classlabels_strings: Table = None,
    multi_class: int = 0,  # says how the model was trained, which post_transform already reflects
    post_transform: str = "NONE",
) -> Run:
    labels = _labels(classlabels_ints, classlabels_strings)
    if len(labels) == 2 and len(table(intercepts, FLOAT32)) == 1:
        score = _linear(kernels, coefficients, intercepts, 1).two_sided()
    else:
        score = _linear(kernels, coefficients, intercepts, len(labels))
    return kernels.classifier(score, labels, post_transform)


@prepared("LinearRegressor", shape=lambda facts, x, *, targets, **attributes: (FLOAT32, [row_count(x), targets]))
def linear_regressor(
    kernels: Kernels,
    *,
    coefficients: Table = None,
    intercepts: Table = None,
    targets: int = 1,
    post_transform: str = "NONE",
) -> Run:
    return kernels.regressor(_linear(kernels, coefficients, intercepts, targets), post_transform)


def _radial(kernels: Kernels, vectors: np.ndarray, gamma: float) -> Run:
    """exp(-gamma |x - v|^2), from one product about the vectors' mean.

    Expanding the square errs by about gamma (|x|^2 + |v|^2) ulps of the kernel's value. Where that is too
    much, x is close to v for their size, and the distance is taken directly.
    """
    xp, center = kernels.xp, vectors.mean(0)
    centered = vectors.astype(np.float64) - center
    sizes = gamma * np.square(centered).sum(1)
    product = kernels.product(np.vstack([2 * gamma * centered.T, np.full(len(vectors), -gamma)]), -sizes, "Exp")
    largest, move, vectors = float(sizes.max()), kernels.centering(center), xp.asarray(vectors)
    pairs = max(_PIECE // len(center), 1)

    def run(x: Array) -> Array:
        if x.shape[1] != len(center):
            raise ValueError(f"the support vectors have {len(center)} features")
        moved, farthest = move(x)
        values = product(moved)
        if not gamma * farthest + largest <= _TOLERATED_ULPS:
            ulps = gamma * moved[:, -1:] + largest
            harmless = _TOLERATED_ULPS / ulps * xp.exp(-1e-5 * ulps)  # the values themselves may be too low
            close = xp.flatnonzero(~(values < harmless))
            for first in range(0, len(close), pairs):
                rows, columns = xp.divmod(close[first : first + pairs], len(vectors))
                gaps = x[rows] - vectors[columns]
                values[rows, columns] = xp.exp(-gamma * xp.einsum("ij,ij->i", gaps, gaps))
        return values

    return run


def _polynomial(kernels: Kernels, vectors: np.ndarray, gamma: float, offset: float, degree: float) -> Run:
    product = kernels.product(gamma * vectors.T, np.full(len(vectors), offset))

    def run(x: Array) -> Array:
        base = product(x)
        return base * base * base if degree == 3 else base**degree  # the usual degree, many times faster

    return run


def _machine(kernels: Kernels, vectors: np.ndarray, kind: str, parameters: Table, combine: Run) -> Run:
    """`combine` of each row's kernels with all the support vectors."""
    gamma, offset, degree = _vector(parameters, 3, "kernel_params").tolist()
    makers = {
        "LINEAR": lambda: kernels.product(vectors.T),
        "POLY": lambda: _polynomial(kernels, vectors, gamma, offset, degree),
        "RBF": lambda: _radial(kernels, vectors, gamma),
        "SIGMOID": lambda: kernels.product(gamma * vectors.T, np.full(len(vectors), offset), "Tanh"),
    }
    kernel, rows = choose(makers, kind, "kernel_type")(), max(_PIECE // len(vectors), 64)

    def run(x: Array) -> Array:
        x = _floats(x)
        if len(x) <= rows:
            return combine(kernel(x))
        pieces = [combine(kernel(x[first : first + rows])) for first in range(0, len(x), rows)]
        return kernels.xp.concatenate(pieces)

    return run


@prepared("SVMRegressor", shape=lambda facts, x, **attributes: (FLOAT32, [row_count(x), 1]))
def svm_regressor(
    kernels: Kernels,
    *,
    coefficients: Table = None,
    rho: Table = None,
    support_vectors: Table = None,
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Table = None,
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Run:
    xp, score = kernels.xp, _linear(kernels, coefficients, rho, 1).raw
    if n_supports:
        vectors = _matrix(support_vectors, n_supports, "support_vectors")
        if np.size(coefficients) != n_supports:
            raise ValueError(f"there are {np.size(coefficients)} coefficients for {n_supports} support vectors")
        score = _machine(kernels, vectors, kernel_type, kernel_params, score)
    raw = (lambda x: xp.where(score(x) > 0, 1.0, -1.0)) if one_class else score
    return kernels.regressor(Scores.of(raw, 1), post_transform)


def _duels(kernels: Kernels, counts: np.ndarray, coefficients: Table, rho: Table) -> Run:
    """Kernels to the margin of each pair of classes. A class's vectors have a coefficient for each other class."""
    xp, classes = kernels.xp, len(counts)
    matrix, stops = _matrix(coefficients, classes - 1, "coefficients"), np.cumsum(counts).tolist()
    if counts.min() < 0 or matrix.shape[1] != stops[-1]:
        raise ValueError("vectors_per_class does not fit the coefficients")
    if np.size(rho) != classes * (classes - 1) // 2:
        raise ValueError("rho must have one value for each pair of classes")
    spans = list(map(slice, [0, *stops], stops))
    if classes <= _FEW_CLASSES:
        whole = np.zeros((stops[-1], np.size(rho)), FLOAT32)
        for pair, (i, j) in enumerate(combinations(range(classes), 2)):
            whole[spans[i], pair], whole[spans[j], pair] = matrix[j - 1, spans[i]], matrix[i, spans[j]]
        return kernels.product(whole, table(rho, FLOAT32))
    parts = [(span, kernels.product(matrix[:, span].T)) for span in spans]
    first, second = map(xp.asarray, np.triu_indices(classes, 1))
    own, other = first * (classes - 1) + second - 1, second * (classes - 1) + first
    offsets = xp.asarray(table(rho, FLOAT32))

    def run(values: Array) -> Array:
        sums = xp.concatenate([product(values[:, part]) for part, product in parts], 1)
        return sums.take(own, 1) + sums.take(other, 1) + offsets

    return run


def _svm_classifier_type(facts: Facts, x: Value, **attributes: Any) -> list[TensorType]:
    labels = _labels(**attributes)
    by_pair = table(attributes["vectors_per_class"], int).any() and not len(table(attributes["prob_a"], float))
    return classifier_types(x, labels, max(len(labels) * (len(labels) - 1) // 2, 2) if by_pair else len(labels))


@prepared("SVMClassifier", shape=_svm_classifier_type)
def svm_classifier(
    kernels: Kernels,
    *,
    coefficients: Table = None,
    rho: Table = None,
    support_vectors: Table = None,
    vectors_per_class: Table = None,
    kernel_type: str = "LINEAR",
    kernel_params: Table = None,
    prob_a: Table = None,
    prob_b: Table = None,
    classlabels_ints: Table = None,
    classlabels_strings: Table = None,
    post_transform: str = "NONE",
) -> Run:
    """Each pair of classes votes for the label. The scores are the pairs' margins, or else probabilities."""
    xp, labels, counts = kernels.xp, _labels(classlabels_ints, classlabels_strings), table(vectors_per_class, int)
    classes = len(labels)
    if not counts.any():
        return kernels.classifier(_linear(kernels, coefficients, rho, classes), labels, post_transform)
    if len(counts) != classes:
        raise ValueError(f"vectors_per_class has {len(counts)} values for {classes} labels")
    duels, vectors = _duels(kernels, counts, coefficients, rho), _matrix(support_vectors, counts.sum(), "vectors")
    margins_of = _machine(kernels, vectors, kernel_type, kernel_params, duels)
    pairs, slopes, offsets = classes * (classes - 1) // 2, table(prob_a, np.float64), table(prob_b, np.float64)
    if len(slopes) != len(offsets) or len(slopes) not in (0, pairs):
        raise ValueError("prob_a and prob_b must have one value for each pair of classes")
    scores = Scores.of(kernels.tally(classes, np.array([slopes, offsets])), classes if len(slopes) else pairs)
    scores = scores.two_sided() if len(scores.factors) == 1 else scores
    pick, end = label_picker(xp, labels), kernels.ending(scores, post_transform)

    def run(x: Array) -> tuple[Array, Array]:
        best, values = scores.raw(margins_of(as_rows(x)))
        return pick(best), end(values)[1]

    return run
