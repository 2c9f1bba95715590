"""Measures of connectivity between regions, from one scan alone.

A constant region correlates with nothing. The inverse and the logarithm are taken of (C + I) / 2,
whose eigenvalues are at least ½, so both are finite even with fewer time points than regions.
"""

from collections.abc import Callable

import torch
from torch import Tensor


def _unit_columns(series: Tensor) -> Tensor:
    """Centred in the series' own precision, since its level may dwarf its changes; then float32."""
    centred = series - series[0]  # A constant column is now exactly zero.
    centred -= centred.mean(0)
    scale = centred.square().sum(0).rsqrt_().nan_to_num_(posinf=0)
    return centred.mul_(scale).float()


def standard_scores(series: Tensor) -> Tensor:
    """[time, regions], each with mean zero and, unless it is constant, variance one."""
    return _unit_columns(series) * len(series) ** 0.5


def correlation(series: Tensor) -> Tensor:
    """[time, regions] → Pearson's r, [regions, regions]."""
    unit = _unit_columns(series)
    return (unit.T @ unit).fill_diagonal_(1)


def _spectrum(matrix: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(matrix)
    return (values.clamp(min=0) + 1) / 2, vectors


def partial_correlation(matrix: Tensor) -> Tensor:
    values, vectors = _spectrum(matrix)
    precision = (vectors / values) @ vectors.T
    scale = precision.diagonal().rsqrt()
    return -precision * scale * scale[:, None]


def logarithm(matrix: Tensor) -> Tensor:
    values, vectors = _spectrum(matrix)
    return (vectors * values.log()) @ vectors.T


MEASURES: dict[str, Callable[[Tensor], Tensor]] = {
    "pearson": torch.clone,
    "partial": partial_correlation,
    "log": logarithm,
}
"""Each takes a correlation matrix."""
