"""From the margins between all pairs of classes to a winner and to probabilities."""

from __future__ import annotations

import numpy as np

from kinference.ops.arrays import Array, Namespace
from kinference.ops.scores import Run, logistic


def _couple(xp: Namespace, wins: Array) -> Array:
    """Class probabilities [classes, rows] from wins[i, j], the chances that i beats j.

    This is the second method of Wu, Lin and Weng (2004). It stops where LIBSVM does, well short of converging.
    """
    classes, _, rows = wins.shape
    form = -wins * wins.transpose(1, 0, 2)
    form[xp.arange(classes), xp.arange(classes)] = xp.square(wins).sum(0)
    shares = xp.full((classes, rows), 1 / classes)
    for _ in range(max(100, classes)):
        slopes = xp.einsum("ijr,jr->ir", form, shares)
        moving = xp.abs(slopes - (shares * slopes).sum(0)).max(0) >= 0.005 / classes
        if not moving.any():
            break
        for i in range(classes):
            change = xp.where(moving, ((shares * slopes).sum(0) - slopes[i]) / form[i, i], 0)
            shares[i] += change
            shares, slopes = shares / (1 + change), (slopes + change * form[i]) / (1 + change)
    return shares


def tally(xp: Namespace, classes: int, calibration: np.ndarray) -> Run:
    """Margins to the class with the most votes, and the scores.

    Those are probabilities if `calibration` has a slope and an offset for each pair, and else the margins.
    """
    first, second = map(xp.asarray, np.triu_indices(classes, 1))
    slopes, offsets = map(xp.asarray, calibration)

    def probabilities(margins: Array) -> Array:
        wins = xp.zeros((classes, classes, len(margins)))
        chances = xp.clip(logistic(xp, -(margins * slopes + offsets)), 1e-7, 1 - 1e-7).T
        wins[first, second], wins[second, first] = chances, 1 - chances
        return xp.ascontiguousarray(_couple(xp, wins).T)

    def run(margins: Array) -> tuple[Array, Array]:
        winners = xp.where(margins > 0, first, second) + xp.arange(0, len(margins) * classes, classes)[:, None]
        votes = xp.bincount(winners.ravel(), minlength=len(margins) * classes).reshape(-1, classes)
        return votes.argmax(1), probabilities(margins) if calibration.size else margins

    return run
