"""Estimates of a matrix from a copy with known Gaussian noise. They cost no budget."""

import math

import torch
from torch import Tensor

from gnnmed.graphs.base import Layout
from gnnmed.layers.adjacency import gcn_operator

LEAST_SIDE = 16
"""Below this many rows or columns, a matrix's spectrum does not tell signal from noise."""
_BAND = 20
"""Graph frequencies that share one estimate of their power."""


def denoise_features(mean: Tensor, noise: float, layout: Layout) -> Tensor:
    """[nodes, features], with noise of standard deviation `noise` in each value.

    Connectivity is taken apart in three: a function of the distance between regions, a few
    networks, and a remainder that is smooth over the public graph.
    """
    if layout.symmetric:
        mean, noise = (mean + mean.T) / 2, noise / math.sqrt(2)
    if not noise or min(mean.shape) < LEAST_SIDE:
        return mean
    if not layout.symmetric:
        estimate = denoise(mean, noise)
        return estimate + _wiener(mean - estimate, noise)
    estimate = torch.zeros_like(mean)
    if layout.positions is not None:
        estimate += _fit_to_distance(mean, layout.positions.to(mean))
    estimate += denoise(mean - estimate, noise)
    if layout.adj is None:
        return estimate + _wiener(mean - estimate, noise)
    _, modes = torch.linalg.eigh(gcn_operator(layout.adj).to(mean))
    bands = (modes.T @ (mean - estimate) @ modes).tensor_split(max(1, len(mean) // _BAND))
    kept = [[_wiener(block, noise) for block in band.tensor_split(len(bands), 1)] for band in bands]
    return estimate + modes @ torch.cat([torch.cat(band, 1) for band in kept]) @ modes.T


def denoise(matrix: Tensor, noise: float) -> Tensor:
    """Shrink singular values, dropping those within the noise's edge (Gavish and Donoho 2017)."""
    unit, aspect = noise * math.sqrt(max(matrix.shape)), min(matrix.shape) / max(matrix.shape)
    left, values, right = torch.linalg.svd(matrix / unit, full_matrices=False)
    shrunk = ((values**2 - aspect - 1) ** 2 - 4 * aspect).clamp(min=0).sqrt() / values
    return (left * torch.where(values > 1 + math.sqrt(aspect), shrunk, 0)) @ right * unit


def _wiener(values: Tensor, noise: float) -> Tensor:
    """Keep the share of the values' power that noise does not explain."""
    return values * (1 - noise**2 / values.square().mean()).clamp(min=0)


def _fit_to_distance(matrix: Tensor, positions: Tensor) -> Tensor:
    """Least squares on Gaussians of distance, as it is and with the hemispheres folded."""
    folded = torch.cat([positions[:, :1].abs(), positions[:, 1:]], dim=1)
    distances = [torch.cdist(points, points) for points in (positions, folded)]
    extent = distances[0].mean().clamp(min=1e-6)
    bumps = [(-((d * k / extent) ** 2) / 2).exp() for d in distances for k in (2.5, 5, 10)]
    basis = torch.stack([b.fill_diagonal_(0).flatten() for b in [*bumps, torch.ones_like(matrix)]])
    weights = torch.linalg.pinv(basis @ basis.T, hermitian=True) @ (basis @ matrix.flatten())
    return (weights @ basis).view_as(matrix)
