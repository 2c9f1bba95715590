"""Reading the group explanation: which regions stand clear of chance and of the noise."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy.special import ndtri

FALSE_ALARM = 0.01
"""The chance of finding anything at all when the labels have nothing to do with the graphs."""


class Support(TypedDict):
    """For each region or edge, its attributions towards the true labels of the test patients."""

    sums: list[float]
    squares: list[float]
    noise: float
    squares_noise: float


class Finding(TypedDict):
    z: list[float]
    threshold: float
    found: list[int]
    """Strongest first."""


def findings(folds: Sequence[Support]) -> Finding:
    """A one-sided test of each sum, corrected by Bonferroni's rule.

    The sum of squares is the variance that chance alone would give. It is noised too, so it is
    raised by that noise's standard deviation. In cross-validation each patient both teaches and
    tests, which can double it.
    """
    sums, squares = (np.sum([fold[key] for fold in folds], axis=0) for key in ("sums", "squares"))
    doubt = math.hypot(*(fold["squares_noise"] for fold in folds))
    chance = (squares + doubt).clip(0) * min(len(folds), 2)
    z = sums / np.sqrt(chance + sum(fold["noise"] ** 2 for fold in folds) + 1e-3)
    threshold = -float(ndtri(FALSE_ALARM / len(z)))
    found = [at for at in np.argsort(-z).tolist() if z[at] > threshold]
    return Finding(z=z.tolist(), threshold=threshold, found=found)
