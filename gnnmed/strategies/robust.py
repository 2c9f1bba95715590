"""Strategies that withstand a few hostile sites, weight by weight (Yin et al. 2018)."""

from abc import abstractmethod

import torch
from pydantic import Field
from torch import Tensor

from gnnmed.strategies.base import Strategy, Updates, strategies


class _Robust(Strategy):
    needs = "updates"

    @abstractmethod
    def trimmed(self, sites: int) -> int:
        """How many values to drop at each end."""

    def combine(self, updates: Updates) -> Tensor:
        ordered = torch.stack(list(updates.by_site.values())).sort(dim=0).values
        sites, cut = len(ordered), self.trimmed(len(ordered))
        return ordered[cut : sites - cut].mean(0) * sites


@strategies.register
class Median(_Robust):
    kind: str = "median"

    def trimmed(self, sites: int) -> int:
        return (sites - 1) // 2


@strategies.register
class TrimmedMean(_Robust):
    kind: str = "trimmed_mean"
    trim: float = Field(0.2, gt=0, lt=0.5)
    """The share of the sites to drop at each end."""

    def trimmed(self, sites: int) -> int:
        return min(max(int(self.trim * sites), 1), (sites - 1) // 2)
