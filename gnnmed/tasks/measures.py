"""Arithmetic that several tasks share."""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor


def share(part: float, rest: float) -> float | None:
    """part / (part + rest), for counts that noise may have made negative."""
    return min(1.0, max(0.0, float(part / (part + rest)))) if part + rest > 1e-3 else None


def histogram_auc(negatives: ArrayLike, positives: ArrayLike) -> float | None:
    """The area under the ROC curve from counts in rising bins of score. Ties count half."""
    negatives, positives = np.asarray(negatives, float), np.asarray(positives, float)
    if min(negatives.sum(), positives.sum()) <= 1e-6:
        return None
    ordered = float(positives @ (negatives.cumsum() - negatives / 2))
    return share(ordered, float(negatives.sum() * positives.sum()) - ordered)


def exact_auc(truth: ArrayLike, scores: ArrayLike) -> float | None:
    _, rank = np.unique(np.asarray(scores), return_inverse=True)
    positive = np.asarray(truth, float)
    return histogram_auc(np.bincount(rank, 1 - positive), np.bincount(rank, positive))


def mean_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def as_written(values: Tensor) -> list[float]:
    """Single-precision values in their shortest form: 16.77, not 16.770000457763672."""
    return values.float().numpy().astype(str).astype(float).tolist()
