"""How well two label maps agree."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

_MOST_POINTS = 100_000
"""A longer border is measured at an even sample of its points."""


def dice_by_class(found: NDArray[Any], truth: NDArray[Any], classes: int) -> NDArray[np.float64]:
    """NaN for a class that is in neither map. Elements whose truth is negative do not count."""
    known = truth >= 0
    keys = truth[known].astype(np.int32) * classes + found[known]
    confusion = np.bincount(keys, minlength=classes**2).reshape(classes, classes)
    with np.errstate(invalid="ignore"):
        return 2 * confusion.diagonal() / (confusion.sum(0) + confusion.sum(1))


def surface_distance(one: NDArray[Any], other: NDArray[Any], farthest: float) -> float:
    """The mean distance from the points of each border to the other, and `farthest` at most."""
    if not len(one) or not len(other):
        return farthest if len(one) or len(other) else 0.0
    total = 0.0
    for points, border in ((one, other), (other, one)):
        tree = KDTree(border, balanced_tree=False)
        total += len(points) * tree.query(points[:: 1 + len(points) // _MOST_POINTS])[0].mean()
    return min(farthest, float(total) / (len(one) + len(other)))
