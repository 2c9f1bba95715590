"""Measures of connectivity between regions, from one scan alone.

A constant region correlates with nothing. The inverse and the logarithm are taken of (C + I) / 2,
whose eigenvalues are at least ½, so both are finite even with fewer time points than regions.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_TINY = 1e-12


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


def _axes(matrix: Tensor, series: Tensor | None) -> tuple[Tensor, Tensor]:
    """C's eigenvalues λ, and its eigenvectors times √λ.

    With far fewer time points than regions, they come from the smaller matrix of time against time.
    """
    if series is not None and len(series) < 0.75 * len(matrix):
        unit = _unit_columns(series)
        values, vectors = torch.linalg.eigh(unit @ unit.T)
        return values.clamp(min=_TINY), unit.T @ vectors
    values, vectors = torch.linalg.eigh(matrix)
    return values.clamp(min=_TINY), vectors * values.clamp(min=0).sqrt()


def partial_correlation(matrix: Tensor, series: Tensor | None = None) -> Tensor:
    values, axes = _axes(matrix, series)
    precision = torch.eye(len(matrix)) - (axes / (1 + values)) @ axes.T
    scale = precision.diagonal().rsqrt()
    return -precision * scale * scale[:, None]


def logarithm(matrix: Tensor, series: Tensor | None = None) -> Tensor:
    values, axes = _axes(matrix, series)
    result = (axes * (values.log1p() / values)) @ axes.T
    result.diagonal().sub_(math.log(2))
    return result


MEASURES: dict[str, Callable[[Tensor, Tensor | None], Tensor]] = {
    "pearson": lambda matrix, series: matrix.clone(),
    "partial": partial_correlation,
    "log": logarithm,
}
"""Each takes a correlation matrix and, if it is at hand, the series that it is of."""
