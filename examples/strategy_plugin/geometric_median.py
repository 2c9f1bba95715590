"""A strategy as a plug-in: the geometric median of the sites' updates (Pillutla et al. 2022)."""

import torch
from pydantic import Field

from gnnmed.strategies.base import Strategy


class GeometricMedian(Strategy):
    needs = "updates"  # So gnnmed demands site noise, and tells each site that it is read unmasked.

    iterations: int = Field(10, ge=1, le=100)

    def combine(self, updates):
        points = torch.stack(list(updates.by_site.values()))
        median = points.mean(0)
        for _ in range(self.iterations):
            weights = 1 / (points - median).norm(dim=1).clamp(min=1e-9)
            median = weights @ points / weights.sum()
        return median * len(points)  # It stands for the total.
