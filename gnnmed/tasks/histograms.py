"""Histograms in a form that keeps noise from piling up over a range of bins.

Quantiles, the AUC and error rates are all sums over ranges. With a one-hot vector for each patient,
the noise in such a sum grows as the root of the number of bins. Here a patient gives a smooth bump
of norm one instead, and it grows as their logarithm: this is the matrix mechanism (Li et al. 2010).
"""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from torch import Tensor

Array = NDArray[np.float64]


@cache
def _code(bins: int) -> tuple[Array, Array]:
    """Each bin's bump, as a row, and the inverse: the fourth root of the ranges' Gram matrix."""
    at = np.arange(bins)
    values, vectors = np.linalg.eigh(bins - np.abs(at[:, None] - at))
    bumps = (vectors * values**0.25) @ vectors.T
    bumps /= np.linalg.norm(bumps, axis=1, keepdims=True)
    return bumps, np.linalg.inv(bumps)


def bumps(values: Tensor, bins: int) -> Tensor:
    """[…] from 0 to 1 → […, bins]. A value that is not finite gives a row that is not."""
    index = (values.nan_to_num(0) * bins).long().clamp(0, bins - 1)
    return torch.from_numpy(_code(bins)[0]).to(values)[index] + 0 * values[..., None]


def counts_of(total: Array) -> Array:
    """[…, bins] sums of bumps → the count in each bin, which noise may have made negative."""
    return total @ _code(total.shape[-1])[1]


def total_of(counts: Array) -> Array:
    """The inverse of `counts_of`."""
    return counts @ _code(counts.shape[-1])[0]


def fluctuation(variances: Array, normal: Tensor) -> Tensor:
    """[draws, values]: how a flat total moves when counts of […, bins] `variances` are redrawn."""
    moved = normal.numpy().reshape(-1, *variances.shape) * np.sqrt(variances)
    return torch.from_numpy(total_of(moved)).flatten(1)


def range_noise(weights: Array) -> Array:
    """The noise in `counts @ weights`, where the total had noise of one. [bins, …] → […]"""
    return np.linalg.norm(_code(len(weights))[1] @ weights, axis=0)


def settled(counts: Array) -> Array:
    """The nearest counts that are not negative, as measured between their running sums."""
    if counts.ndim > 1:
        return np.stack([settled(row) for row in counts])
    running = counts.cumsum()
    return np.diff(isotonic_regression(running).x.clip(0, max(running[-1], 0)), prepend=0)


def quantiles(counts: Array, shares: Array) -> Array:
    """From 0 to 1, linear within each bin."""
    running = np.append(0, settled(counts).cumsum())
    return np.interp(shares * running[-1], running, np.linspace(0, 1, len(running)))
