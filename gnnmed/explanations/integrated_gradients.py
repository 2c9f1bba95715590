"""Integrated gradients (Sundararajan et al. 2017), from the mean patient to the case."""

import numpy as np
import torch

from gnnmed.explanations.probe import Attribution, Probe, from_cells
from gnnmed.models.linear import LinearModel
from gnnmed.models.smooth import SmoothModel


def integrated_gradients(probe: Probe, effort: int) -> Attribution:
    """The regions' values add up to the difference between the two predictions."""
    members = probe.network.model.members
    if all(type(member) in (LinearModel, SmoothModel) for member in members):
        return from_cells(probe.x * probe.slope(probe.x), probe.layout)
    probe(probe.x)
    points, weights = np.polynomial.legendre.leggauss(8 * effort)
    slope = torch.zeros_like(probe.x)
    for point, weight in zip(points.tolist(), weights.tolist(), strict=True):
        slope += weight / 2 * probe.slope((point + 1) / 2 * probe.x)
    return from_cells(probe.x * slope, probe.layout)
